"""The gateway: what users get while it learns, its false winners, and the time that it adds."""

import asyncio
import json
import math
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import aiohttp
import numpy as np
import openai
import pyarrow as pa
from aiohttp import web
from common import parser, run_all, scratch, show
from mqm import mqm_sets
from scipy.special import ndtri
from serving import serving

import cfl
from cfl.learners.traffic.beliefs import Ratings
from cfl.logging.manifest import Manifest
from cfl.logging.schema import CHANCES, FEATURES, SYSTEM, TIME, with_all_columns
from cfl.logging.shards import shard_name, write_shard
from cfl.rewards.simulated import SentenceMetric
from cfl.serving.routing.traffic import Traffic
from cfl.serving.served_models import DEFAULT_FLOOR
from cfl.storage.folder import Folder
from cfl.storage.folds import source_buckets
from cfl.storage.formats import ROUTED

BLOCK, SEEDS, HORIZONS = 50, 20, (2000, 10_000)
DAYS, A_DAY, RUNS = 10, 400, 200
TIMED, STREAMS, PIECES, PIECE_SECONDS = 1000, 500, 100, 0.1
CHAT = {"model": "e0", "messages": [{"role": "user", "content": "Save all the open files."}]}
PROMPTS = {
    "bare": "Translate into English: {source}",
    "framed": "Translate from French to English.\nFrench: {source}\nEnglish:",
}


def write_engines(folder, count, address="http://127.0.0.1:1/v1"):
    tables = (f'[engines.e{k}]\nserver = "{address}"\nmodel = "e{k}"\n' for k in range(count))
    (folder / "engines.toml").write_text("".join(tables))
    return folder / "engines.toml"


def new_traffic(count):
    """The server's own router, without the calls and the journal."""
    with scratch() as folder:
        policy = cfl.load_policy(write_engines(folder, count))
    return policy, Traffic(policy, DEFAULT_FLOOR, "")


def shares_of(traffic):
    return np.array(list(traffic.shares(cfl.Input("")).values()))


# What users get.

test_sets = cache(mqm_sets)


