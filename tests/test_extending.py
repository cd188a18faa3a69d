"""The recipes of ARCHITECTURE.md. A toy stage, backend, reward model and import format."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.chat_server import ChatServer
from support.toy import write_lines

import cfl
from cfl.logging.readers.protocol import Cells
from cfl.logging.readers.registry import READERS
from cfl.policies.decoder import BaseDecoder
from cfl.policies.registry import BACKENDS, STAGES
from cfl.policies.stages import Stage
from cfl.rewards.base import Accuracy, Fit, RewardModel
from cfl.rewards.registry import REWARD_MODELS
from cfl.storage.folder import Folder


class Phrasebook(Stage):
    """A prompter, a proposer and a guard in one."""

    def __init__(self, phrases):
        self.phrases = phrases

    def prompt(self, inputs, prompts):
        turns = [turn for x, y in self.phrases.items() for turn in [("user", x), ("assistant", y)]]
        return [replace(p, earlier_turns=(*p.earlier_turns, *turns)) for p in prompts]

    def propose(self, inputs, outputs):
        return [self.phrases.get(x.text, y) for x, y in zip(inputs, outputs, strict=True)]

    def passes(self, lists):
        return np.array(["darn" not in text for text in lists.texts])

    def describe(self):
        return {"family": "phrasebook"}

    def content(self):
        return self.phrases

    def write_weights(self, folder):
        folder.write("phrases.json", json.dumps(self.phrases).encode())
        return {}

    @staticmethod
    def read(folder, header, device):
        return Phrasebook(json.loads(folder.read("phrases.json")))


@pytest.fixture
def with_phrasebook(run, monkeypatch):
    """Add the stage to the policy that wrote a log, and save that as `staged`."""
    monkeypatch.setitem(STAGES, "phrasebook", f"{__name__}:Phrasebook")

    def save(log):
        policy = cfl.load_policy(log)
        before = policy.fingerprint()
        policy.put_stage(Phrasebook({"hello": "salut"}))
        policy.save(Folder("staged"))
        assert cfl.load_policy("staged").fingerprint() == policy.fingerprint() != before

    return save


def test_a_stage_is_saved_and_runs_in_translate_log_serve_and_evaluate(run, with_phrasebook):
    lists = {"hello": ["darn it"], "bye": ["darn bye", "adieu"], "oops": ["darn", "darn again"]}
    sources = list(lists) * 20
    nbest = [f"{n} ||| {y} ||| f= 0 ||| 0" for n, x in enumerate(sources) for y in lists[x]]
    files = {
        "source": write_lines(Path("source"), sources),
        "nbest": write_lines(Path("nbest"), nbest),
    }
    wanted = ["salut", "adieu", "darn"] * 20
    reference = write_lines(Path("wanted"), wanted)
    run("log", **files, reference=reference, out="plain")
    with_phrasebook("plain")

    assert run("translate", policy="staged", **files).stdout.splitlines() == wanted

    run("log", policy="staged", **files, reference=reference, mode="stochastic", out="log")
    rows = pd.read_parquet("log")
    assert dict(zip(rows.x, rows.propensity, strict=True)) == {"hello": 1, "bye": 1, "oops": 0.5}
    assert set(rows.y) == {"salut", "adieu", "darn", "darn again"}

    server = cfl.Server(cfl.ServeSettings(policy="staged", explore=1))
    response = server.respond("hello", [cfl.Candidate("darn it")])
    assert (response.y, response.propensity) == ("salut", 1)

    judged = cfl.evaluate(cfl.EvaluateSettings(logs="log", policy="staged", mode="stochastic"))
    assert judged.mean_weight == pytest.approx(1)

    run("learn", "log", steps=5, out="model")
    assert run("translate", policy="model", **files).stdout.splitlines()[:2] == wanted[:2]


def test_a_prompter_adds_to_what_a_chat_server_is_asked(run, with_phrasebook):
    source = write_lines(Path("source"), ["good night"])
    with ChatServer() as server:
        run(
            "log",
            policy=server.address,
            model="m",
            system_prompt="Be kind.",
            source=source,
            out="log",
        )
        with_phrasebook("log")
        run("translate", policy="staged", source=source)
        server.shutdown()
        asked = [message["content"] for message in server.requests[-1]["messages"]]
    assert asked == ["Be kind.", "hello", "salut", "good night"]


class Shouter(BaseDecoder):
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
        fits = [
            Fit(m, Accuracy.measure(m(rows.inputs, rows.texts), rows.rewards), {}) for m in models
        ]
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
