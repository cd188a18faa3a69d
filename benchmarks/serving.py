"""`cfl serve` as a process: its rate, kills under load, its memory, and five days of learning."""

import asyncio
import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

import aiohttp
import httpx
import numpy as np
import pandas as pd
import psutil
from common import parser, scratch, show

import cfl
from cfl.logging.corpus import Corpus
from cfl.rewards.simulated import SentenceMetric

CLIENTS, KILLS, DAYS, SEEDS = 16, 100, 5, 3
T5 = [
    "--policy",
    "google-t5/t5-small",
    "--prefix",
    "translate English to German: ",
    "--engine=int8",
]


def lists_of(data: Path, split: str) -> dict[str, Path]:
    names = {"source": "en", "reference": "de", "nbest": "nbest.gz"}
    return {role: data / f"nbest-t5/multi30k/{split}.{end}" for role, end in names.items()}


def requests_of(data: Path) -> list[dict]:
    return [
        {
            "source": item.text,
            "candidates": [
                {"text": c.text, "score": c.score, "features": c.features} for c in item.candidates
            ],
        }
        for item, _ in Corpus(**lists_of(data, "train"))
    ]


@contextmanager
def serving(out: Path, *options: object) -> Iterator[tuple[subprocess.Popen, str]]:
    words = [sys.executable, "-m", "cfl", "serve", "--port", "0", "--out", out, *options]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, words)), text=True, **pipes) as process:
        try:
            yield process, next(line for line in process.stderr if "Serving" in line).split()[-1]
        finally:
            process.terminate()


@dataclass
class Load:
    """Clients that each send their next request as soon as the last is answered."""

    address: str
    bodies: Iterator[bytes]
    rated_share: float = 0.0
    flushed_share: float = 0.0
    seconds: list[float] = field(default_factory=list)
    answered: list[str] = field(default_factory=list)
    rated: list[str] = field(default_factory=list)

    async def run(self, clients: int = CLIENTS) -> None:
        headers = {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(
            self.address, headers=headers, raise_for_status=True
        ) as web:
            await asyncio.gather(*(self._visit(web) for _ in range(clients)))

    async def _visit(self, web: aiohttp.ClientSession) -> None:
        with suppress(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
            for body in self.bodies:
                start = time.perf_counter()
                id = (await (await web.post("/respond", data=body)).json())["id"]
                self.seconds.append(time.perf_counter() - start)
                self.answered.append(id)
                if random.random() < self.rated_share:
                    await (await web.post("/feedback", json={"id": id, "reward": 1})).read()
                    self.rated.append(id)
                if random.random() < self.flushed_share:
                    await (await web.post("/flush")).read()

    def timed(self, clients: int = CLIENTS) -> list[str]:
        start = time.perf_counter()
        asyncio.run(self.run(clients))
        rate = len(self.seconds) / (time.perf_counter() - start)
        median, slow = 1000 * np.quantile(self.seconds, [0.5, 0.99])
        return [f"{len(self.seconds):,}", f"{rate:.1f}", f"{median:.0f}", f"{slow:.0f}"]


def encoded(requests: list[dict]) -> Iterator[bytes]:
    return cycle([json.dumps(one).encode() for one in requests])


def reranker(data: Path, home: Path) -> Path:
    cfl.log(cfl.LogSettings(**lists_of(data, "train"), out=home / "log"))
    cfl.learn(cfl.LearnSettings(logs=home / "log", out=home / "reranker"))
    return home / "reranker"


def reranking(data: Path, home: Path) -> None:
    bodies, table = encoded(requests_of(data)), []
    with serving(home / "reranked", "--policy", reranker(data, home)) as (process, address):
        for _ in range(5):
            figures = Load(address, islice(bodies, 40_000), rated_share=0.1).timed()
            table.append([*figures, psutil.Process(process.pid).memory_info().rss >> 20])
    show(table, ["requests, a tenth rated", "a second", "median, ms", "99th, ms", "then MB"])


def decoding(data: Path, home: Path) -> None:
    sources = [{"source": one["source"]} for one in requests_of(data)]
    with serving(home / "decoded", *T5) as (_, address):
        Load(address, islice(encoded(sources[-8:]), 8)).timed()
        table = [[n, *Load(address, islice(encoded(sources), 192)).timed(n)] for n in (1, CLIENTS)]
    show(table, ["t5-small: clients", "requests", "a second", "median, ms", "99th, ms"])


def kills(data: Path, home: Path) -> None:
    """Clients also ask for flushes, so that many kills fall while rows move to the shards."""

    async def kill_during(load: Load, process: subprocess.Popen) -> None:
        running = asyncio.create_task(load.run())
        await asyncio.sleep(random.uniform(0.2, 1.2))
        process.kill()
        await running

    bodies, log, answered, rated, mid_move = encoded(requests_of(data)), home / "killed", [], [], 0
    for _ in range(KILLS):
        with serving(log) as (process, address):
            asyncio.run(kill_during(load := Load(address, bodies, 0.5, 0.05), process))
        answered, rated = answered + load.answered, rated + load.rated
        mid_move += (log / "_pending").exists()
    with serving(log):
        rows = pd.read_parquet(log)
    lost = len({*answered} - {*rows["id"]}), len({*rated} - {*rows.dropna(subset="reward")["id"]})
    show(
        [[KILLS, mid_move, len(answered), len(rated), *lost, rows["id"].duplicated().sum()]],
        ["kills", "while writing", "responses", "ratings", "lost", "ratings lost", "doubled"],
    )


def days(data: Path, home: Path) -> None:
    """Each night learns from the whole log, and swaps the model in if the ratings favour it."""
    pairs = list(zip(requests_of(data), Corpus(**lists_of(data, "train")).read()[1], strict=True))
    bleu, table = SentenceMetric("bleu"), []

    def run(name: str, parts: int, seed: int) -> list[Path]:
        served, size = [home / "start"], len(pairs) // parts
        with serving(home / name, "--seed", seed) as (_, at), httpx.Client(base_url=at) as web:
            for day in range(parts):
                for request, truth in pairs[day * size : (day + 1) * size]:
                    shown = web.post("/respond", json=request).json()
                    web.post(
                        "/feedback", json={"id": shown["id"], "reward": bleu(shown["y"], truth)}
                    )
                web.post("/flush", timeout=60)
                model = home / f"{name}-{day}"
                if cfl.learn(cfl.LearnSettings(logs=home / name, seed=seed, out=model)).improved:
                    web.put("/policy", json={"policy": str(model)}, timeout=60).raise_for_status()
                    served.append(model)
                else:
                    served.append(served[-1])
        return served[1:]

    cfl.log(cfl.LogSettings(**lists_of(data, "test"), out=home / "start"))
    for seed in range(SEEDS):
        random.Random(seed).shuffle(pairs)
        models = [home / "start", *run(f"daily-{seed}", DAYS, seed), *run(f"once-{seed}", 1, seed)]
        scores = cfl.compare(
            cfl.CompareSettings(policies=models, **lists_of(data, "test"), trials=1)
        )
        table.append([seed, *(f"{one.bleu.value:.2f}" for one in scores.systems)])
        print(table[-1], file=sys.stderr, flush=True)
    show(table, ["seed", "start", *(f"night {day + 1}" for day in range(DAYS)), "one log"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reranking, decoding, kills, days)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = arguments.parse_args()
    with scratch() as folder:
        for name in given.only:
            parts[name](given.data, folder)
