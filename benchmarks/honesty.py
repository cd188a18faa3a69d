"""How often cfl claims a gain that is not there, and how often it finds one that is."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from common import parser, scratch, show
from engines import learned
from mqm import TestSet, mqm_sets
from reranking import files

import cfl
from cfl.logging.schema import SCHEMA, SYSTEM, with_all_columns
from cfl.logging.store import Manifest, shard_name, write_shard
from cfl.records import RATER
from cfl.storage.folder import Folder
from cfl.storage.folds import source_buckets

ROWS, LOOKS = 3000, 10
LEARNING_ROWS, REVIEWED = 2000, 300
MODES = ("deterministic", "stochastic")
Random = np.random.Generator


def write_log(frame: pd.DataFrame, out: Path) -> Path:
    """What `cfl import` would write, without parsing a file for each of thousands of draws."""
    frame = frame.assign(id=frame.index.astype(str), y="", bucket=source_buckets(frame["x"]))
    frame["log_propensity"] = np.log(frame.get("propensity", 1.0))
    own = [name for name in frame if name not in SCHEMA.names]
    kept = {name: "number" if frame[name].dtype == float else "text" for name in own}
    table = with_all_columns(pa.Table.from_pandas(frame), kept)
    shards, filled = [write_shard(Folder(out), shard_name(0), table)], [RATER] * (RATER in frame)
    kind = ("stochastic", "unknown") if "propensity" in frame else ("deterministic", "one")
    systems = sorted(set(frame.get(SYSTEM, [])))
    Manifest(*kind, shards, kept=kept, filled=filled, systems=systems).write(Folder(out))
    return out


def verdicts(*arms: pd.DataFrame, **options: Any) -> set[str]:
    """Of the groups or the whole: for two arms of an A/B test, or one log's column `target`."""
    with scratch() as home:
        logs = [write_log(arm, home / str(number)) for number, arm in enumerate(arms)]
        target = {"against": logs[1]} if len(logs) > 1 else {"target_propensity": "target"}
        found = cfl.evaluate(cfl.EvaluateSettings(logs=logs[0], **target, **options))
    return {one.verdict for one in found.groups.values() or [found]} - {"cannot tell"}


def thumbs(random: Random, chance: Any = 0.5, **columns: Any) -> pd.DataFrame:
    sources = {"x": random.integers(10**9, size=ROWS).astype(str)}
    return pd.DataFrame({"reward": 1.0 * (random.random(ROWS) < chance), **sources, **columns})


def in_clusters(random: Random, shares: np.ndarray, column: str, prefix: str) -> pd.DataFrame:
    """Each cluster has a mood of its own."""
    member = random.choice(len(shares), ROWS, p=shares / shares.sum())
    moods = random.beta(5, 5, len(shares))
    return thumbs(random, moods[member], **{column: np.char.add(prefix, member.astype(str))})


def clustered(shares: np.ndarray, column: str, shared: bool = False) -> Callable[..., set[str]]:
    def world(random: Random, **options: Any) -> set[str]:
        arms = (in_clusters(random, shares, column, "" if shared else arm) for arm in "ab")
        return verdicts(*arms, **options)

    return world


def plain(random: Random, **options: Any) -> set[str]:
    arms = (thumbs(random, group=random.integers(30, size=ROWS).astype(str)) for _ in "ab")
    return verdicts(*arms, **options)


