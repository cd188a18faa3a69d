"""Choosing among engines, routing to one, and ranking them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.toy import write_lines

import cfl
from cfl.logging.store import Log

ENGINES = ["good", "fair", "poor"]
ROLES = {"id": "request", "x": "source", "y": "output", "system": "engine", "reward": "stars"}


def table(requests=600, seed=0, chances=(1 / 3,) * 3):
    """One row a candidate, with no ratings yet. Each engine garbles a share of the words."""
    draw, rows = np.random.default_rng(seed), []
    for request in range(requests):
        words, shown = draw.integers(1000, size=6), draw.choice(3, p=chances)
        source, topic = " ".join(f"s{word}" for word in words), ["law", "chat"][request % 2]
        for k, engine in enumerate(ENGINES):
            wrong = draw.random(6) < 0.15 * (k + 1)
            output = " ".join(
                f"t{word}" for word in np.where(wrong, draw.integers(1000, size=6), words)
            )
            rows.append(
                (request, source, output, engine, k == shown, chances[k], topic, 1 - wrong.mean())
            )
    return pd.DataFrame(
        rows, columns=["request", "source", "output", "engine", "shown", "p", "topic", "right"]
    )


@pytest.fixture
def load(run):
    def invoke(frame, stars=np.nan, out="log", routes=False, **options):
        frame = frame.assign(stars=stars)
        frame["stars"] = frame["stars"].where(frame["shown"])
        (frame[frame["shown"]] if routes else frame).to_csv("in.csv", index=False)
        options = {"propensity": "p"} | ({} if routes else {"shown": "shown"}) | options
        return run("import", "in.csv", **ROLES, **{k: v for k, v in options.items() if v}, out=out)

    return invoke


@pytest.fixture
def learn(run):
    return lambda *words: json.loads(run("learn", "log", "--json", *words, out="model").stdout)


@pytest.fixture
def chosen(run, load):
    """The model's choices for new requests, as their rows."""

    def invoke(new, **options):
        load(new, out="test-log", **options)
        first = new.drop_duplicates("request")
        source = write_lines(Path("test.en"), first["source"])
        lines = run(
            "translate", policy="model", source=source, nbest="test-log"
        ).stdout.splitlines()
        return first[["request"]].assign(output=lines).merge(new).drop_duplicates("request")

    return invoke


SMALL = pd.DataFrame(
    {
        "request": [1, 2, 1, 2, 1, 2],
        "source": list("ababab"),
        "output": ["same", "x", "same ", "y", "other", "z"],
        "engine": np.repeat(ENGINES, 2),
        "shown": [False, False, True, False, False, True],
        "p": [0.5, 0, 0.25, 0.5, 0.25, 0.5],
        "qe": [1, 2, 3, 4, None, 6],
    }
)


def test_rows_with_one_id_are_one_request_and_identical_texts_add_up(load):
    load(SMALL, [0, 0, 1, 0, 0, np.nan], candidate_feature="qe")
    log = pd.read_parquet("log")
    assert log[["id", "y", "cfl_system"]].to_numpy().tolist() == [
        ["1", "same ", "fair"],
        ["2", "z", "poor"],
    ]
    assert log["propensity"].tolist() == pytest.approx([0.75, 0.5])
    assert log["reward"].isna().tolist() == [False, True]
    found = [
        (c["system"], c["probability"], c["features"][0]["value"]) for c in log["candidates"][1]
    ]
    assert found == [("good", 0, 2), ("fair", 0.5, 4), ("poor", 0.5, 6)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shown": [False] * 5 + [True]}, "(id '1'): this request has no shown rows"),
        ({"shown": [True, False] * 2 + [False, True]}, "(id '1'): this request has 2 shown rows"),
        ({"p": 0.6}, "probabilities that add up to 1.8"),
        ({"source": list("abcbab")}, "several different sources"),
    ],
)
def test_a_faulty_request_is_refused_by_its_id(load, change, cause):
    load(SMALL.assign(**change), fails=cause)
    assert not Path("log").exists()


def test_the_choice_beats_the_best_engine_and_says_what_it_prefers(run, load, learn, chosen):
    load(frame := table(), frame["right"])
    found, new = learn(), table(300, seed=1)
    assert (found["improved"], found["verdict"]) == (True, "better")
    assert "order: good, fair, poor." in found["preferences"][0]
    assert (
        json.loads(Path("model/policy.json").read_text())["result"]["preferences"]
        == found["preferences"]
    )
    picked = chosen(new)
    assert picked["right"].mean() > new.query("engine == 'good'")["right"].mean() + 0.01
    files = [
        f"--system={name}={write_lines(Path(name), rows['output'])}"
        for name, rows in new.groupby("engine")
    ]
    assert (
        run("translate", *files, policy="model", source="test.en").stdout.splitlines()
        == picked["output"].tolist()
    )


