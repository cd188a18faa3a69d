"""Worlds for `learn` and `bandit`. Each gives the result, or None if the log is refused as junk."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import scratch
from engines import Setting, Traffic
from judged_worlds import (
    ENGINES,
    WORDS,
    Random,
    all_mqm_sets,
    easy_domain,
    imported,
    shown_at_random,
    texts,
    thumbs,
)
from reranking import files

import cfl
from cfl.logging.corpus import Corpus
from cfl.rewards.simulated import SentenceMetric
from cfl.storage.text_files import as_lines

LISTS = 2000
BLEU = SentenceMetric("bleu")


def learned(frame: pd.DataFrame) -> Any:
    with scratch() as home:
        return cfl.learn(cfl.LearnSettings(logs=imported(frame, home / "log"), out=home / "model"))


def router(random: Random, gain: float, _: Path) -> Any:
    shown = random.choice(ENGINES, 1500)
    chance = 0.7 + gain * (shown == "alpha")
    return learned(thumbs(random, chance, 1500, system=shown, propensity=1 / 3))


def users_keep_an_engine(random: Random, gain: float, _: Path) -> Any:
    user, engine = random.integers(150, size=1500), random.choice(ENGINES, 150)
    mean = 0.6 + gain * (engine == "alpha")
    moods = random.beta(8 * mean, 8 * (1 - mean))
    columns = {"system": engine[user], "propensity": 1 / 3, "user": user}
    return learned(thumbs(random, moods[user], 1500, **columns))


def routed_without_propensities(random: Random, gain: float, _: Path) -> Any:
    return learned(easy_domain(random, gain))


def best_engine_in_production(random: Random, gain: float, _: Path) -> Any:
    """It has 80% of the traffic. With a gain, another is better after all."""
    shown = random.choice(3, 3000, p=[0.8, 0.1, 0.1])
    chance = np.take([0.7, 0.7 + gain if gain else 0.5, 0.5], shown)
    columns = {"system": np.take(ENGINES, shown), "propensity": np.where(shown, 0.1, 0.8)}
    return learned(thumbs(random, chance, **columns))


def mqm_engines(way: str, noise: str) -> Callable[..., Any]:
    """300 ratings of the best and the worst of twelve engines, and two between them."""

    def world(random: Random, gain: float, data: Path) -> Any:
        test = next(one for one in all_mqm_sets(data) if one.name == "en-de generalMT2023")
        test = test.with_engines(np.argsort(test.rewards.mean(0))[[0, 4, 7, 11]])
        shuffled = random.permutation(test.rewards.ravel()).reshape(-1, 4)
        by_source = np.repeat(test.rewards.mean(1, keepdims=True), 4, 1)
        if not gain:
            test = replace(test, rewards=shuffled if noise == "shuffled" else by_source)
        traffic = Traffic.draw(test, random.permutation(len(shuffled))[:300], Setting(), random)
        with scratch() as home:
            return traffic.learned(way, home)

    return world


def corrections_and_thumbs(rated: int) -> Callable[..., Any]:
    """1,000 corrections. Without a gain, they swap a word of the shown output at random."""

    def world(random: Random, gain: float, _: Path) -> Any:
        rows = shown_at_random(random, [0.5 + gain, 0.5, 0.5], 1000)
        right = random.choice(WORDS, (1000, 8)).repeat(3, 0)
        spoilt = random.random(right.shape) < np.tile([0.3 - gain, 0.3, 0.3], 1000)[:, None]
        written = np.where(spoilt, random.choice(WORDS, right.shape), right)
        edited = np.where(random.random(right.shape) < 0.1, right[::-1], written)
        rows["y"] = list(map(" ".join, written))
        rows["correction"] = list(map(" ".join, right if gain else edited))
        rows["reward"] = rows["reward"].where(rows["id"] < rated)
        return learned(rows)

    return world


@cache
def _multi30k(data: Path) -> tuple[list[cfl.Input], list[str]]:
    return Corpus(**files(data, "multi30k", "train")).read()


def _some_lists(random: Random, data: Path, count: int, home: Path) -> tuple[dict, list[str]]:
    """Their files, and their references."""
    inputs, references = _multi30k(data)
    chosen = random.permutation(len(inputs))[:count]
    lines = (
        f"{line} ||| {one.text} ||| {' '.join(f'{k}= {v}' for k, v in one.features.items())} "
        f"||| {one.score}"
        for line, row in enumerate(chosen)
        for one in inputs[row].candidates
    )
    (home / "lists").write_bytes(as_lines(lines))
    given = {"source": [inputs[row].text for row in chosen], "nbest": home / "lists"}
    return given, [references[row] for row in chosen]


def reranker(feedback: Callable[..., dict], mode: str, count: int = LISTS) -> Callable[..., Any]:
    def world(random: Random, gain: float, data: Path) -> Any:
        with scratch() as home:
            given, references = _some_lists(random, data, count, home)
            seed, log = int(random.integers(10**6)), home / "log"
            cfl.log(cfl.LogSettings(**given, mode=mode, seed=seed, out=log))
            frame = pd.read_parquet(log).assign(truth=references)
            imported(frame[["id"]].assign(**feedback(random, frame, bool(gain))), log)
            with suppress(cfl.CflError):
                return cfl.learn(cfl.LearnSettings(logs=log, seed=seed, out=home / "model"))
        return None

    return world


def _bleu(outputs: Any, frame: pd.DataFrame) -> np.ndarray:
    return np.array(list(map(BLEU, outputs, frame["truth"])))


def shuffled_ratings(random: Random, frame: pd.DataFrame, is_real: bool) -> dict:
    rewards = _bleu(frame["y"], frame)
    return {"reward": rewards if is_real else random.permutation(rewards)}


def ratings_of_sources(random: Random, frame: pd.DataFrame, _: bool) -> dict:
    """Short sources are easy, and so are those with certain words."""
    liked = {word: random.normal() for word in sorted({*" ".join(frame["x"]).split()})}
    words = frame["x"].map(lambda x: np.mean([liked[word] for word in x.split()]))
    ease = words - np.log(frame["x"].str.len()) + random.normal(0, 0.3, len(frame))
    return {"reward": ease.rank(pct=True)}


def marks(random: Random, frame: pd.DataFrame, is_real: bool) -> dict:
    def spans(output: str, truth: str) -> list[tuple[int, int]]:
        if not is_real:
            start = int(random.integers(len(output) - 8))
            return [(start, start + 8)]
        wrong = sorted(set(output.split()) - set(truth.split()))
        return [(output.index(word), output.index(word) + len(word)) for word in wrong]

    found = map(spans, frame["y"], frame["truth"])
    return {"spans": [json.dumps([{"start": a, "end": b} for a, b in some]) for some in found]}


def corrections(random: Random, frame: pd.DataFrame, is_real: bool) -> dict:
    truths = frame["truth"].to_numpy()
    return {"correction": truths if is_real else random.permutation(truths)}


def pairs(first_wins: float) -> Callable[..., dict]:
    """The shown output stands first, beside another. In the real case half choose by quality."""

    def feedback(random: Random, frame: pd.DataFrame, is_real: bool) -> dict:
        others = [random.choice([c["text"] for c in some[1:]]) for some in frame["candidates"]]
        wins = random.random(len(frame)) < first_wins
        if is_real:
            is_better = _bleu(frame["y"], frame) >= _bleu(others, frame)
            wins = np.where(random.random(len(frame)) < 0.5, is_better, wins)
        shown = frame["y"].to_numpy()
        return {"chosen": np.where(wins, shown, others), "rejected": np.where(wins, others, shown)}

    return feedback


def bandit(random: Random, gain: float, data: Path) -> Any:
    with scratch() as home:
        given, references = _some_lists(random, data, LISTS, home)
        rated = {"reference": references}
        if not gain:
            rated = {"feedback": lambda _, outputs: 1.0 * (random.random(len(outputs)) < 0.5)}
        return cfl.bandit(cfl.BanditSettings(**given, **rated, out=home / "model"))


# Each with its real gain, and its share of the draws.
WORLDS: dict[str, tuple[Callable[..., Any], float | None, float]] = {
    "A router, 1,500 ratings": (router, 0.1, 1),
    "A router, where each user stays with one engine": (users_keep_an_engine, 0.2, 0.5),
    "A router, without propensities": (routed_without_propensities, 0.08, 0.5),
    "A router, where the best engine has 80%": (best_engine_in_production, 0.12, 0.5),
    "Four MQM engines, 300 ratings, shuffled": (mqm_engines("choice", "shuffled"), 1, 0.5),
    "The same, rated by the source alone": (mqm_engines("choice", "source"), None, 0.5),
    "A router among those four": (mqm_engines("router", "source"), 1, 0.5),
    "Engines, 1,000 corrections and 49 thumbs": (corrections_and_thumbs(49), 0.1, 0.2),
    "The same with 50 thumbs": (corrections_and_thumbs(50), 0.1, 0.2),
    "A reranker, shuffled ratings": (reranker(shuffled_ratings, "deterministic"), 1, 0.1),
    "The same on a stochastic log": (reranker(shuffled_ratings, "stochastic"), 1, 0.1),
    "A reranker, rated by the source alone": (
        reranker(ratings_of_sources, "stochastic"),
        None,
        0.1,
    ),
    "A reranker, random marks": (reranker(marks, "deterministic", 1000), 1, 0.1),
    "A reranker, other rows' corrections": (reranker(corrections, "deterministic", 1000), 1, 0.1),
    "A reranker, random preferences": (reranker(pairs(0.5), "deterministic"), 1, 0.1),
    "The same, where 70% choose the first": (reranker(pairs(0.7), "deterministic"), 1, 0.1),
    "bandit, on coin flips": (bandit, 1, 0.1),
}

NIGHTS, REQUESTS_A_DAY = 30, 100


def _requests(random: Random, count: int, app_sorts: bool) -> list[tuple[cfl.Input, dict]]:
    """Each output is good or bad, with a noisy estimate of that. The first may be a good one."""
    found = []
    for source in texts(random, count):
        is_good, outputs = (
            random.random(3) < [0.6 if app_sorts else 0.3, 0.5, 0.5],
            texts(random, 3),
        )
        order = np.argsort(~is_good, kind="stable") if app_sorts else range(3)
        estimates = is_good + 0.5 * random.normal(size=3)
        listed = [
            cfl.Candidate(outputs[k], 0, {"qe": estimates[k]}, None, ENGINES[k]) for k in order
        ]
        liked = dict(zip(outputs, np.where(is_good, 0.9, 0.3), strict=True))
        found.append((cfl.Input(source, listed), liked))
    return found


def nightly_job(app_sorts: bool, draw: int) -> list[float]:
    """The guide's job for a month: the true value of what served first, and of each deployment."""
    random = np.random.default_rng([3, app_sorts, draw])
    inputs, liked = zip(*_requests(random, 3000, app_sorts), strict=True)

    def value(outputs: list[str]) -> float:
        return float(np.mean([own[y] for own, y in zip(liked, outputs, strict=True)]))

    values = [value([item.candidates[0].text for item in inputs])]
    with scratch() as home:
        settings = cfl.ServeSettings(explore=0.5, seed=draw, out=home / "live")
        with cfl.Server(settings) as server:
            for night in range(NIGHTS):
                for item, chances in _requests(random, REQUESTS_A_DAY, app_sorts):
                    shown = server.respond(item.text, item.candidates)
                    server.feedback(shown.id, float(random.random() < chances[shown.y]))
                server.flush()
                result = cfl.learn(cfl.LearnSettings(logs=home / "live", out=home / str(night)))
                if result.verdict == "better":
                    server.swap(result.out)
                    values.append(value(cfl.load_policy(result.out).best(inputs)))
    return values
