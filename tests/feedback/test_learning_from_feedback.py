"""Learning from corrections, marks and preferences."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.tiny_models import tiny_policy

import cfl
from cfl.evaluation.output_dependence import marked_words
from cfl.feedback.base import ImplausibleFeedback
from cfl.feedback.correction_screen import FOREIGN, SPAM, UNRELATED, CorrectionScreen
from cfl.feedback.marks import Marks
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.feedback_losses.networks import token_example
from cfl.learners.offline.objective import Objective
from cfl.records import Marked, Span

SHARES = {"corrections": "corrected", "marked outputs": "marked", "preferences": "compared"}
DECODING = {"max_length": 3, "candidates": 4, "engine": "torch"}


@pytest.fixture
def learn(run):
    return lambda *words, **options: json.loads(
        run("learn", "log", "--json", *words, **{"out": "model"} | options).stdout
    )


@pytest.fixture
def without_ratings_objective(monkeypatch):
    monkeypatch.setattr(Objective, "backward", lambda *_: {})


def gain(toy):
    policies = ["log", "model"]
    return (
        cfl.compare(cfl.CompareSettings(policies=policies, trials=1, **toy.test))
        .systems[1]
        .bleu.gain
    )


def used(result):
    return {counts["kind"]: counts["used"] for counts in result["feedback"]}


def join(run, frame, *words):
    frame.to_json("late.jsonl", orient="records", lines=True)
    run("import", "late.jsonl", *words, **{name: name for name in frame}, out="log")


def test_simulated_users_give_their_shares_and_make_their_mistakes(run, toy):
    shares = {"rated": 0.5, "corrected": 0.5, "marked": 1, "compared": 0.2}
    mistakes = {"junk": 0.2, "missed_errors": 0.5, "false_marks": 0.1}
    run("log", **toy.train, **shares, **mistakes, out="log")
    frame = pd.read_parquet("log").assign(truth=toy.train["reference"].read_text().splitlines())
    present = frame[["reward", "cfl_correction", "cfl_spans", "cfl_preferences"]].notna().mean()
    assert present.tolist() == pytest.approx(list(shares.values()), abs=0.06)
    corrected = frame.dropna(subset="cfl_correction")
    assert (corrected["cfl_correction"] != corrected["truth"]).mean() == pytest.approx(
        0.2, abs=0.06
    )
    marked = Counter(
        y[one["start"]]
        for y, spans in zip(frame["y"], frame["cfl_spans"], strict=True)
        for one in spans
    )
    words = Counter(word[0] for y in frame["y"] for word in y.split())
    assert [marked[k] / words[k] for k in "bg"] == pytest.approx([0.5, 0.1], abs=0.04)
    pairs = [some[0] for some in frame["cfl_preferences"].dropna()]
    assert np.mean([p["chosen"].count("good") >= p["rejected"].count("good") for p in pairs]) > 0.9


@pytest.mark.usefixtures("without_ratings_objective")
@pytest.mark.parametrize("kind", SHARES)
def test_a_reranker_learns_from_each_kind_alone(run, toy, kind):
    run("log", **toy.train, rated=0, **{SHARES[kind]: 1}, out="log")
    result = cfl.learn(
        cfl.LearnSettings(
            logs="log", dm=lambda _, ys: [0.5 + 1e-4 * y.count("good") for y in ys], out="model"
        )
    )
    assert (result.improved, result.stand_in, result.verdict) == (True, kind, "cannot tell")
    assert [(counts.kind, counts.used) for counts in result.feedback] == [
        (kind, pytest.approx(600, abs=6))
    ]
    assert gain(toy) > 20


@pytest.mark.parametrize("kind", SHARES)
def test_the_reward_model_learns_from_each_kind_what_the_ratings_lack(run, toy, kind):
    run("log", **toy.train, **{SHARES[kind]: 1}, rated=0, out="log")
    ids = pd.read_parquet("log")[["id"]]
    join(run, ids.assign(reward=np.random.default_rng(0).random(len(ids)))[:100])
    result = json.loads(run("fit-dm", "log", "--json", trees=10, out="dm").stdout)
    assert used(result) == pytest.approx({"ratings": 100, kind: 600}, abs=6)
    assert result["agreements"][0]["accuracy"] > 0.7


def noise(frame, kind):
    draw = random.Random(0)
    if kind == "corrections":
        return {"correction": frame["y"]}
    if kind == "preferences":
        pairs = [draw.sample([c["text"] for c in some], 2) for some in frame["candidates"]]
        return dict(zip(("chosen", "rejected"), zip(*pairs, strict=True), strict=True))
    starts = [draw.randrange(len(y) - 6) for y in frame["y"]]
    return {"spans": [[{"start": start, "end": start + 6}] for start in starts]}


@pytest.mark.parametrize("kind", SHARES)
def test_feedback_with_no_signal_changes_nothing(run, learn, toy, kind, monkeypatch):
    # The ratings that it implies may pass by themselves, as a share of the words does by length.
    monkeypatch.setattr(Dataset, "dependence", lambda _: 0.0)
    run("log", **toy.train, rated=0, out="log")
    frame = pd.read_parquet("log")
    join(run, frame[["id"]].assign(**noise(frame, kind)))
    result = learn()
    assert (result["improved"], result["step"], used(result)) == (False, 0, {kind: 0})


@pytest.mark.parametrize("width", [1, 4, 9, 17])
def test_a_words_exposure_is_the_share_of_placements_that_touch_it(width):
    text, places = "a red bicycle, no", [(0, 1), (2, 5), (6, 13), (13, 14), (15, 17)]
    starts = range(len(text) - width + 1)
    once = np.array([np.mean([s < b and s + width > a for s in starts]) for a, b in places])
    twice = Marked(text, [Span(0, width, 1.0)] * 2, True)
    assert marked_words._exposure(places, twice) == pytest.approx(1 - (1 - once) ** 2)


def test_corrections_teach_where_the_ratings_are_noise_and_are_measured(run, learn, toy):
    run("log", **toy.train, rated=0, corrected=0.5, out="log")
    frame = pd.read_parquet("log")
    join(run, frame[["id"]].assign(reward=np.random.default_rng(0).random(len(frame))))
    result = learn()
    corrected = frame.dropna(subset="cfl_correction")
    assert used(result) == pytest.approx({"ratings": 0, "corrections": len(corrected)}, rel=0.01)
    assert gain(toy) > 20
    held_out, edits = corrected[corrected["bucket"] % 5 == 0], result["edits"]
    wrong = held_out["y"].str.count("bad") / held_out["y"].str.count(r"\w+")
    assert (edits["rows"], edits["before"]) == pytest.approx(
        (len(held_out), wrong.mean()), rel=0.03
    )
    assert edits["change"]["high"] < 0
    assert "favour the output" in " ".join(run("learn", "log", out="model").stdout.split())
    run("log", **toy.test, corrected=1, out="new")
    fresh = json.loads(run("evaluate", "new", "--json", policy="model").stdout)["edits"]
    assert (fresh["rows"], fresh["change"]["high"] < 0) == (pytest.approx(150, abs=2), True)
    assert json.loads(run("evaluate", "log", "--json", policy="model").stdout)["edits"] is None


def test_marks_can_carry_a_verdict_and_preferences_cannot(run, learn, toy):
    run("log", **toy.train, mode="stochastic", rated=0, marked=1, out="log")
    result = learn()
    assert result["verdict"] == "better"
    assert result["scale"]["name"] == "marked words per 100 source words"
    run("log", **toy.test, mode="stochastic", rated=0, compared=1, out="pairs")
    run("evaluate", "pairs", policy="model", fails="cannot judge")


def test_a_log_of_corrections_goes_with_one_of_ratings(run, toy, logs):
    run("log", **toy.test, rated=0, corrected=1, out="log")
    result = json.loads(run("learn", logs["deterministic"], "log", "--json", out="model").stdout)
    assert used(result) == pytest.approx({"ratings": 600, "corrections": 150}, abs=2)
    join(run, pd.read_parquet("log")[["id"]].assign(reward=1))
    assert json.loads(run("evaluate", "log", "--json", policy="model").stdout)["trained_on"] == 150


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("t5", "corrections"),
        ("llama", "corrections"),
        ("gru", "corrections"),
        ("t5", "marked outputs"),
        ("gru", "marked outputs"),
        ("t5", "preferences"),
        ("llama", "preferences"),
    ],
)
@pytest.mark.usefixtures("without_ratings_objective")
def test_a_network_learns_from_each_kind(run, tiny_models, letters, model, kind):
    draw = random.Random(0)
    frame = pd.DataFrame({"x": letters["source"].read_text().splitlines()})
    frame["y"] = [draw.choice(["a b", "b a", "a a"]) for _ in frame["x"]]
    feedback = {
        "corrections": {"correction": "a a"},
        "marked outputs": {
            "spans": [
                [{"start": y.find("b"), "end": y.find("b") + 1}] * ("b" in y) for y in frame["y"]
            ]
        },
        "preferences": {"chosen": "a a", "rejected": frame["y"]},
    }
    join(run, frame.assign(**feedback[kind]))
    family = "gru" if model == "gru" else "neural"
    settings = cfl.LearnSettings(
        logs="log",
        policy=tiny_models[model],
        dm=lambda _, ys: [0.5 - 1e-4 * y.count("b") for y in ys],
        family=family,
        learning_rate=0.02,
        steps=20,
        lora_rank=0,
        memory=False,
        **DECODING,
        out="model",
    )
    assert cfl.learn(settings).improved

    def odds(name):
        outputs = [cfl.Output("a a"), cfl.Output("a b")]
        right, wrong = cfl.load_policy(name, "cpu").log_prob([cfl.Input("b c a")] * 2, outputs)
        return right - wrong

    assert odds("model") > odds(tiny_models[model]) + 1


def test_only_the_first_token_of_an_error_is_pushed_down(tiny_models):
    network = tiny_policy(tiny_models["t5"], max_length=9).network

    def weights(marked):
        (target,) = network.encode_targets([marked.text])
        example = token_example(network, marked, [2], target, weight=1.0)
        return (example.right - example.wrong.sign()).tolist()

    # After the text itself comes its start with the error left out.
    assert weights(Marked("a  b c a", [Span(3, 6)])) == [1, -1, 0, 1, 0, 0, -1]
    assert weights(Marked("a b", is_whole=True)) == [1, 1, 1]
    assert weights(Marked("a b", [Span(3, 3)])) == [1, 1, -1]
    assert weights(Marked("a b", [Span(0, 1)], rest_is_right=False)) == [-1, 0, 0, -1]


def test_marks_imply_a_rating_by_their_words_or_their_severity():
    def rating(*spans):
        value = [dict(zip(("start", "end", "severity"), span, strict=True)) for span in spans]
        (marks := Marks()).calibrate([], [(texts := ("a b c d e", "one two three four"), value)])
        return marks.feedback_items(texts, value)[0].rating

    assert rating() == 1
    assert rating((4, 9, None)) == pytest.approx(1 - 2 / 5)
    assert rating((0, 3, 5.0), (None, None, 1.0), (4, 7, 0.0)) == pytest.approx(1 - 6 / 25)


USUAL = [
    (f"{verb} the {noun} {where}", f"{verbe} {nom} {lieu}")
    for verb, verbe in [("Open", "Ouvrir"), ("Close", "Fermer"), ("Delete", "Supprimer")]
    for noun, nom in [("file", "le fichier"), ("window", "la fenêtre"), ("cell", "la cellule")]
    for where, lieu in [("above", "au-dessus"), ("on the left", "à gauche"), ("now", "maintenant")]
]


@pytest.mark.parametrize(
    ("correction", "cause"),
    [
        ("Ouvrez ce fichier au-dessus", None),
        ("Ouvrir le document du dessus", None),
        ("Ouvrir le fichier au-dessus http://pills.example", SPAM),
        ("la la la la fenêtre", SPAM),
        ("Open the file above", FOREIGN),
        ("Die obere Datei öffnen", FOREIGN),
        ("Supprimer la cellule à gauche", UNRELATED),
        ("Ouvrir le fichier au-dessus, and by the way this site is very slow today", UNRELATED),
    ],
)
def test_an_implausible_correction_is_left_out_with_its_cause(correction, cause):
    screen = CorrectionScreen(USUAL, [(texts, "la la la la fenêtre") for texts in USUAL[:3]])
    try:
        screen.check(*USUAL[0], correction)
        found = None
    except ImplausibleFeedback as error:
        found = str(error)
    assert found == cause


def test_no_rater_decides_alone_and_one_who_mostly_spams_is_ignored(run):
    rows = [(x, y, y + ".", f"user {k}") for k, (x, y) in enumerate(USUAL * 4)]
    rows += [(x, y, y + " !", "busy") for x, y in USUAL * 20]
    rows += [
        (x, y, y + " www.pills.example" * (k > 5), "spammer") for k, (x, y) in enumerate(USUAL)
    ]
    join(run, pd.DataFrame(rows, columns=["x", "y", "correction", "rater"]))
    (screened,) = (logs := RatedLogs("log")).screened_feedback
    (block,) = screened.batches(logs.newest)
    counts = screened.counts
    assert (counts.used, sum(counts.left_out.values()), counts.limited_raters) == (108 + 540, 27, 1)
    assert block.weights[108:].sum() / block.weights.sum() == pytest.approx(0.25)


@pytest.mark.parametrize(("beside", "rate"), [(None, 2e-3), ("correction", 1e-3), ("reward", 1e-3)])
def test_an_adapters_steps_are_doubled_where_marks_alone_teach(
    run, tiny_models, letters, beside, rate
):
    frame = pd.DataFrame({"x": letters["source"].read_text().splitlines()})
    frame["y"] = [["a b", "b a", "a a"][row % 3] for row in frame.index]
    frame["spans"] = [
        [{"start": y.find("b"), "end": y.find("b") + 1}] if "b" in y else [] for y in frame["y"]
    ]
    if beside == "correction":
        frame["correction"] = ["a a" if row % 2 else None for row in frame.index]
    if beside == "reward":
        frame["reward"] = 1.0 * (frame["y"] == "a a")
    join(run, frame)

    def dm(_, texts):
        # Only the real ratings are to show a signal, and not those that the marks imply.
        return [1.0 * (text == "a a") if beside == "reward" else 0.5 for text in texts]

    def losses(out, **rate):
        options = {"policy": tiny_models["t5"], "family": "neural", "steps": 2, "refit": False}
        cfl.learn(cfl.LearnSettings(logs="log", dm=dm, **options, **DECODING, **rate, out=out))
        rows = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        return [row["feedback_loss"] for row in rows if row["step"]]

    assert losses("default") == losses("given", learning_rate=rate)
