"""A served log: what a flush writes, replicas that are killed, the largest requests, and forget."""

import asyncio
import io
import json
import os
import random
import resource
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

import aiohttp
import fsspec
import httpx
import numpy as np
import pandas as pd
import psutil
import torch
from common import parser, scratch, show, timed
from serving import T5, Load, encoded, lists_of, requests_of, reranker, serving

import cfl
from cfl.logging.corpus import Corpus
from cfl.logging.store import Log
from cfl.serving.choosing import choose
from cfl.serving.rows import new_id

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import postgres

LOG_BYTES, LATE_RATINGS, FLUSHES = 50_000_000, 30, 60
REPLICAS, KILLS, RESTARTS, CLIENTS = 3, 100, 5, 12
DECODED = "a source alone, for t5-small"
MEMORY_CAP, FLOOD = 1_500_000_000, 300


class Traffic:
    """Writes rows as a server does. Their outputs are chosen once, which saves most of the time."""

    def __init__(self, server: cfl.Server, data: Path) -> None:
        inputs = Corpus(**lists_of(data, "train")).read()[0]
        self._shown = cycle(choose(server.served.models, inputs, torch.Generator()))
        self.server, self.ids = server, []

    def add(self, rows: int) -> None:
        ids, responses = [new_id() for _ in range(rows)], []
        for shown in islice(self._shown, rows):
            request = replace(shown.request, context={"user": f"u{random.randrange(10_000)}"})
            responses.append(replace(shown, request=request))
        self.server.log.record(ids, responses, True)
        self.ids += ids

    def rate_scattered(self) -> None:
        for id in random.sample(self.ids, LATE_RATINGS):
            self.server.feedback(id, random.random(), replace=True)


def writes(data: Path, home: Path) -> None:
    log, flushes, commands = home / "growing", [], []
    with cfl.Server(cfl.ServeSettings(out=log)) as server:
        traffic = Traffic(server, data)
        for size in (LOG_BYTES, 10 * LOG_BYTES):
            while (stored := sum(shard.bytes for shard in Log(log).manifest.shards)) < size:
                traffic.add(10_000)
                server.flush()
            sizes = [f"{stored / 1e6:.0f}", f"{len(traffic.ids):,}"]
            for rows in (0, 300):
                totals, files = [], []
                for _ in range(FLUSHES):
                    start = psutil.Process().io_counters().write_chars
                    if rows:
                        traffic.add(rows)
                    traffic.rate_scattered()
                    before = {(file.name, file.stat().st_ino) for file in log.iterdir()}
                    server.log.flush_when_due()
                    totals.append(psutil.Process().io_counters().write_chars - start)
                    new = (
                        file
                        for file in log.iterdir()
                        if (file.name, file.stat().st_ino) not in before
                    )
                    files.append(sum(file.stat().st_size for file in new if file.is_file()))
                figures = np.mean(files), max(files), np.mean(totals)
                flushes.append([*sizes, rows, *(f"{one / 1000:,.0f}" for one in figures)])
            jobs = [
                lambda: server.flush(),
                lambda: cfl.forget(cfl.ForgetSettings(log=log, where="user=u1", dry_run=True)),
                lambda: cfl.forget(cfl.ForgetSettings(log=log, where="user=u1")),
            ]
            commands.append([*sizes, *(f"{timed(job)[1]:.1f}" for job in jobs)])
            traffic.ids = [id for table in Log(log).tables(["id"]) for id in table[0].to_pylist()]
    sizes = ["log, MB", "rows"]
    show(flushes, [*sizes, "new rows", "files: mean, kB", "largest", "all of the minute's writes"])
    show(commands, [*sizes, "/flush, s", "forget --dry-run", "forget"])


