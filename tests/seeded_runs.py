"""A few seeded runs of each command, whose results `recorded/` holds.

When a change is meant to alter them, record them anew and say why in the commit:
`python tests/seeded_runs.py > tests/recorded/seeded_runs.json`.
"""

import json
import random
import tempfile
import warnings
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

import pandas as pd
from support.tiny_models import save_tiny_model
from support.toy import ToyCorpus, write_lines

import cfl


def rerankers(toy):
    for mode in ("deterministic", "stochastic"):
        yield mode, cfl.log(cfl.LogSettings(**toy.train, mode=mode, shard_rows=250, out=mode))
        yield f"{mode} dm", cfl.fit_dm(cfl.FitDmSettings(logs=mode, trees=10, out=f"{mode}.dm"))
    for name, log in (("cdc", "deterministic"), ("dr", "stochastic"), ("ips-r", "stochastic")):
        options = {"dm": f"{log}.dm", "estimator": name, "steps": 10}
        yield name, cfl.learn(cfl.LearnSettings(logs=log, **options, out=name))
    yield "el", cfl.bandit(cfl.BanditSettings(**toy.train, budget=900, held_out=0, out="el"))
    yield "oracle", cfl.train(cfl.TrainSettings(**toy.train, steps=10, out="oracle"))
    models = ["deterministic", "cdc", "dr", "ips-r", "el", "oracle"]
    compared = cfl.compare(cfl.CompareSettings(policies=models, trials=100, **toy.test))
    yield from ((f"{system.policy} BLEU", system.bleu) for system in compared.systems)


def evaluations(toy):
    fresh = toy.write("fresh", 500, seed=3)
    cfl.log(cfl.LogSettings(**fresh, mode="stochastic", seed=1, out="fresh"))
    outputs = write_lines(Path("outputs"), pd.read_parquet("fresh")["y"])
    for name, options in {
        "best": {"policy": "dr", "baseline": "deterministic"},
        "samples": {"policy": "dr", "mode": "stochastic"},
        "outputs": {"target_outputs": outputs},
    }.items():
        yield name, cfl.evaluate(cfl.EvaluateSettings(logs="fresh", dm="stochastic.dm", **options))
    yield "against", cfl.evaluate(cfl.EvaluateSettings(logs="fresh", against="deterministic"))


def networks():
    draw = random.Random(0)
    sources = [" ".join(draw.choices("abc", k=draw.randint(2, 6))) for _ in range(120)]
    files = {
        "source": write_lines(Path("letters"), sources),
        "reference": write_lines(Path("wanted"), ["a a"] * len(sources)),
    }
    decoding = {"max_length": 3, "candidates": 4, "engine": "torch", "device": "cpu"}
    sampling = {"mode": "stochastic", "sampler": "network", "metric": "ggleu"}
    model = save_tiny_model("t5", Path("t5"))
    yield (
        "network",
        cfl.log(cfl.LogSettings(policy=model, **files, **decoding, **sampling, out="n")),
    )
    options = {"learning_rate": 0.02, "steps": 4, "device": "cpu"}
    cfl.learn(cfl.LearnSettings(logs="n", published=True, **options, out="tuned"))
    tuned = cfl.load_policy("tuned", "cpu")
    yield "tuned", cfl.Output("a a", tuned.log_prob([cfl.Input("b c")], [cfl.Output("a a")]).item())


def figures(value, place):
    """Every number and flag in a result, by its place. Wording may change freely."""
    # Of features that split alike, a processor's last bit decides which gets the credit.
    if place.endswith(".importances"):
        return
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from figures(inner, f"{place}.{key}")
    elif isinstance(value, int | float) or place.endswith(".verdict"):
        yield place, value


def results(folder):
    with chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore", cfl.CflWarning)
        toy = ToyCorpus(Path())
        runs = [*rerankers(toy), *evaluations(toy), *networks()]
    return dict(pair for name, result in runs for pair in figures(asdict(result), name))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(results(scratch), indent=0))
