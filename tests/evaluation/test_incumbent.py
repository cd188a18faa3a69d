"""A model is judged against what the user would go on running."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.worlds import ENGINES, evaluated, imported, learned, texts, thumbs, with_lists

import cfl
from cfl.evaluation.verdicts.judge import Judge
from cfl.storage.folds import BUCKETS

pytestmark = pytest.mark.usefixtures("run")


@pytest.fixture
def draw():
    return np.random.default_rng(0)


def engines_log(draw, liked, chances, rows=1200):
    return with_lists(draw, np.resize(liked, (rows, 3)), np.resize(chances, (rows, 3)))


def serve(server, draw, count, liked, names=ENGINES):
    """`liked` takes the shown output's place in its list, and its engine."""
    for source in texts(draw, count):
        order = draw.permutation(names).tolist()
        listed = [
            cfl.Candidate(y, system=name) for y, name in zip(texts(draw, 3), order, strict=True)
        ]
        shown = server.respond(source, listed)
        place = [one.text for one in listed].index(shown.y)
        server.feedback(shown.id, float(draw.random() < liked(place, shown.system)))
    server.flush()


@pytest.mark.parametrize("names", [ENGINES, [None] * 3])
def test_a_good_first_candidate_is_not_replaced(draw, names):
    with cfl.Server(cfl.ServeSettings(explore=0.6, seed=0, out="live")) as server:
        serve(server, draw, 500, lambda place, _: 0.9 if place == 0 else 0.3, names)
    result = learned("live")
    assert (result.verdict, result.baseline) == ("cannot tell", "the application's first candidate")
    assert result.dependence_p_value < 0.001
    listed = [cfl.Candidate(y, system=name) for y, name in zip("abc", names[::-1], strict=True)]
    assert (
        cfl.load_policy("model").best([cfl.Input(x, listed) for x in texts(draw, 20)]) == ["a"] * 20
    )


def test_the_nightly_job_deploys_a_gain_once_and_then_has_that_model_to_beat(draw):
    def liked(_, engine):
        return 0.9 if engine == "beta" else 0.3

    with cfl.Server(cfl.ServeSettings(explore=0.5, seed=0, out="live")) as server:
        serve(server, draw, 400, liked)
        first = learned("live", "first")
        server.swap("first")
        page = cfl.ReportSettings(logs="live", policy="first", out="report.html")
        assert cfl.report(page).verdict == "cannot tell"
        serve(server, draw, 200, liked)
    second, itself = learned("live", "second"), evaluated("live", policy="first")
    assert (first.verdict, first.engines, "is growing" in first.assumed) == (
        "better",
        ["beta"],
        True,
    )
    assert (second.verdict, second.fit, second.improved) == ("cannot tell", "regression", False)
    assert second.baseline == itself.baseline == f"the serving model ({server.versions[0]})"
    assert (itself.verdict, itself.difference.value, itself.rows) == ("cannot tell", 0, 200)
    assert set(pd.read_parquet("live")["cfl_system"][400:]) == set(ENGINES)


def test_a_serving_router_is_the_incumbent_and_survives_a_restart(draw):
    shown = draw.choice(ENGINES, 600)
    imported(thumbs(draw, 0.3 + 0.6 * (shown == "beta"), 600, system=shown, propensity=1 / 3))
    with cfl.Server(cfl.ServeSettings(policy=learned().out, explore=0.5, out="live")) as server:
        for source in texts(draw, 100):
            response = server.respond(source)
            server.feedback(response.id, float(response.system == "beta"))
    assert evaluated("live", policy="model").difference.value == 0
    assert learned("live", "next").baseline.startswith("the serving model (model-")
    with cfl.Server(cfl.ServeSettings(explore=1e-9, out="live")) as server:
        assert server.respond("a b").system == "beta"


@pytest.mark.parametrize("has_lists", [True, False])
@pytest.mark.parametrize(
    ("earlier", "later", "name", "gain"),
    [
        ([1 / 3] * 3, [1 / 3] * 3, "today's mix of engines", 0.3),
        ([0.8, 0.1, 0.1], [0.1, 0.8, 0.1], "beta alone", 0.3),
        ([0.1, 0.8, 0.1], [0.45, 0.1, 0.45], "today's mix of engines", 0.3),
        ([0.8, 0.1, 0.1], [0.1, 0.45, 0.45], "today's mix of engines", 0.195),
        ([0.8, 0.1, 0.1], [0.1, 0.1, 0.8], "gamma alone", None),
    ],
)
def test_the_incumbent_follows_the_latest_period(draw, has_lists, earlier, later, name, gain):
    rows = engines_log(draw, [0.3, 0.6, 0.9], [earlier] * 1400 + [later] * 600, 2000)
    imported(rows if has_lists else rows[rows.pop("shown")])
    result = learned()
    assert (result.baseline, result.engines) == (name, ["gamma"])
    if gain is None:
        assert (result.verdict, result.improved) == ("cannot tell", False)
    else:
        assert (result.verdict, result.difference.value) == (
            "better",
            pytest.approx(gain, abs=0.07),
        )


def test_a_column_that_only_stops_exploring_is_no_gain(draw):
    is_usual = draw.random(2000) < 0.8
    columns = {"propensity": np.where(is_usual, 0.8, 0.2), "target": 1.0 * is_usual}
    result = evaluated(
        imported(thumbs(draw, 0.2 + 0.6 * is_usual, **columns)), target_propensity="target"
    )
    assert result.estimates["ips-r"].low > result.logging_value.high
    assert (result.baseline, result.difference.value) == ("the application's usual choice", 0)