@contextmanager
def services() -> Iterator[postgres.Cluster]:
    """PostgreSQL, and moto as S3, both on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "test", "secret": "test"}
    fsspec.config.conf["s3"] = options = options | {"client_kwargs": {"region_name": "eu-west-1"}}
    os.environ.update(
        FSSPEC_S3=json.dumps(options),
        AWS_EC2_METADATA_DISABLED="true",
        PGPASSWORD=postgres.PASSWORD,
    )
    words = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as store:
        try:
            next(line for line in store.stderr if b"Running on" in line)
            threading.Thread(target=deque, args=[store.stderr, 0], daemon=True).start()
            fsspec.filesystem("s3").mkdir("bucket")
            with postgres.Cluster() as cluster:
                yield cluster
        finally:
            store.terminate()


@dataclass
class Fleet:
    """Replicas, and clients that send each request to any of them."""

    words: list[str]
    bodies: Iterator[bytes]
    running: dict[str, asyncio.subprocess.Process] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    ratings: dict[str, list[int]] = field(default_factory=dict)
    """For each response, those that were acknowledged, in order."""
    statuses: Counter[int] = field(default_factory=Counter)
    is_over: bool = False

    async def start_one(self) -> None:
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*self.words, **pipes)
        while b"Serving" not in (line := await process.stderr.readline()):
            if not line:
                raise RuntimeError("a replica did not start")
            sys.stderr.write(line.decode())
        self.running[line.split()[-1].decode()] = process

    async def call(self, web: aiohttp.ClientSession, route: str, body: bytes = b"") -> dict | None:
        method = "PUT" if route == "/policy" else "POST"
        try:
            async with web.request(
                method, random.choice([*self.running]) + route, data=body
            ) as got:
                self.statuses[got.status] += 1
                if got.status == 200:
                    return await got.json()
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
            pass
        await asyncio.sleep(0.1)
        return None

    async def visit(self, web: aiohttp.ClientSession) -> None:
        while not self.is_over:
            if answer := await self.call(web, "/respond", next(self.bodies)):
                self.outputs[id := answer["id"]] = answer["y"]
                # Half are rated, and a fifth of those users change their mind.
                for reward in random.choices([[], [1], [1, 0]], [5, 4, 1])[0]:
                    body = json.dumps({"id": id, "reward": reward, "replace": not reward}).encode()
                    if await self.call(web, "/feedback", body):
                        self.ratings.setdefault(id, []).append(reward)

    async def keep_flushing(self, web: aiohttp.ClientSession) -> None:
        """So that many kills fall while rows move to the log's files."""
        while not self.is_over:
            await self.call(web, "/flush")


