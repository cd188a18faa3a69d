"""How often a blind review tells two engines apart, beside an A/B test with as many ratings."""

from pathlib import Path

import numpy as np
import pandas as pd
from common import scratch, show
from judged_worlds import ab_test
from mqm import TestSet, mqm_sets

import cfl

REVIEWED = 300


def measure_reviews(data: Path, draws: int) -> None:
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
                pd.DataFrame(
                    {"x": test.sources[lines], "y": "", "reward": test.rewards[lines, engine]}
                )
                for lines, engine in zip(np.split(sampled, 2), pair, strict=True)
            )
            found.append(
                [
                    _reviewed(test, random.permuted(real, axis=1), model, draw) != "cannot tell",
                    _reviewed(test, real, model, draw) == "better",
                    _reviewed(test, real, None, draw) == "better",
                    ab_test(*arms) == "better",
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
