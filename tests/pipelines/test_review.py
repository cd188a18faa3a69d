import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.toy import write_lines

import cfl


@pytest.fixture
def files(run):
    """The two systems differ on every fourth of 2,000 lines."""
    lines = range(2000)
    texts = {
        "source": [f"source {k}" for k in lines],
        "policy": [f"same {k}" if k % 4 else f"new {k}" for k in lines],
        "baseline": [f"same {k}" if k % 4 else f"old {k}" for k in lines],
    }
    return {name: write_lines(Path(name), content) for name, content in texts.items()}


def verdict(run, rate, out="review"):
    sheet = pd.read_csv(f"{out}/sheet.csv")
    sheet.assign(rating=sheet["output"].map(rate)).to_csv("rated.csv", index=False)
    run("import", "rated.csv", "--reward-range", 1, 5, id="id", reward="rating", out=out)
    return json.loads(run("evaluate", out, "--json").stdout)


def test_the_sheet_is_blind_and_holds_only_sources_that_differ(run, files):
    run("review", **files, rows=100, out="review")
    sheet = pd.read_csv("review/sheet.csv")
    assert list(sheet) == ["id", "source", "output", "rating"]
    sides = sheet["output"].str[:3]
    assert sides.value_counts().to_dict() == {"new": 100, "old": 100}
    assert set(sheet["source"].value_counts()) == {2}
    assert 30 < (sides[::2] == "new").sum() < 70


def test_the_gain_is_for_all_the_traffic(run, files):
    run("review", **files, rows=100, out="review")
    result = verdict(run, lambda text: 5 if "new" in text else 3)
    assert (result["verdict"], result["difference"]["value"]) == ("better", pytest.approx(0.5 / 4))


def test_pairing_cancels_the_difficulty_of_the_source(run, files):
    run("review", **files, rows=100, out="review")
    result = verdict(run, lambda text: 1 + int(text[4:]) % 3 + ("old" in text) * 0.3)
    assert result["verdict"] == "worse"


@pytest.mark.parametrize(("signal", "narrower"), [(1, True), (0, False)])
def test_a_reward_model_helps_as_far_as_it_predicts(run, files, signal, narrower):
    draw = np.random.default_rng(0)
    quality = {f"{side} {k}": draw.random(2) for side in ("new", "old") for k in range(2000)}
    widths = []
    for name, model in (("a", None), ("b", lambda _, ys: [quality[y][1 - signal] for y in ys])):
        cfl.review(cfl.ReviewSettings(**files, dm=model, rows=60, out=name))
        result = verdict(run, lambda text: 1 + 4 * quality[text][0], name)
        assert result["verdict"] == "cannot tell"
        widths.append(result["difference"]["high"] - result["difference"]["low"])
    assert widths[1] / widths[0] == pytest.approx(0.5 if narrower else 1, abs=0.15)


def test_skipping_one_sides_bad_outputs_gives_no_verdict(run, files):
    run("review", **files, rows=200, out="review")
    result = verdict(run, lambda text: 3 if "old" in text else 5 if int(text[4:]) % 8 else None)
    assert (result["verdict"], "rates of rating differ" in result["reason"]) == (
        "cannot tell",
        True,
    )


def test_text_stays_text_on_the_sheet(run):
    texts = {"source": ["=1+1"], "policy": ['@x, "y"\x1b'], "baseline": ["3/4"]}
    run("review", **{k: write_lines(Path(k), v) for k, v in texts.items()}, out="review")
    sheet = pd.read_csv("review/sheet.csv")
    assert {*sheet["source"], *sheet["output"]} == {"'=1+1", '\'@x, "y"\\x1b', "'3/4"}


def test_equal_systems_and_another_reviews_sheet_are_refused(run, files):
    run("review", **files | {"policy": "baseline"}, out="same", fails="the same output for all")
    for seed in (0, 1):
        run("review", **files, seed=seed, out=f"review{seed}")
    pd.read_csv("review0/sheet.csv").assign(rating=1).to_csv("rated.csv")
    run("import", "rated.csv", id="id", reward="rating", out="review1", fails="None of the")


def test_a_review_takes_no_further_target(run, files, logs):
    run("review", **files, rows=50, out="review")
    verdict(run, lambda text: 5 if "new" in text else 3)
    run("evaluate", "review", policy=logs["stochastic"], fails="knows its two systems")
    run("report", "review", policy=logs["stochastic"], out="r.html", fails="knows its two systems")
    assert "The mean rating is 4.00" in run("report", "review", out="r.html").stdout


def test_a_learned_model_is_reviewed_against_its_log(run, toy, logs, reward_models):
    log, dm = logs["deterministic"], reward_models["deterministic"]
    advice = run("learn", log, dm=dm, steps=5, out="model").stdout.splitlines()[-1]
    names = {"SOURCES.txt": toy.test["source"], "LISTS": toy.test["nbest"]}
    run(*(names.get(word, word) for word in advice.split()[1:]), dm=dm)
    result = verdict(run, lambda text: 1 + 4 * text.count("good") / len(text.split()))
    assert (result["verdict"], result["next_command"].split()[1]) == ("better", "translate")


def test_an_imported_log_stands_for_what_it_showed(run, files):
    shown = {"x": files["source"], "y": files["baseline"]}
    pd.DataFrame({k: v.read_text().splitlines()[::-1] for k, v in shown.items()}).to_csv("a.csv")
    run("import", "a.csv", x="x", y="y", out="log")
    result = json.loads(run("review", "--json", **files | {"baseline": "log"}, out="review").stdout)
    assert result["differing"] == 500
    other = files | {"baseline": "log", "source": "policy"}
    run("review", **other, out="other", fails="no output for line 1")
