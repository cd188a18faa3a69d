"""What is read from a log about how it was collected, with no options."""

import json
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from support.worlds import (
    ENGINES,
    WORDS,
    ab_test,
    evaluated,
    imported,
    learned,
    texts,
    thumbs,
    with_lists,
)

import cfl

pytestmark = pytest.mark.usefixtures("run")


@pytest.fixture
def draw():
    return np.random.default_rng(0)


def verdicts(result):
    return {one.system: one.verdict for one in result.systems}


@pytest.mark.parametrize(
    ("column", "values", "role"),
    [
        ("user", lambda k: k % 5, "same source or user belong"),
        ("kunde", lambda k: [f"k{n}" for n in k % 100], "same source or kunde belong"),
        ("conversationId", lambda k: k // 4, "same source or conversationId belong"),
        ("product", lambda k: np.take(["a", "b", "c"], k % 3), "like with like in product"),
        ("country", lambda k: [f"c{n}" for n in k % 30], "like with like in country"),
        ("day", lambda k: [f"2026-03-{1 + n:02}" for n in k % 28], "like with like in period"),
        ("when", lambda k: [f"{1 + n:02}/03/2026" for n in k % 28], "like with like in period"),
        ("week", lambda k: k % 30, "like with like in period"),
        ("latency_ms", lambda k: k % 100, None),
        ("request", lambda k: [f"r{n}" for n in k], None),
    ],
)
def test_each_kept_column_gets_its_role(draw, column, values, role):
    rows = thumbs(draw, 0.5, 1200, **{column: values(np.arange(1200))})
    assumed = ab_test(rows[:600], rows[600:]).assumed.replace("like is compared", "like")
    assert (role or "same source belong together; the log") in assumed


def test_a_few_values_that_each_went_to_one_arm_are_units_but_the_arms_name_is_none(draw):
    new, old = (
        thumbs(draw, chance, shop=draw.choice(shops, 2000), bucket_name=shops[0])
        for chance, shops in ((0.6, ["a", "b", "c"]), (0.5, ["d", "e", "f"]))
    )
    assert "same source or shop belong together; the log" in ab_test(new, old).assumed


def test_a_user_holds_their_conversations_and_blanks_are_nobody(draw):
    user = np.where(np.arange(2000) < 1500, "", (np.arange(2000) // 10).astype(str))
    columns = {"user": user, "thread": np.where(user == "", "", (np.arange(2000) // 2).astype(str))}
    result = ab_test(thumbs(draw, 0.6, **columns), thumbs(draw, 0.5, **columns))
    assert (result.verdict, "source or user belong" in result.assumed) == ("better", True)


def test_learn_and_report_find_the_users_and_take_the_overrides(draw):
    user = np.arange(1500) % 30
    # Ten users to an engine, and alpha happens to have most of the cheerful ones.
    chance = np.where(np.isin(user, [0, 3, 6, 9, 12, 15, 1, 4, 7, 2, 5, 8]), 0.95, 0.3)
    imported(
        thumbs(draw, chance, 1500, system=np.take(ENGINES, user % 3), propensity=1 / 3, user=user)
    )
    assert learned().verdict == "cannot tell"
    careless = learned(out="careless", cluster="none", sequential=True)
    assert careless.verdict == "better"
    assert "rows are independent" in careless.assumed
    assert "is growing" in careless.assumed
    page = {"logs": "log", "policy": "careless", "out": "report.html"}
    assert cfl.report(cfl.ReportSettings(**page, cluster="none")).verdict == "better"
    assert cfl.report(cfl.ReportSettings(**page, cluster="user")).verdict == "cannot tell"


def test_a_log_grows_if_its_ratings_came_in_instalments_or_it_reaches_today(draw):
    assert not ab_test(thumbs(draw, 0.5, 100), thumbs(draw, 0.5, 100)).sequential
    assert ab_test(thumbs(draw, 0.5, 100), thumbs(draw, 0.5, 100)).sequential
    assert not evaluated("new", against="old", sequential=False).sequential
    for day, grows in ((date.today().isoformat(), True), ("2020-01-01", False)):
        log = imported(thumbs(draw, 0.5, 100, day=day, propensity=0.5, target=0.5), day)
        assert evaluated(log, target_propensity="target").sequential == grows


@pytest.mark.parametrize("column", ["day", "propensity"])
@pytest.mark.parametrize("gain", [0, 0.1])
def test_a_ramp_up_while_ratings_drift(column, gain):
    draw = np.random.default_rng(1)
    is_late = draw.random(6000) < 0.5
    share = np.where(is_late, 0.5, 0.1)
    is_new = draw.random(6000) < share
    known = {"day": np.where(is_late, "2026-03-09", "2026-03-01")}
    known["propensity"] = np.where(is_new, share, 1 - share)
    rows = thumbs(draw, 0.4 + 0.4 * is_late + gain * is_new, 6000, **{column: known[column]})
    result = ab_test(rows[is_new], rows[~is_new])
    assert result.estimates["mean"].value - result.baseline_value > gain + 0.12
    assert result.difference.low < gain < result.difference.high
    assert result.verdict == ("better" if gain else "cannot tell")


def test_arms_that_never_ran_together_get_no_verdict(draw):
    result = ab_test(thumbs(draw, 0.7, day="2026-04-01"), thumbs(draw, 0.5, day="2026-03-01"))
    assert (result.verdict, result.difference) == ("cannot tell", None)
    assert "differ in period" in result.reason


def test_an_arm_that_loses_its_long_requests_gains_nothing(draw):
    words = draw.integers(4, 40, 4000)
    rows = thumbs(draw, 1 - words / 45, 4000).assign(x=[texts(draw, 1, n)[0] for n in words])
    result = ab_test(rows[:2000][words[:2000] < 31], rows[2000:])
    assert result.estimates["mean"].value - result.baseline_value > 0.07
    assert (result.verdict, abs(result.difference.value) < 0.03) == ("cannot tell", True)
    assert any("easier requests" in note for note in result.notes)


@pytest.mark.parametrize("has_lists", [True, False])
@pytest.mark.parametrize("joins", [True, False])
def test_an_engine_is_compared_only_while_it_ran(draw, has_lists, joins):
    is_there = (np.arange(3000) >= 2000) if joins else (np.arange(3000) < 1000)
    chances = np.where(is_there[:, None], [1 / 3] * 3, [0.5, 0.5, 0])
    # Everybody is happier in gamma's time, and gamma is the worst.
    rows = with_lists(draw, np.add.outer(0.4 * is_there, [0.5, 0.5, 0.3]), chances)
    result = evaluated(imported(rows if has_lists else rows[rows.pop("shown")]), systems=True)
    gamma = result.systems[-1]
    assert (gamma.system, gamma.verdict) == ("gamma", "worse")
    assert gamma.value.low < 0.7 < gamma.value.high
    assert gamma.difference.low < -0.2 < gamma.difference.high
    assert f"gamma ran {'from' if joins else 'until'} row" in result.assumed


def test_a_model_does_not_need_an_engine_that_has_left(draw):
    chances = np.where(np.arange(2000)[:, None] < 1000, [1 / 3] * 3, [0.5, 0.5, 0])
    imported(with_lists(draw, np.tile([0.4, 0.6, 0.95], (2000, 1)), chances))
    result = learned()
    assert (result.engines, result.best_engine.engine) == (["beta"], "beta")
    assert result.difference.low < 0.1 < result.difference.high


def test_a_file_sorted_by_engine_is_not_read_as_one_engine_after_another(draw):
    engine = np.repeat(ENGINES[:2], 1000)
    log = imported(thumbs(draw, 0.5 + 0.1 * (engine == "alpha"), system=engine, propensity=0.5))
    assert verdicts(evaluated(log, systems=True)) == {"alpha": "better", "beta": "worse"}


def test_without_propensities_a_kept_column_explains_an_engines_easy_requests(draw):
    is_easy = draw.random(4000) < 0.5
    is_beta = draw.random(4000) < np.where(is_easy, 0.8, 0.2)
    columns = {"system": np.take(ENGINES, 1 * is_beta), "desk": np.where(is_easy, "chat", "law")}
    imported(thumbs(draw, np.where(is_easy, 0.9, 0.5) - 0.1 * is_beta, 4000, **columns))
    result, router = evaluated("log", systems=True), learned()
    assert (result.target, result.verdict) == ("alpha", "cannot tell")
    assert result.difference.low < 0.1 < result.difference.high
    assert (router.improved, router.verdict, router.engines) == (True, "cannot tell", ["alpha"])
    assert "like in desk" in result.assumed
    assert "like in desk" in router.assumed


@pytest.mark.parametrize("shared", [200, 80])
def test_engines_that_were_rated_on_the_same_sources_are_compared_in_pairs(draw, shared):
    sources, ease = np.array(texts(draw, 200)), np.sort(draw.uniform(0, 0.8, 200))[::-1]
    # Beta has only the easiest of them.
    rows = pd.DataFrame({"x": [*sources, *sources[:shared]], "y": "output"})
    rows["system"] = ["alpha"] * 200 + ["beta"] * shared
    rows["reward"] = np.r_[ease + 0.05, ease[:shared]] + draw.uniform(0, 0.1, len(rows))
    result = evaluated(imported(rows), systems=True)
    assert verdicts(result) == {"alpha": "better", "beta": "worse"}
    assert result.difference.value == pytest.approx(0.05, abs=0.015)
    assert (learned().engines, learned().verdict) == (["alpha"], "better")


def test_two_engines_get_the_interval_of_a_plain_test(draw):
    is_alpha = draw.random(2000) < 0.5
    rows = thumbs(draw, 0.5, system=np.take(ENGINES, 1 * ~is_alpha), propensity=0.5)
    gap = evaluated(imported(rows), systems=True).difference
    assert gap.high - gap.low == pytest.approx(2 * 1.96 * (1 / 2000) ** 0.5, rel=0.02)


def test_the_alarm_on_rates_of_rating_allows_for_the_pairs_and_is_named(run, draw):
    engine = np.tile(np.arange(6), 1000)
    rows = thumbs(
        draw, 0.5 + 0.2 * (engine == 0), 6000, system=engine.astype(str), propensity=1 / 6
    )
    # Alone, a rate of 24% would differ from one of 20%.
    rate = np.take([0.24, 0.2, 0.2, 0.2, 0.2, 0.1], engine)
    imported(rows.assign(reward=rows["reward"].where(np.arange(6000) / 6 % 100 < 100 * rate)))
    said = run("evaluate", "log", "--systems").stdout
    assert said.count("The rates of rating differ:") == 1
    assert "0 and 5: The rates" in said


def with_errors(draw, errors, length=10):
    outputs = texts(draw, len(errors), length)
    pairs = zip(outputs, errors, strict=True)
    return pd.DataFrame(
        {
            "x": [text.upper().replace("A", "Y") for text in texts(draw, len(errors), 10)],
            "y": outputs,
            "spans": [
                json.dumps([{"start": 0, "end": 5 * n - 1}] * bool(n)) for n in errors.tolist()
            ],
            "correction": [" ".join([*draw.choice(WORDS, n), *y.split()[n:]]) for y, n in pairs],
        }
    )


@pytest.mark.parametrize("kind", ["spans", "correction"])
def test_padding_hides_no_error(draw, kind):
    errors = np.arange(600) % 3
    result = ab_test(*(with_errors(draw, errors, n)[["x", "y", kind]] for n in (14, 10)))
    assert (result.verdict, result.difference.value) == ("cannot tell", pytest.approx(0, abs=0.002))


@pytest.mark.parametrize("kind", ["spans", "correction"])
@pytest.mark.parametrize("has_all_rows", [True, False])
def test_how_often_outputs_are_wrong_counts_and_needs_the_right_ones(draw, kind, has_all_rows):
    arms = []
    for errors in (np.resize([4] + [0] * 9, 1000), np.resize([4, 1, 1] + [0] * 7, 1000)):
        rows = with_errors(draw, errors)[["x", "y", kind]]
        rows[kind] = rows[kind].where(errors > 0)
        arms.append(rows if has_all_rows else rows[errors > 0])
    result = ab_test(*arms)
    if has_all_rows:
        assert (result.verdict, result.difference.value) == (
            "better",
            pytest.approx(0.02, abs=0.002),
        )
    else:
        assert (result.difference, "Import those rows too" in result.reason) == (None, True)


def test_ratings_on_other_scales_and_copies_of_a_log_are_refused(run, draw):
    rows = thumbs(draw, 0.5, 100, id=np.arange(100), propensity=0.5, target=0.5)
    stars = rows.assign(id=rows["id"] + 100, reward=1 + 4 * rows["reward"])
    imported(rows), imported(stars, "stars", reward_range=(1, 5))
    run("evaluate", "stars", against="log", fails="from 1 to 5 and the other from 0 to 1")
    with pytest.raises(cfl.CflError, match="cannot share a log"):
        imported(stars, reward_range=(1, 5))
    imported(
        thumbs(draw, 0.5, 9, id=-1 - np.arange(9), propensity=0.5), shutil.copytree("log", "copy")
    )
    run("evaluate", "log", "copy", target_propensity="target", fails="Give each log once")