def share_of_gap(data, place, rule, seed):
    """The engines are in a random order, so the incumbent is a random one."""
    test, draw = test_sets(Path(data))[place], np.random.default_rng(seed)
    rewards = test.rewards[:, draw.permutation(len(test.engines))]
    means, count = rewards.mean(0), rewards.shape[1]
    sources = draw.integers(len(rewards), size=max(HORIZONS))
    lengths = np.array(list(map(len, test.sources)), float)[sources]
    traffic, even = new_traffic(count)[1], np.full(count, 1 / count)
    engines, got, shares = np.zeros(len(sources), np.intp), [], even
    for end in range(BLOCK, len(sources) + 1, BLOCK):
        if rule == "cfl":
            shares = shares_of(traffic)
        engines[end - BLOCK : end] = draw.choice(count, BLOCK, p=shares)
        got.append(shares @ means)
        shown, rated = engines[:end], rewards[sources[:end], engines[:end]]
        leader = (
            np.bincount(shown, rated, count) / np.bincount(shown, None, count).clip(1)
        ).argmax()
        if rule == "cfl":
            traffic.learn(Ratings(shown, rated, lengths[:end], sources[:end], {}))
        elif rule == "leader":
            shares = 0.1 * even + 0.9 * np.eye(count)[leader]
        elif end == rule // 2:
            shares = np.eye(count)[leader]
    gains = np.cumsum(got) / np.arange(1, len(got) + 1) - means.mean()
    return [gains[n // BLOCK - 1] / (means.max() - means.mean()) for n in HORIZONS]


def gains(options):
    sets, rows = test_sets(options.data), []
    cells = [(place, seed) for place in range(len(sets)) for seed in range(SEEDS)]

    def shares(rule):
        tasks = [(str(options.data), place, rule, seed) for place, seed in cells]
        return np.reshape(run_all(share_of_gap, tasks, options.keep), (len(sets), SEEDS, -1))

    ab_test = np.stack([shares(n)[..., k] for k, n in enumerate(HORIZONS)], -1)
    by_rule = {
        "An even A/B test for half of them, then its winner": ab_test,
        "The leader, with a tenth at random": shares("leader"),
        "cfl": shares("cfl"),
    }
    for name, values in by_rule.items():
        errors = values.mean(0).std(0, ddof=1) / math.sqrt(SEEDS)
        means = values.mean((0, 1))
        rows.append([name, *(f"{m:.2f} ± {e:.2f}" for m, e in zip(means, errors, strict=True))])
    show(rows, ["rule", *(f"{n:,} ratings" for n in HORIZONS)])
    by_set = zip(sets, by_rule["cfl"].mean(1), strict=True)
    show([[test.name, *(f"{v:.2f}" for v in values)] for test, values in by_set], ["cfl", "", ""])


# False winners.


def names_a_winner(count, lead, users, seed):
    """Thumbs drift up by 25 points, 70% of them come, and those up to three days late.

    It looks every day, and says whether cfl, and a test of the plain means, ever called one worse.
    """
    draw, (policy, traffic) = np.random.default_rng(seed), new_traffic(count)
    size = DAYS * A_DAY
    days = np.arange(size) / A_DAY
    user = draw.integers(users, size=size) if users else np.arange(size)
    ease = 0.45 + 0.025 * days + (draw.normal(0, 0.1, users)[user] if users else 0)
    arrival = np.where(draw.random(size) < 0.7, days + draw.uniform(0, 3, size) ** 2 / 3, np.inf)
    engines, chances, rewards = np.zeros(size, np.intp), np.ones((size, count)), np.zeros(size)
    stays, by_cfl, by_means = {}, False, False
    for end in range(BLOCK, size + 1, BLOCK):
        shares = shares_of(traffic)
        for row, drawn in enumerate(draw.choice(count, BLOCK, p=shares), end - BLOCK):
            stay = stays.setdefault((user[row], row // A_DAY), (drawn, shares))
            engines[row], chances[row] = stay
            rewards[row] = draw.random() < ease[row] + lead * (engines[row] == count - 1)
        is_rated = arrival[:end] < end / A_DAY
        known = np.flatnonzero(is_rated)
        traffic.learn(Ratings(engines[known], rewards[known], np.ones(len(known)), user[known], {}))
        if end % A_DAY:
            continue
        sources = [f"source {row}" for row in range(end)]
        columns = {
            **{"id": sources, "x": sources, "y": sources, "bucket": source_buckets(sources)},
            "log_propensity": np.log(chances[range(end), engines[:end]]),
            CHANCES: pa.array(
                [list(zip(traffic.names, c, strict=True)) for c in chances[:end]], FEATURES
            ),
            "reward": pa.array(rewards[:end], mask=~is_rated),
            SYSTEM: [f"e{engine}" for engine in engines[:end]],
            TIME: pa.array((1.7e15 + 864e8 * days[:end]).astype(int), pa.timestamp("us", "UTC")),
            "user": [f"u{one}" for one in user[:end]],
        }
        by_cfl = by_cfl or _cfl_finds(policy, columns, lead)
        by_means = by_means or _means_differ(engines[known], rewards[known], count)
    return bool(by_cfl), bool(by_means)


def _cfl_finds(policy, columns, lead):
    names, kept = list(policy.decoder.by_name), {"user": "text"}
    table = pa.table(columns | {"bucket": pa.array(columns["bucket"], pa.int16())})
    with scratch() as folder:
        shard = write_shard(Folder(folder), shard_name(0), with_all_columns(table, kept))
        facts = {"kept": kept, "filled": [SYSTEM, TIME], "systems": names}
        facts["history"] = [{"command": "serve"}]
        manifest = Manifest("stochastic", ROUTED, [shard], policy.describe(), **facts)
        manifest.write(Folder(folder))
        ranks = cfl.evaluate(cfl.EvaluateSettings(logs=folder)).systems
    if lead:
        beaten = [rank.system for rank in ranks if rank.verdict == "worse"]
        return ranks[0].system == names[-1] and names[0] in beaten
    return any(rank.verdict != "cannot tell" for rank in ranks)


def _means_differ(engines, rewards, count):
    """The best against the worst, at 5% shared by all pairs."""
    sizes = np.bincount(engines, minlength=count).clip(1)
    means = np.bincount(engines, rewards, count) / sizes
    best, worst = means.argmax(), means.argmin()
    error = rewards.std() * math.sqrt(1 / sizes[best] + 1 / sizes[worst])
    return means[best] - means[worst] > -ndtri(0.025 / math.comb(count, 2)) * error


def winners(options):
    rows = []
    for count, users in [(2, 0), (5, 0), (2, 100)]:
        rates = []
        for lead, runs in [(0.0, RUNS), (0.1, RUNS // 4), (0.2, RUNS // 4)]:
            tasks = [(count, lead, users, seed) for seed in range(runs)]
            rates.append(np.mean(run_all(names_a_winner, tasks, options.keep), 0))
        cells = [rates[0][1], rates[0][0], rates[1][0], rates[2][0]]
        rows.append([count, users or "", *(f"{cell:.1%}" for cell in cells)])
    found = ["a lead of 10 points over the incumbent is found", "of 20"]
    show(rows, ["engines", "users", "false, by plain means", "false, by cfl", *found])


# Time.


def run_mock(port):
    """It answers at once, but for a slow stream."""

    async def complete(request):
        body, usage = await request.json(), {"prompt_tokens": 9, "completion_tokens": 7}
        common = {"id": "a", "created": 0, "model": "e0"}
        if not body.get("stream"):
            message = {"role": "assistant", "content": "Tout enregistrer."}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response(common | {"choices": [choice], "usage": usage})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        is_slow = body["messages"][-1]["content"] == "slow"
        for ending in [None] * (PIECES if is_slow else 3) + ["stop"]:
            delta = {} if ending else {"content": "mot "}
            chunk = common | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            await asyncio.sleep(PIECE_SECONDS if is_slow else 0.002)
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=port, print=None, backlog=2048)


@contextmanager
def listening(words, **options):
    """Start a program with a free port as its last argument, and give its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*words, str(port)], **quiet, **options) as process:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert process.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


async def _call(session, address, body):
    """Give the seconds to the first text and to the end, and the pieces that came."""
    start, first, pieces = time.perf_counter(), None, 0
    async with session.post(f"{address}/v1/chat/completions", json=body) as response:
        response.raise_for_status()
        async for line in response.content:
            if b"mot " in line or b"Tout" in line:
                first, pieces = first or time.perf_counter() - start, pieces + 1
    return first, time.perf_counter() - start, pieces


async def _measure(addresses):
    connector, rows = aiohttp.TCPConnector(limit=0), {name: [] for name in addresses}
    headers = {"Authorization": "Bearer sk-local"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        for body in (CHAT, CHAT | {"stream": True}):
            times = {name: [] for name in addresses}
            # In turns, so that all meet the same machine.
            for _ in range(10):
                for name, address in addresses.items():
                    for _ in range(TIMED // 10):
                        times[name].append((await _call(session, address, body))[0])
                    await asyncio.sleep(0.5)
            for name in addresses:
                rows[name] += [f"{1000 * q:.2f}" for q in np.percentile(times[name], [50, 99])]
        slow = CHAT | {"stream": True, "messages": [{"role": "user", "content": "slow"}]}
        for name, address in addresses.items():
            calls = (_call(session, address, slow) for _ in range(STREAMS))
            ends = await asyncio.gather(*calls, return_exceptions=True)
            whole = [end[1] for end in ends if isinstance(end, tuple) and end[2] == PIECES]
            rows[name] += [len(whole), f"{np.median(whole):.1f}"]
    return [[name, *cells] for name, cells in rows.items()]


def times(options):
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        mock = stack.enter_context(listening([sys.executable, __file__, ".", "--mock"]))
        file = write_engines(folder, 2, f"{mock}/v1")
        addresses = {"the mock alone": mock}
        addresses["cfl"] = stack.enter_context(serving(folder / "live", "--policy", file))[1]
        if options.litellm:
            upstream = {"model": "openai/e0", "api_base": f"{mock}/v1", "api_key": "none"}
            config = {"model_list": [{"model_name": "e0", "litellm_params": upstream}]}
            config["general_settings"] = {"master_key": "sk-local"}
            (folder / "litellm.yaml").write_text(json.dumps(config))
            words = [options.litellm, "--config", folder / "litellm.yaml", "--telemetry", "False"]
            offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            proxy = listening([*words, "--host", "127.0.0.1", "--port"], env=offline)
            addresses["LiteLLM"] = stack.enter_context(proxy)
        rows = asyncio.run(_measure(addresses))
    streams = [f"of {STREAMS} streams, whole", "median, s"]
    show(rows, ["", "request, ms", "99th", "first token, ms", "99th", *streams])


def prompts(options):
    """A real chat server with two prompts, the official client, streams, and ratings by chrF."""
    sides = [
        (options.data / f"tatoeba/train.{one}").read_text().splitlines() for one in ("fr", "en")
    ]
    pairs = [pair for pair in zip(*sides, strict=True) if len(pair[0].split()) <= 8][::100][:600]
    chrf, rows, got = SentenceMetric("chrf"), [], []
    with scratch() as folder:
        tables = (
            f'[engines.{name}]\nserver = "{options.server}"\nmodel = "any"\nmax_length = 32\n'
            f"template = {json.dumps(template)}\ntemperature = 0\n"
            for name, template in PROMPTS.items()
        )
        (folder / "engines.toml").write_text("".join(tables))
        with serving(folder / "live", "--policy", folder / "engines.toml") as (_, address):
            client = openai.OpenAI(base_url=f"{address}/v1", api_key="none")
            for source, reference in pairs:
                messages = [{"role": "user", "content": source}]
                chunks = list(
                    client.chat.completions.create(model="", messages=messages, stream=True)
                )
                text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
                got.append((chunks[-1].model == "bare", chrf(text, reference)))
                client.post(
                    "/feedback", body={"id": chunks[0].id, "reward": got[-1][1]}, cast_to=object
                )
        subprocess.run([sys.executable, "-m", "cfl", "evaluate", folder / "live"], check=True)
    for start in range(0, len(got), 100):
        share, score = np.mean(got[start : start + 100], 0)
        rows.append([start + 100, f"{share:.0%}", f"{100 * score:.1f}"])
    show(rows, ["requests", "to the incumbent", "chrF"])


PARTS = {part.__name__: part for part in (gains, winners, times, prompts)}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=PARTS)
    arguments.add_argument("--keep", type=Path, help="a file of results, to go on from")
    arguments.add_argument("--litellm", help="LiteLLM's command, from an environment of its own")
    arguments.add_argument("--server", help="a chat server, for the two prompts")
    arguments.add_argument("--mock", type=int, help="only run the mock, on this port")
    given = arguments.parse_args()
    if given.mock:
        run_mock(given.mock)
    for name, part in PARTS.items():
        if given.only in (None, name) and not given.mock and (given.server or part is not prompts):
            part(given)