def replicas(data: Path, home: Path) -> None:
    out, models, mid_write = "s3://bucket/live", cycle([str(reranker(data, home)), None]), []

    async def run(fleet: Fleet, cluster: postgres.Cluster) -> None:
        await asyncio.gather(*(fleet.start_one() for _ in range(REPLICAS)))
        async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as web:
            load = asyncio.gather(fleet.keep_flushing(web), *map(fleet.visit, [web] * CLIENTS))
            for kill in range(1, KILLS + 1):
                await asyncio.sleep(random.uniform(0.2, 1.2))
                process = fleet.running.pop(random.choice([*fleet.running]))
                leases = await asyncio.to_thread(lease_holders, out)
                process.kill()
                await process.wait()
                mid_write.append(process.pid in leases)
                await fleet.start_one()
                if kill % (KILLS // RESTARTS) == KILLS // RESTARTS // 2:
                    await asyncio.to_thread(cluster.crash)
                    await asyncio.to_thread(cluster.start)
                if kill % 10 == 5:
                    await fleet.call(web, "/policy", json.dumps({"policy": next(models)}).encode())
                print(kill, len(fleet.outputs), dict(fleet.statuses), file=sys.stderr, flush=True)
            fleet.is_over = True
            await load
        for process in fleet.running.values():
            process.terminate()
        assert [await process.wait() for process in fleet.running.values()] == [0] * REPLICAS

    with services() as cluster:
        words = [sys.executable, "-m", "cfl", "serve", "--port=0", "--out", out]
        fleet = Fleet([*words, "--journal", cluster.address], encoded(requests_of(data)))
        try:
            asyncio.run(run(fleet, cluster))
        finally:
            for process in fleet.running.values():
                with suppress(ProcessLookupError):
                    process.kill()
        fsspec.filesystem("s3", use_listings_cache=False).get(
            out, str(home / "live"), recursive=True
        )
    rows = pd.read_parquet(home / "live", columns=["id", "y", "reward", "cfl_replaced"])
    stored = {row.id: row for row in rows.itertuples()}
    lost = sum(id not in stored or stored[id].y != y for id, y in fleet.outputs.items())
    wrong = sum(not holds(stored.get(id), given) for id, given in fleet.ratings.items())
    counts = [len(fleet.outputs), sum(map(len, fleet.ratings.values())), lost, wrong]
    show(
        [[KILLS, sum(mid_write), RESTARTS, *counts, len(rows) - len(stored), dict(fleet.statuses)]],
        [
            "kills",
            "of the writer",
            "restarts",
            "responses",
            "ratings",
            "lost",
            "ratings lost",
            "doubled",
            "statuses",
        ],
    )


def lease_holders(log: str) -> set[int]:
    store = fsspec.filesystem("s3", use_listings_cache=False)
    leases = [name for name in store.ls(log) if "/.lock-" in name]
    found = store.cat(leases, on_error="omit") if leases else {}
    return {json.loads(lease)["pid"] for lease in found.values()}


def holds(row, acknowledged: list[int]) -> bool:
    """A change of mind may have been stored though its answer was lost."""
    if row is None:
        return False
    earlier = [] if row.cfl_replaced is None else [float(one["value"]) for one in row.cfl_replaced]
    history = [*earlier, row.reward]
    return history == acknowledged or history == [1, 0]


def rate(data: Path, home: Path) -> None:
    bodies, model, table = encoded(requests_of(data)), reranker(data, home), []
    with services() as cluster:
        journals = {"SQLite": [], "PostgreSQL": ["--journal", cluster.address]}
        for name, options in journals.items():
            with serving(home / name, "--policy", model, *options) as (_, address):
                table.append([name, *Load(address, islice(bodies, 40_000), 0.1).timed()])
    show(table, ["journal", "requests, a tenth rated", "a second", "median, ms", "99th, ms"])


def largest_bodies(data: Path) -> dict[str, dict]:
    words = lists_of(data, "train")["reference"].read_text().split()
    han = [chr(0x4E00 + k) for k in range(3000)]

    def text(size: int, parts: list[str] = words, gap: str = " ") -> str:
        return gap.join(random.choices(parts, k=size))[:size]

    known = requests_of(data)[0]["candidates"][0]["features"]
    features = known | {f"{k:020}": 1e15 for k in range(64 - len(known))}
    return {
        "98 texts of 10,000 characters": {"candidates": [text(10_000) for _ in range(98)]},
        DECODED: {},
        "256 texts": {"candidates": [text(3800) for _ in range(256)]},
        "256 texts in Chinese": {"candidates": [text(1330, han, "") for _ in range(256)]},
        "256 texts with 64 features": {
            "candidates": [{"text": text(1100), "features": features} for _ in range(256)]
        },
    }


def largest(data: Path, home: Path) -> None:
    """A small request keeps coming meanwhile, to show how long it waits."""

    async def flood(address: str, body: bytes) -> tuple[Counter[int], list[float]]:
        link = {
            "headers": {"Content-Type": "application/json"},
            "connector": aiohttp.TCPConnector(limit=0),
        }
        async with aiohttp.ClientSession(address, timeout=aiohttp.ClientTimeout(), **link) as web:

            async def send(data: bytes) -> int:
                async with web.post("/respond", data=io.BytesIO(data)) as answer:
                    return answer.status

            statuses, waits = asyncio.gather(*map(send, [body] * FLOOD)), []
            while not statuses.done():
                start = time.perf_counter()
                assert await send(small) == 200
                waits.append(time.perf_counter() - start)
                await asyncio.sleep(0.1)
            return Counter(statuses.result()), waits

    model, table, small = reranker(data, home), [], next(encoded(requests_of(data)))
    for name, request in largest_bodies(data).items():
        source = " ".join(one["source"] for one in requests_of(data)[:300])[:10_000]
        body = json.dumps({"source": source, **request}, ensure_ascii=False).encode()
        options = T5[:-1] if name == DECODED else ["--policy", model]
        with serving(log := home / uuid.uuid4().hex, *options) as (process, address):
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
            statuses, waits = asyncio.run(flood(address, body))
            httpx.post(f"{address}/flush", timeout=600).raise_for_status()
            status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) // 1000
        read = int((pd.read_parquet(log)["x"] == source).sum())
        slowest = f"{1000 * np.median(waits):.0f}, {1000 * max(waits):.0f}"
        table.append([name, len(body), dict(statuses), read, peak, slowest, process.returncode])
    headers = [
        "request",
        "bytes",
        "statuses",
        "read back",
        "peak MB",
        "small: median, most ms",
        "exit",
    ]
    show(table, headers)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (writes, replicas, rate, largest)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = arguments.parse_args()
    for name in given.only:
        with scratch() as folder:
            parts[name](given.data, folder)
