"""Choosing among engines from professional translators' ratings of the one that was shown."""

import gc
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import parser, scratch, show
from mqm import TestSet, mqm_sets

import cfl
from cfl.features.engines import engine_features
from cfl.features.lists import Lists

FOLDS = 5


def requests(test: TestSet, lines: np.ndarray, with_estimates: bool) -> list[cfl.Input]:
    estimates = test.estimates if with_estimates else {}
    return [
        cfl.Input(
            test.sources[line],
            [
                cfl.Candidate(y, 0.0, {n: v[line, k] for n, v in estimates.items()}, system=name)
                for k, (name, y) in enumerate(zip(test.engines, test.outputs[line], strict=True))
            ],
        )
        for line in lines
    ]


def learned(test: TestSet, lines: np.ndarray, shown: np.ndarray, way: str, home: Path) -> Any:
    """Through `cfl import` and `cfl learn`, with their defaults."""
    count = len(test.engines)
    table = pd.DataFrame(
        {
            "request": np.repeat(np.arange(len(lines)), count),
            "source": np.repeat(test.sources[lines], count),
            "output": test.outputs[lines].ravel(),
            "engine": np.tile(test.engines, len(lines)),
            "shown": (shown[:, None] == np.arange(count)).ravel(),
            "p": 1 / count,
            "rating": np.repeat(test.rewards[lines, shown], count),
            **{name: values[lines].ravel() for name, values in test.estimates.items()},
        }
    )
    roles = {"id": "request", "x": "source", "y": "output", "system": "engine", "reward": "rating"}
    more = {"shown": "shown", "candidate_features": list(test.estimates) * (way == "estimates")}
    if "spans" in way:
        table["spans"] = np.repeat(test.spans[lines, shown], count)
        roles |= {"spans": "spans", "reward": "rating" if "rating" in way else None}
    if way == "router":
        table, more = table[table["shown"]], {}
    table.to_parquet(file := home / "outputs.parquet")
    cfl.import_log(
        cfl.ImportSettings(files=file, **roles, **more, propensity="p", out=home / "log")
    )
    return cfl.learn(cfl.LearnSettings(logs=home / "log", out=home / "model"))


def gap_closed(test: TestSet, way: str, ratings: int, seed: int) -> float:
    """0 for a random engine, and 1 for the best single engine in hindsight."""
    random, (sources, count) = np.random.default_rng(seed), test.rewards.shape
    documents = pd.factorize(test.documents)[0]
    folds = random.permutation(documents.max() + 1)[documents] % FOLDS
    lines = np.repeat(np.arange(sources), ratings)
    shown, chosen = random.integers(count, size=len(lines)), np.zeros(sources, dtype=int)
    for fold in range(FOLDS):
        taught, tested = folds[lines] != fold, np.flatnonzero(folds == fold)
        inputs = requests(test, tested, way == "estimates")
        if way == "A/B winner":
            rated = pd.Series(test.rewards[lines, shown][taught])
            chosen[tested] = rated.groupby(shown[taught]).mean().idxmax()
        elif way == "agreement":
            agreement = engine_features(Lists(inputs), [])["consensus"]
            chosen[tested] = agreement.reshape(-1, count).argmax(1)
        else:
            with scratch() as home:
                policy = cfl.load_policy(learned(test, lines[taught], shown[taught], way, home).out)
            chosen[tested] = [test.engines.index(c[0].system) for c in policy.candidates(inputs)]
    means = test.rewards.mean(0)
    return (test.rewards[np.arange(sources), chosen].mean() - means.mean()) / (
        means.max() - means.mean()
    )


if __name__ == "__main__":
    ways = ["A/B winner", "agreement", "cfl", "estimates", "router", "spans", "rating and spans"]
    arguments = parser(__doc__)
    arguments.add_argument("--ways", nargs="+", choices=ways, default=ways)
    arguments.add_argument("--ratings", nargs="+", type=int, default=[1, 3, 10], help="a source")
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument("--keep", type=Path, help="a file of finished runs, to go on from")
    given = arguments.parse_args()
    done = json.loads(given.keep.read_text()) if given.keep and given.keep.exists() else {}

    def mean_of(test: TestSet, way: str, ratings: int) -> float:
        if (way == "estimates" and not test.estimates) or ("spans" in way and test.spans is None):
            return np.nan
        keys = [f"{test.name}|{way}|{ratings}|{seed}" for seed in range(given.seeds)]
        for seed, key in enumerate(keys):
            if key not in done:
                done[key] = gap_closed(test, way, ratings, seed)
                if given.keep:
                    given.keep.write_text(json.dumps(done))
        return np.mean([done[key] for key in keys])

    # As in the command line: the collector would scan millions of small objects again and again.
    gc.set_threshold(100_000)
    tests = mqm_sets(given.data)
    for amount in given.ratings:
        found = {way: [mean_of(test, way, amount) for test in tests] for way in given.ways}
        rows = [
            [way, *(f"{v:.2f}" for v in [*values, np.nanmean(values)])]
            for way, values in found.items()
        ]
        show(rows, [f"{amount} a source", *(test.name for test in tests), "mean"])