def looks(random: Random, chance: float = 0.5, **options: Any) -> set[str]:
    """The first verdict, as a team that stops at it would see."""
    new, old = thumbs(random, chance), thumbs(random)
    ends = range(ROWS // LOOKS, ROWS + 1, ROWS // LOOKS)
    return next(filter(None, (verdicts(new[:end], old[:end], **options) for end in ends)), set())


def quiet_when_unhappy(frame: pd.DataFrame, random: Random, where: Any = True) -> pd.DataFrame:
    chance = np.where((frame["reward"] == 0) & where, 0.25, 0.5)
    return frame.assign(reward=frame["reward"].where(random.random(ROWS) < chance))


def unequal_rates(random: Random) -> set[str]:
    return verdicts(*(quiet_when_unhappy(thumbs(random), random, arm) for arm in (True, False)))


def rates_follow_weights(random: Random) -> set[str]:
    target = random.random(ROWS) < 0.5
    log = thumbs(random, propensity=0.5, target=1.0 * target)
    return verdicts(quiet_when_unhappy(log, random, target))


def rare_target(random: Random) -> set[str]:
    explored = random.random(ROWS) < 0.02
    chances = np.where(explored, 0.02, 0.98)
    return verdicts(thumbs(random, 0.95, propensity=chances, target=1.0 * explored))


def ranked(random: Random) -> set[str]:
    engines = random.integers(5, size=ROWS).astype(str)
    with scratch() as home:
        log = write_log(thumbs(random, propensity=0.2, **{SYSTEM: engines}), home / "log")
        found = cfl.evaluate(cfl.EvaluateSettings(logs=log, systems=True))
    return {one.verdict for one in found.systems} - {"cannot tell"}


HEAVY, DOMINANT = 1 / np.arange(1, 201), np.r_[1500, np.ones(1000)]
EQUAL_WORLDS: dict[str, tuple[Callable[..., set[str]], dict[str, Any]]] = {
    "Independent rows": (plain, {}),
    "200 users an arm, a few of them heavy": (clustered(HEAVY, "user"), {"cluster": "user"}),
    "4 documents an arm": (clustered(np.arange(1.0, 5), "doc"), {"cluster": "doc"}),
    "10 raters an arm, of differing strictness": (clustered(HEAVY[:10], RATER), {}),
    "One source is 60% of the rows": (clustered(DOMINANT, "x", shared=True), {}),
    "Ten looks at a growing test": (looks, {"sequential": True}),
    "30 groups": (plain, {"by": "group"}),
    "One arm's unhappy users rate half as often": (unequal_rates, {}),
    "The same for the target's outputs in one log": (rates_follow_weights, {}),
    "A target shown on 2% of rows, and 95% thumbs up": (rare_target, {}),
    "Five engines, ranked": (ranked, {}),
}


def evaluate(_: Path, draws: int) -> None:
    rows = []
    for number, (name, (world, options)) in enumerate(EQUAL_WORLDS.items()):
        cells = []
        for given in [options, {}] if options.keys() & {"cluster", "sequential"} else [options]:
            found = [world(np.random.default_rng([number, k]), **given) for k in range(draws)]
            cells.append(f"{np.mean(list(map(bool, found))):.1%}")
        rows.append([name, " ".join(f"--{key}" for key in options), *cells, ""][:4])
    show(rows, ["two equal systems", "option", "false verdicts", "without the option"])
    found = [looks(np.random.default_rng(k), 0.56, sequential=True) for k in range(draws)]
    share = f"{found.count({'better'}) / draws:.1%}"
    show([["50% to 56% thumbs up, ten looks", share]], ["a real gain", "found under --sequential"])


def learn(data: Path, draws: int) -> None:
    rows, corpus = [], files(data, "multi30k", "train")
    test = next(one for one in mqm_sets(data) if one.name == "en-de newstest2021")
    with scratch() as home:
        sources = Path(corpus["source"]).read_text().splitlines()
        for mode in MODES:
            cfl.log(cfl.LogSettings(**corpus, mode=mode, out=home / mode))
        learners = {
            "a reranker": partial(_rerank_on_noise, home, sources),
            "a choice among engines": partial(_choose_on_noise, test, "cfl"),
            "a router": partial(_choose_on_noise, test, "router"),
        }
        for (name, learner), world in product(learners.items(), ("shuffled", "source alone")):
            results = [learner(world, draw) for draw in range(draws // 10)]
            claims = [sum(r.improved for r in results), sum(r.verdict == "better" for r in results)]
            rows.append([name, world, len(results), *claims])
    show(rows, ["learn", "rewards", "runs", "improved", "better"])


def feedback(data: Path, draws: int) -> None:
    rows, corpus = [], files(data, "multi30k", "train")
    with scratch() as home:
        cfl.log(cfl.LogSettings(**corpus, out=home / "lists"))
        frame = pd.read_parquet(home / "lists").assign(
            truth=Path(corpus["reference"]).read_text().splitlines()
        )
        for world in ("spans", "chosen", "correction"):
            results = [_learn_from_noise(home, frame, world, draw) for draw in range(draws // 10)]
            rows.append([world, len(results), sum(bool(r and r.improved) for r in results)])
    show(rows, ["random", "runs", "improved"])


def _learn_from_noise(lists: Path, frame: pd.DataFrame, world: str, draw: int) -> Any:
    """None where the log is refused as junk."""
    random, frame = np.random.default_rng(draw), frame.sample(LEARNING_ROWS // 2, random_state=draw)
    starts = random.integers(frame["y"].str.len() - 8)
    pairs = [random.choice([c["text"] for c in some], 2, False) for some in frame["candidates"]]
    given = {
        "spans": {"spans": [json.dumps([{"start": s, "end": s + 8}]) for s in starts.tolist()]},
        "chosen": dict(zip(("chosen", "rejected"), np.transpose(pairs), strict=True)),
        "correction": {"correction": random.permutation(frame["truth"].to_numpy())},
    }[world]
    with scratch() as home:
        (home / "x").write_text("\n".join(frame["x"]) + "\n")
        cfl.log(
            cfl.LogSettings(source=home / "x", nbest=lists / "lists", out=(log := home / "log"))
        )
        pd.read_parquet(log, columns=["id"]).assign(**given).to_csv(file := home / "given.csv")
        cfl.import_log(cfl.ImportSettings(files=file, id="id", **{k: k for k in given}, out=log))
        with suppress(cfl.CflError):
            return cfl.learn(cfl.LearnSettings(logs=log, seed=draw, out=home / "model"))
    return None


def _choose_on_noise(test: TestSet, way: str, world: str, draw: int) -> Any:
    random, (sources, count) = np.random.default_rng(draw), test.rewards.shape
    rewards = random.permutation(test.rewards.ravel()).reshape(sources, count)
    if world != "shuffled":
        rewards = np.repeat(test.rewards.mean(1, keepdims=True), count, 1)
    lines, shown = np.arange(sources), random.integers(count, size=sources)
    with scratch() as home:
        return learned(replace(test, rewards=rewards), lines, shown, way, home)


def _rerank_on_noise(logs: Path, sources: list[str], world: str, draw: int) -> Any:
    random, mode = np.random.default_rng(draw), MODES[draw % 2]
    lists = logs / mode
    chosen = np.sort(random.permutation(len(sources))[:LEARNING_ROWS])
    with scratch() as home:
        (home / "x").write_text("".join(sources[line] + "\n" for line in chosen))
        log = home / "log"
        cfl.log(cfl.LogSettings(source=home / "x", nbest=lists, mode=mode, seed=draw, out=log))
        frame = pd.read_parquet(log, columns=["id", "x"])
        frame["reward"] = random.permutation(pd.read_parquet(lists)["reward"])[: len(frame)]
        if world != "shuffled":
            # Short sources are easy, and so are those with certain words.
            liked = {word: random.normal() for word in sorted({*" ".join(frame["x"]).split()})}
            words = frame["x"].map(lambda x: np.mean([liked[word] for word in x.split()]))
            ease = words - np.log(frame["x"].str.len()) + random.normal(0, 0.3, len(frame))
            frame["reward"] = ease.rank(pct=True)
        frame.to_parquet(home / "r.parquet")
        joined = cfl.ImportSettings(files=home / "r.parquet", id="id", reward="reward", out=log)
        cfl.import_log(joined)
        return cfl.learn(cfl.LearnSettings(logs=log, seed=draw, out=home / "model"))


def review(data: Path, draws: int) -> None:
    rows, sets = {}, mqm_sets(data)
    for test in sets:
        ranking = np.argsort(-test.rewards.mean(0))
        pair, model = ranking[[0, len(ranking) // 2]], _predictions(test)
        found = []
        for draw in range(draws // len(sets)):
            random = np.random.default_rng(draw)
            real = np.tile(pair, (len(test.sources), 1))
            sampled = random.permutation(len(real))[: 2 * REVIEWED]
            if len(sampled) < 2 * REVIEWED:
                sampled = np.r_[sampled, sampled][: 2 * REVIEWED]
            arms = (
                pd.DataFrame({"x": test.sources[lines], "reward": test.rewards[lines, engine]})
                for lines, engine in zip(np.split(sampled, 2), pair, strict=True)
            )
            found.append(
                [
                    _reviewed(test, random.permuted(real, axis=1), model, draw) != "cannot tell",
                    _reviewed(test, real, model, draw) == "better",
                    _reviewed(test, real, None, draw) == "better",
                    verdicts(*arms) == {"better"},
                ]
            )
        rows[test.name] = np.mean(found, 0)
    rows["all"] = np.mean(list(rows.values()), 0)
    show(
        [[name, *(f"{share:.1%}" for share in row)] for name, row in rows.items()],
        ["", "false verdicts", "review finds the best", "without a reward model", "A/B test"],
    )


def _predictions(test: TestSet) -> cfl.Reward:
    """From a log of one random engine a source. No source is scored by a model that saw it."""
    lines = np.arange(len(test.sources))
    shown = np.random.default_rng(0).integers(len(test.engines), size=len(lines))
    with scratch() as home:
        rated = {"x": test.sources, "y": test.outputs[lines, shown]}
        pd.DataFrame(rated | {"r": test.rewards[lines, shown]}).to_parquet(home / "a.parquet")
        roles = {"x": "x", "y": "y", "reward": "r"}
        cfl.import_log(cfl.ImportSettings(files=home / "a.parquet", **roles, out=home / "log"))
        cfl.fit_dm(cfl.FitDmSettings(logs=home / "log", out=home / "dm"))
        model = cfl.load_reward_model(home / "dm")
    listed = zip(test.sources, test.outputs, strict=True)
    inputs = [cfl.Input(x, list(map(cfl.Candidate, ys))) for x, ys in listed]
    pairs = [(item, candidate.text) for item in inputs for candidate in item.candidates]
    predicted = model(*zip(*pairs, strict=True))
    known = {(item.text, y): value for (item, y), value in zip(pairs, predicted, strict=True)}
    return lambda inputs, ys: [known[item.text, y] for item, y in zip(inputs, ys, strict=True)]


def _reviewed(test: TestSet, engines: np.ndarray, model: cfl.Reward | None, seed: int) -> str:
    """`engines` has the policy's and the baseline's engine for each source."""
    outputs, rewards = (np.take_along_axis(v, engines, 1) for v in (test.outputs, test.rewards))
    texts = {"source": test.sources, "policy": outputs[:, 0], "baseline": outputs[:, 1]}
    rated = zip(np.repeat(test.sources, 2), outputs.ravel(), strict=True)
    ratings = dict(zip(rated, rewards.ravel(), strict=True))
    with scratch() as home:
        for name, lines in texts.items():
            (home / name).write_text("".join(line + "\n" for line in lines))
        out, sides = home / "review", {name: home / name for name in texts}
        cfl.review(cfl.ReviewSettings(**sides, dm=model, rows=REVIEWED, seed=seed, out=out))
        sheet = pd.read_parquet(next(out.glob("*.parquet")), columns=["id", "x", "y"])
        sheet["rating"] = [ratings[pair] for pair in zip(sheet["x"], sheet["y"], strict=True)]
        sheet.to_csv(home / "sheet.csv")
        joined = cfl.ImportSettings(files=home / "sheet.csv", id="id", reward="rating", out=out)
        cfl.import_log(joined)
        return cfl.evaluate(cfl.EvaluateSettings(logs=out)).verdict


if __name__ == "__main__":
    parts = {"evaluate": evaluate, "learn": learn, "feedback": feedback, "review": review}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--draws", type=int, default=400, help="learn takes a tenth of them")
    chosen = arguments.parse_args()
    for part in chosen.only:
        parts[part](chosen.data, chosen.draws)