def test_noise_claims_nothing_and_leaves_the_choice_near_agreement(load, learn, chosen):
    load(frame := table(200), np.random.default_rng(0).random(len(frame)))
    found, new = learn(), table(300, seed=1)
    assert (found["improved"], found["verdict"]) == (False, "cannot tell")
    assert chosen(new)["right"].mean() > new["right"].mean() + 0.04


def test_noise_keeps_the_engine_in_production(load, learn, chosen):
    load(frame := table(chances=(0.1, 0.1, 0.8)), np.random.default_rng(0).random(len(frame)))
    found = learn()
    assert (found["improved"], found["baseline"]) == (False, "poor alone")
    new = table(100, seed=1)
    assert chosen(new)["output"].tolist() == new.query("engine == 'poor'")["output"].tolist()


def test_ratings_overrule_agreement(load, learn, chosen):
    load(frame := table(), 1 - frame["right"])
    assert "It prefers outputs that differ from the other engines'." in learn()["preferences"]
    new = table(300, seed=1)
    assert chosen(new)["right"].mean() < new.query("engine == 'poor'")["right"].mean()


def test_an_outside_score_counts_in_its_own_direction(load, learn, chosen):
    old, new = (
        table(300, seed).assign(errors=np.random.default_rng(seed).random(900)) for seed in (0, 1)
    )
    load(old, 1 - old["errors"], candidate_feature="errors")
    assert "It prefers outputs with a lower errors." in learn()["preferences"]
    assert chosen(new, candidate_feature="errors")["errors"].mean() < 0.3


def test_a_liked_word_is_learned(load, learn, chosen):
    old, new = (table(400, seed) for seed in (0, 1))
    for frame in (old, new):
        frame["polite"] = np.random.default_rng(len(frame["output"][0])).random(1200) < 0.4
        frame["output"] += np.where(frame["polite"], " bitte", " sofor")
    load(old, 1.0 * old["polite"])
    learn()
    assert chosen(new)["polite"].mean() > 0.7


def suits(frame):
    return 1.0 * (frame["engine"] == frame["topic"].map({"law": "poor", "chat": "fair"}))


@pytest.mark.parametrize("sign", ["column", "source"])
def test_a_router_picks_the_engine_before_any_is_called(run, load, learn, sign):
    old, new = table(900), table(400, seed=1)
    for frame in (old, new) if sign == "source" else ():
        frame["source"] += frame["topic"].map({"law": " tort", "chat": " lolz"})
    kept = "topic" if sign == "column" else None
    load(old, suits(old), routes=True, keep=kept)
    load(new, suits(new), routes=True, keep=kept, out="new")
    found = learn()
    assert (found["estimator"], found["verdict"]) == ("router", "better")
    assert ("Where topic is law, it leans toward poor." in found["preferences"]) == bool(kept)
    assert run("translate", policy="model", nbest="new").stdout.split() == ["poor", "fair"] * 200
    judged = json.loads(run("evaluate", "new", "--json", policy="model").stdout)
    assert (judged["verdict"], judged["estimates"]["ips-r"]["value"]) == ("better", 1)
    server = cfl.Server(cfl.ServeSettings(policy="model", explore=0))
    assert server.respond(new["source"][0], context={"topic": "law"}).system == "poor"


