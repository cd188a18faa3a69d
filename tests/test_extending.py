"""The recipes of ARCHITECTURE.md. A toy backend, reward model and import format."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.toy import write_lines

import cfl
from cfl.logging.readers.protocol import Cells
from cfl.logging.readers.registry import READERS
from cfl.policies.base import Policy
from cfl.policies.registry import BACKENDS
from cfl.rewards.base import Accuracy, Fit, RewardModel
from cfl.rewards.registry import REWARD_MODELS


class Shouter(Policy):
    family = "shouter"

    def __init__(self, ending):
        self.ending = ending

    def candidates(self, inputs):
        return [
            [cfl.Candidate(item.text, 0), cfl.Candidate(item.text + self.ending, -1)]
            for item in inputs
        ]

    def describe(self):
        return {"family": self.family, "ending": self.ending}


class ShouterBackend:
    @staticmethod
    def from_name(name, device):
        return Shouter(name.removeprefix("shout:")) if str(name).startswith("shout:") else None

    @staticmethod
    def read(folder, header, device):
        return Shouter(header["ending"])


def test_a_backend_is_logged_learned_from_judged_and_served(run, toy, monkeypatch):
    monkeypatch.setitem(BACKENDS, "shouter", f"{__name__}:ShouterBackend")
    source = toy.train["source"]
    wanted = [f"{line} !" for line in source.read_text().splitlines()]
    files = {"source": source, "reference": write_lines(Path("wanted"), wanted)}
    run("log", policy="shout: !", **files, mode="stochastic", out="log")
    run("learn", "log", steps=10, out="model")
    assert run("translate", policy="model", source=source).stdout.splitlines() == wanted
    assert cfl.Server(cfl.ServeSettings(policy="model", explore=0)).respond("s1 s2").y == "s1 s2 !"
    judged = json.loads(run("evaluate", "log", "--json", policy="shout: !").stdout)
    assert (judged["verdict"], judged["difference"]["value"]) == ("cannot tell", 0)
    run("learn", "log", family="neural", out="other", fails="needs a network")


class WordCounter(RewardModel):
    def __init__(self, word):
        self.word = word

    def __call__(self, inputs, outputs):
        return np.array([text.count(self.word) / len(text.split()) for text in outputs])

    def write_weights(self, folder):
        return {"word": self.word}

    @staticmethod
    def fit(ratings, options):
        rows, models = next(ratings.sample(1.0, options.seed)), map(WordCounter, ("bad", "good"))
        fits = [Fit(m, Accuracy.of(m(rows.inputs, rows.texts), rows.rewards), {}) for m in models]
        return max(fits, key=lambda fit: fit.out_of_fold.correlation)

    @staticmethod
    def read(folder, header):
        return WordCounter(header["word"])


def gain(toy, log, model):
    settings = cfl.CompareSettings(policies=[log, model], trials=1, **toy.test)
    return cfl.compare(settings).systems[1].bleu.gain


def test_a_reward_model_is_fitted_stored_and_learned_from(run, toy, logs, monkeypatch):
    monkeypatch.setitem(REWARD_MODELS, "counter", f"{__name__}:WordCounter")
    run("fit-dm", logs["deterministic"], out="dm")
    assert cfl.load_reward_model("dm").word == "good"
    run("learn", logs["deterministic"], dm="dm", steps=10, out="model")
    assert gain(toy, logs["deterministic"], "model") > 20
    monkeypatch.delitem(REWARD_MODELS, "counter")
    run("learn", logs["deterministic"], dm="dm", out="other", fails="unknown kind 'counter'")


def test_any_function_serves_as_the_reward_model(toy, logs, tmp_path):
    def good_words(inputs, outputs):
        return [text.count("good") / len(text.split()) for text in outputs]

    log = logs["stochastic"]
    cfl.learn(cfl.LearnSettings(logs=log, dm=good_words, steps=10, out=tmp_path))
    assert gain(toy, log, tmp_path) > 20
    judged = cfl.evaluate(
        cfl.EvaluateSettings(logs=log, policy=log, dm=lambda _, y: [0.25] * len(y))
    )
    assert judged.estimates["dm"].value == pytest.approx(0.25)
    with pytest.raises(cfl.CflError, match="must lie in"):
        cfl.evaluate(cfl.EvaluateSettings(logs=log, policy=log, dm=lambda _, y: [5] * len(y)))


class KeyValueLines:
    SUFFIXES = ("kv",)

    @staticmethod
    def read(path, names, dialect):
        lines = Path(path).read_text(dialect.encoding).splitlines()
        records = (dict(pair.split("=") for pair in line.split()) for line in lines)
        return Cells(
            (n, [record.get(name) for name in names]) for n, record in enumerate(records, 1)
        )


def test_an_import_format_gets_every_check_and_conversion(run, monkeypatch):
    monkeypatch.setitem(READERS, "kv", f"{__name__}:KeyValueLines")
    roles = {"x": "from", "y": "to", "reward": "thumb"}
    write_lines(Path("a.kv"), ["from=a to=b thumb=up", "to=d from=c thumb=down"])
    run("import", "a.kv", **roles, out="log")
    assert pd.read_parquet("log")[["x", "reward"]].to_numpy().tolist() == [["a", 1], ["c", 0]]
    write_lines(Path("b.txt"), ["from=a to=b thumb=7"])
    run("import", "b.txt", **roles, format="kv", out="log", fails="b.txt, line 1: the reward 7")


def test_nothing_outside_policies_tests_a_policys_class():
    package = Path(cfl.__file__).parent
    outside = [file for file in package.rglob("*.py") if "policies" not in file.parts]
    tests_class = re.compile(r"isinstance\([^)]*(Policy|Trainable|OutsideDecoder)\b|type\(policy")
    assert len(outside) > 50
    assert [file.name for file in outside if tests_class.search(file.read_text())] == []