def test_a_baseline_may_name_an_engine(run, draw):
    imported(engines_log(draw, [0.3, 0.6, 0.9], [1 / 3] * 3))
    imported(engines_log(draw, [0.3, 0.6, 0.9], [1 / 3] * 3), "fresh")
    for result in (learned(baseline="Beta"), evaluated("fresh", policy="model", baseline="beta")):
        assert (result.baseline, result.verdict) == ("beta alone", "better")
        assert result.difference.low < 0.3 < result.difference.high
    ranking = evaluated("log", systems=True, baseline="beta").systems
    assert [one.verdict for one in ranking] == ["better", "cannot tell", "worse"]
    assert run("evaluate", "log", "--systems", baseline="beta").stdout.startswith(
        "gamma beats beta"
    )
    run("learn", "log", baseline="delta", out="other", fails="engines are alpha, beta and gamma")
    run("evaluate", "log", "--systems", baseline="model", fails="one of alpha, beta or gamma")


def test_engines_that_add_nothing_are_left_out_and_their_outputs_passed_over(run, draw):
    rows = engines_log(draw, [[0.9, 0.3, 0.1], [0.3, 0.9, 0.1]], [1 / 3] * 3)
    imported(rows.assign(product=np.where(rows["id"] % 2, "mobile", "desktop")))
    result = learned()
    assert (result.engines, result.engines_left_out) == (["alpha", "beta"], ["gamma"])
    assert result.best_engine.verdict == "better"
    assert result.best_engine.difference.low < 0.3 < result.best_engine.difference.high
    assert "gamma" not in result.next_command
    said = " ".join(run("learn", "log", out="model").stdout.split())
    assert "over the best single engine" in said
    run("report", "log", policy="model", out="report.html")
    headline = " ".join(Path("report.html").read_text().split("<details")[0].split())
    assert "over the best single engine" in headline
    assert "gamma would add next to nothing" in said
    names = [*ENGINES, "unknown"]
    listed = [cfl.Candidate(y, system=name) for y, name in zip(texts(draw, 4), names, strict=True)]
    with_all, with_two, with_gamma = cfl.load_policy("model").candidates(
        [
            cfl.Input("x", some, context={"product": "mobile"})
            for some in (listed, listed[:2], listed[2:3])
        ]
    )
    assert (with_all[:2], with_two[0].system, with_gamma) == (with_two, "beta", listed[2:3])


def test_no_rating_shapes_the_model_that_it_judges(draw, monkeypatch):
    """Flipping the later half's ratings changes only the models that were fitted past halfway."""
    rows, judged, off_policy = engines_log(draw, [0.4, 0.5, 0.6], [1 / 3] * 3), [], Judge.off_policy

    def noted(folds):
        for target, (stretch,) in folds:
            judged[-1][stretch.start] = target.policy.fingerprint()
            yield target, [stretch]

    def judge_and_note(judge, folds, *rivals):
        judged.append({})
        return off_policy(judge, noted(folds), *rivals)

    monkeypatch.setattr(Judge, "off_policy", judge_and_note)
    stored = pd.read_parquet(imported(rows))
    is_late = rows["id"].isin(stored["id"][stored["bucket"] >= BUCKETS / 2].astype(int))
    imported(rows.assign(reward=np.where(is_late, 1 - rows["reward"], rows["reward"])), "flipped")
    assert learned().held_out_rows > 0.7 * 1200
    learned("flipped", "other")
    as_rated, flipped = judged
    assert min(as_rated) < 0.5 < max(as_rated)
    for start in as_rated:
        assert (as_rated[start] == flipped[start]) == (start <= 0.5)


def test_a_reranker_that_a_fifth_cannot_judge_is_judged_on_more_rows(toy):
    cfl.log(cfl.LogSettings(**toy.train, mode="stochastic", noise=0.45, out="log"))
    quick, full = learned(out="quick", refit=False, steps=10), learned(steps=10)
    assert (quick.verdict, full.verdict) == ("cannot tell", "better")
    assert full.held_out_rows > 2.5 * quick.held_out_rows


@pytest.mark.parametrize("routes", [False, True])
@pytest.mark.parametrize("rated", [49, 50])
def test_a_few_more_thumbs_do_not_silence_the_corrections(draw, rated, routes):
    rows = engines_log(draw, [0.5] * 3, [1 / 3] * 3, 600)
    right = np.array([text.split() for text in texts(draw, 600, 8)]).repeat(3, 0)
    is_wrong = draw.random(right.shape) < np.resize([0.4, 0.1, 0.4], (1800, 1))
    rows["y"] = list(map(" ".join, np.where(is_wrong, "zork", right)))
    rows = rows.assign(
        correction=list(map(" ".join, right)), reward=rows["reward"].where(rows["id"] < rated)
    )
    imported(rows[rows.pop("shown")] if routes else rows)
    result = learned()
    assert (result.improved, "beta" in result.engines) == (True, True)


@pytest.mark.parametrize("by_quality", [False, True])
def test_a_liking_for_the_first_place_is_no_gain(toy, draw, by_quality):
    cfl.log(cfl.LogSettings(source=toy.train["source"], nbest=toy.train["nbest"], out="log"))
    frame = pd.read_parquet("log")
    others = pd.Series([some[-1]["text"] for some in frame["candidates"]])
    wins = draw.random(600) < 0.75
    if by_quality:
        lead = frame["y"].str.count("good") - others.str.count("good")
        wins = np.where(lead == 0, wins, lead > 0)
    pairs = {"chosen": frame["y"].where(wins, others), "rejected": others.where(wins, frame["y"])}
    result = learned(imported(frame[["id"]].assign(**pairs)))
    assert (result.improved, result.feedback[-1].used > 0) == (by_quality, by_quality)