def test_rare_grave_errors_count_in_full_where_sources_recur(run, load, learn):
    frame = table(400).query("engine != 'poor'").drop(columns=["request", "shown", "p"])
    draw = np.random.default_rng(0)
    is_usually_better = frame["engine"] == "fair"
    fails = is_usually_better & (np.arange(len(frame)) // 2 % 20 == 0)
    ease = draw.normal(0, 0.05, 400).repeat(2)
    frame["right"] = np.where(fails, 0, 0.8 + ease + 0.015 * is_usually_better).clip(max=1)
    shown = 2 * draw.integers(400, size=12_000) + draw.integers(2, size=12_000)
    frame = frame.iloc[shown].assign(request=range(12_000), shown=True, p=0.5).reset_index()
    load(frame, frame["right"], routes=True)
    learn()
    routed = run("translate", policy="model", nbest="log").stdout.split()
    assert frame["right"][frame["engine"] == routed].mean() > 0.79


def test_a_column_that_tells_what_was_shown_is_not_chosen_by(run, load):
    frame = table(300)
    load(frame.assign(paid=frame["engine"]), frame["right"], keep="paid")
    assert "paid follows the engine or the rating" in run("learn", "log", out="model").stderr


def test_files_of_engines_are_logged_and_learned_from_by_steps_too(run, learn, chosen):
    frame = table(300)
    files = [
        f"--system={name}={write_lines(Path(name), rows['output'])}"
        for name, rows in frame.groupby("engine")
    ]
    source = write_lines(Path("x"), frame["source"][::3])
    reference = write_lines(Path("r"), frame["source"][::3].str.replace("s", "t"))
    run("log", *files, source=source, reference=reference, mode="stochastic", out="log")
    assert [c["probability"] for c in pd.read_parquet("log")["candidates"][0]] == pytest.approx(
        [1 / 3] * 3
    )
    asked = learn("--steps", 5)
    assert asked["estimator"] == "dr"
    assert (asked["fit"], asked["fit_chosen_by"]) == ("gradient steps", "--steps")
    new = table(200, seed=1)
    assert chosen(new)["right"].mean() > new["right"].mean() + 0.08
    run("log", *files, "--system=good=x", source=source, out="other", fails="a name of its own")


@pytest.mark.parametrize("routes", [False, True])
def test_engines_are_ranked_by_their_true_values(run, load, routes):
    load(frame := table(1200, chances=(0.2, 0.3, 0.5)), frame["right"], routes=routes)
    found = json.loads(run("evaluate", "log", "--systems", "--json").stdout)
    assert [(s["system"], s["verdict"]) for s in found["systems"]] == list(
        zip(ENGINES, ["better", "worse", "worse"], strict=True)
    )
    for standing, truth in zip(found["systems"], (0.85, 0.7, 0.55), strict=True):
        assert truth - 0.06 < standing["value"]["low"] < truth < standing["value"]["high"]
    assert run("evaluate", "log", "--systems").stdout.startswith("good is the best engine")


def test_a_ranking_allows_for_all_its_claims_and_needs_propensities(run, load):
    frame = table(600)
    # Alone, this lead of 0.11 over the second would be significant.
    lead = frame["engine"].map({"good": 0.61, "fair": 0.5, "poor": 0.5})
    turn = frame.groupby(["engine", "shown"])["request"].rank(pct=True)
    load(frame, 1.0 * (turn <= lead), routes=True)
    load(frame, frame["right"], routes=True, propensity=None, out="unknown")
    found, unknown = (
        json.loads(run("evaluate", log, "--systems", "--json").stdout) for log in ("log", "unknown")
    )
    assert [s["verdict"] for s in found["systems"]] == ["cannot tell"] * 3
    assert (unknown["verdict"], "no propensities" in unknown["reason"]) == ("cannot tell", True)


@pytest.mark.parametrize("repeats", [False, True])
def test_fit_dm_reports_its_accuracy_within_a_source(run, load, repeats):
    frame, draw = table(300), np.random.default_rng(0)
    # Most of a rating is the source's own luck, which no model can know.
    liked, luck = draw.random(900) < 0.5, draw.random(300).repeat(3)
    frame["output"] += np.where(liked, " bitte", " sofor")
    frame = frame.assign(request=range(900), shown=True) if repeats else frame
    load(frame, 0.3 * liked + 0.7 * luck, routes=repeats)
    found = json.loads(run("fit-dm", "log", "--json", trees=10, out="dm").stdout)
    within = found["within_source"]
    assert (found["out_of_fold"]["correlation"] < 0.7, within["is_lower_bound"]) == (
        True,
        not repeats,
    )
    assert within["correlation"] > (0.9 if repeats else 0.2)


@pytest.mark.parametrize("routes", [False, True])
@pytest.mark.parametrize(("requests", "stars"), [(3, None), (12, None), (60, 1.0)])
def test_a_tiny_or_constant_log_gives_a_model_and_no_claim(
    run, load, learn, routes, requests, stars
):
    frame = table(requests)
    load(frame.drop(frame[~frame["shown"]].index[::3]), stars or frame["right"], routes=routes)
    found = learn()
    assert (found["improved"], found["verdict"]) == (False, "cannot tell")
    assert len(run("translate", policy="model", nbest="log").stdout.splitlines()) == requests
    assert "is the best" not in run("evaluate", "log", "--systems").stdout


def test_an_engine_that_is_spelled_two_ways_is_one_engine(load):
    spelled = SMALL.assign(engine=["good", "Good", *SMALL["engine"][2:]])
    load(spelled)
    assert sorted(Log("log").manifest.systems) == sorted(set(SMALL["engine"][2:]) | {"good"})


def test_preferences_teach_a_choice_among_engines(run, load, learn, chosen):
    frame = table(300)
    load(frame, np.random.default_rng(0).random(len(frame)))
    outputs = frame.pivot(index="request", columns="engine", values="output")
    outputs.to_csv("pairs.csv")
    run("import", "pairs.csv", id="request", chosen="poor", rejected="good", out="log")
    assert [counts["used"] for counts in learn()["feedback"]] == [300, 300]
    assert (chosen(table(100, seed=1))["engine"] == "poor").mean() > 0.6
