"""Worlds in which a careless test tells two equal systems apart."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support.toy import write_lines

import cfl
from cfl.estimators.intervals import ConfidenceLevel, mean_reward
from cfl.estimators.moments import Moments
from cfl.evaluation.output_dependence.p_values import contrasts
from cfl.evaluation.weighting.terms import RatedBatch


@pytest.fixture
def draw():
    return np.random.default_rng(0)


@pytest.fixture
def arm(run):
    """Import ratings as a log. Sources are all different unless `x` is given."""

    def write(name, ratings, *words, **columns):
        frame = pd.DataFrame({"x": [f"{name}{k}" for k in range(len(ratings))], "y": "y"} | columns)
        frame.assign(r=ratings).to_csv(f"{name}.csv")
        kept = [w for column in columns.keys() - {"x", "y", "p"} for w in ("--keep", column)]
        run("import", f"{name}.csv", *kept, *words, x="x", y="y", reward="r", out=name)

    return write


@pytest.fixture
def judge(run):
    return lambda *words, **options: json.loads(run("evaluate", *words, "--json", **options).stdout)


def thumbs(draw, chance, rows=2000):
    return 1.0 * (draw.random(rows) < chance)


def test_a_few_heavy_users_do_not_make_a_verdict(arm, judge, draw):
    user = np.r_[np.zeros(800, int), np.arange(1200) // 10 + 1]
    for name, mood in (("new", 0.8), ("old", 0.3)):
        arm(name, thumbs(draw, np.where(user, 0.5, mood)), user=[f"{name}{k}" for k in user])
    assert judge("new", against="old", cluster="none")["verdict"] == "better"
    result = judge("new", against="old")
    assert (result["verdict"], "new values of user" in result["reason"]) == ("cannot tell", True)


def test_one_source_that_is_most_of_the_rows_counts_once(arm, judge, draw):
    source = np.r_[np.zeros(1200, int), np.arange(1, 801)]
    for name, quality in (("new", 0.65), ("old", 0.4)):
        arm(name, thumbs(draw, np.where(source, 0.5, quality)), x=source)
    assert judge("new", against="old")["verdict"] == "cannot tell"
    assert judge("new", against="old", cluster="none")["verdict"] == "better"


def test_two_sources_give_no_interval_unless_the_rows_are_independent(arm, judge, draw):
    for name, chance in (("new", 0.62), ("old", 0.5)):
        arm(name, thumbs(draw, chance), x=np.arange(2000) % 2)
    result = judge("new", against="old")
    assert (result["difference"], "--cluster none" in result["reason"]) == (None, True)
    gain = judge("new", against="old", cluster="none")["difference"]
    assert gain["high"] - gain["low"] == pytest.approx(0.062, abs=0.004)


@pytest.mark.parametrize(("sequential", "least", "most"), [(False, 10, 40), (True, 0, 4)])
def test_ten_looks(draw, sequential, least, most):
    alarms = 0
    for _ in range(80):
        seen, intervals = Moments.empty(), []
        for day in torch.arange(3000).split(300):
            seen += Moments.from_rows(
                torch.tensor(thumbs(draw, 0.5, 300)), torch.zeros(300), bucket=day
            )
            intervals.append(mean_reward(seen).interval(ConfidenceLevel(sequential=sequential)))
        alarms += any(not one.low < 0.5 < one.high for one in intervals)
    assert least <= alarms <= most


def test_the_sequential_flag_widens_the_interval_and_still_finds_a_gain(arm, judge, draw):
    arm("new", thumbs(draw, 0.58, 3000))
    arm("old", thumbs(draw, 0.5, 3000))
    once, always = (judge("new", *flag, against="old") for flag in ([], ["--sequential"]))
    assert 0 < always["difference"]["low"] < once["difference"]["low"] - 0.01


def test_thirty_groups_share_one_error_rate(arm, judge, draw):
    group = np.arange(3000) % 30
    arm("new", np.r_[np.ones(1500), np.zeros(1500)] + 0.0, group=group)
    # In one group the old arm has 33 thumbs up in 100, which alone would be significant.
    arm("old", 1.0 * (np.arange(3000) // 30 < np.where(group, 50, 33)), group=group)
    groups = judge("new", against="old", by="group")["groups"]
    assert (len(groups), {one["verdict"] for one in groups.values()}) == (30, {"cannot tell"})
    assert groups["0"]["difference"]["value"] == pytest.approx(0.17)


def test_unhappy_users_who_rate_less_often_explain_a_gain(arm, judge, draw):
    for name, chance, quiet in (("quiet", 0.5, 0.25), ("old", 0.5, 0.5), ("good", 0.7, 0.5)):
        ratings = thumbs(draw, chance, 4000)
        arm(name, np.where(draw.random(4000) < np.where(ratings, 0.5, quiet), ratings, np.nan))
    result = judge("quiet", against="old")
    assert result["differences"]["mean"]["low"] > 0.1
    assert (result["verdict"], "rates of rating differ" in result["reason"]) == (
        "cannot tell",
        True,
    )
    assert judge("good", against="old")["verdict"] == "better"


def test_a_rate_of_rating_that_follows_the_weights_is_named(arm, judge, draw):
    ratings, target = thumbs(draw, 0.5, 6000), thumbs(draw, 0.5, 6000)
    ratings[draw.random(6000) < 0.5 + 0.25 * target * (1 - ratings)] = np.nan
    arm("log", ratings, "--propensity", "p", p=0.5, target=target)
    result = judge("log", target_propensity="target")
    assert (result["verdict"], "rates of rating differ" in result["reason"]) == (
        "cannot tell",
        True,
    )


def test_raters_who_saw_one_arm_keep_its_signal(arm, judge, draw):
    for name, mean in (("new", 0.75), ("old", 0.25)):
        who = [f"{name}{k % 10}" for k in range(300)]
        arm(name, mean + draw.uniform(-0.2, 0.2, 300), "--rater", "who", who=who)
    result = judge("new", against="old")
    assert (result["verdict"], result["difference"]["value"]) == (
        "better",
        pytest.approx(0.5, 0.05),
    )


def test_a_lenient_rater_who_mostly_saw_one_arm_makes_no_gain(arm, judge, draw):
    for name, share in (("new", 0.8), ("old", 0.2)):
        lenient = draw.random(600) < share
        who = 10 * lenient + draw.integers(10, size=600)
        arm(name, 0.3 + 0.4 * lenient + draw.uniform(-0.1, 0.1, 600), "--rater", "who", who=who)
    result = judge("new", against="old")
    assert result["estimates"]["mean"]["value"] - result["logging_value"]["value"] > 0.2
    assert (result["verdict"], abs(result["difference"]["value"]) < 0.01) == ("cannot tell", True)


def test_cannot_tell_says_how_many_more_ratings_it_takes(arm, judge):
    arm("new", 1.0 * (np.arange(500) < 270))
    arm("old", 1.0 * (np.arange(500) < 250))
    # The textbook's sample size for 50% against 54%, at a power of 80%, is 2,450 an arm.
    assert judge("new", against="old")["ratings_needed"] == pytest.approx(2 * 2450 - 1000, 0.1)


def test_the_answer_comes_first_in_stars_and_the_next_command_last(arm, run):
    for name, stars in (("new", [3, 4, 5]), ("old", [2, 3, 4])):
        arm(name, stars * 100, "--reward-range", 1, 5)
    first, *_, last = run("evaluate", "new", against="old").stdout.split("\n\n")
    assert first.startswith("Verdict: better.")
    assert "1.00 ahead of old (r, 1 to 5)" in first.replace("\n", " ")
    assert last.split()[-7:-4] == ["cfl", "learn", "new"]
    assert "The mean rating is 4.0" in run("inspect", "new").stdout.replace("\n", " ")


@pytest.mark.parametrize("mode", ["deterministic", "stochastic"])
@pytest.mark.parametrize("world", ["shuffled", "source"])
def test_ratings_that_ignore_the_output_teach_nothing(run, toy, logs, draw, mode, world):
    frame = pd.read_parquet(shutil.copytree(logs[mode], "log"))
    by_source = (frame["x"].str.count(" ") / 8 + 0.2 * frame["x"].str.contains("s1")).clip(0, 1)
    rewards = draw.permutation(frame["reward"]) if world == "shuffled" else by_source
    frame[["id"]].assign(r=rewards).to_csv("r.csv")
    run("import", "r.csv", id="id", reward="r", repeats="last", out="log")
    run("fit-dm", "log", trees=10, out="dm")
    result = json.loads(run("learn", "log", "--json", dm="dm", out="model").stdout)
    assert (result["improved"], result["step"], result["verdict"]) == (False, 0, "cannot tell")
    assert "depend on the output" in result["why_unchanged"]
    files = {"source": toy.test["source"], "nbest": toy.test["nbest"]}
    assert len({run("translate", policy=name, **files).stdout for name in ("log", "model")}) == 1


@pytest.fixture(scope="module")
def learned(logs, reward_models, tmp_path_factory):
    settings = {"logs": logs["stochastic"], "dm": reward_models["stochastic"], "steps": 10}
    return cfl.learn(cfl.LearnSettings(**settings, out=tmp_path_factory.mktemp("model"))).out


def test_no_row_that_trained_the_start_is_held_out(run, logs, reward_models, learned):
    options = {"dm": reward_models["stochastic"], "policy": learned, "steps": 2, "out": "again"}
    result = json.loads(run("learn", logs["stochastic"], "--json", **options).stdout)
    assert (result["held_out_rows"], result["verdict"]) == (0, "cannot tell")


@pytest.mark.parametrize("side", ["policy", "baseline"])
def test_only_rows_that_trained_neither_side_judge(
    run, judge, toy, logs, reward_models, learned, side
):
    run("log", **toy.test, mode="stochastic", out="fresh")
    options = {"policy": "fresh", "baseline": "fresh", "dm": reward_models["stochastic"]}
    options |= {side: learned, "mode": "deterministic"}
    both, alone = judge(logs["stochastic"], "fresh", **options), judge("fresh", **options)
    assert (both["rows"], both["trained_on"]) == (150, 600)
    assert both["difference"]["value"] == pytest.approx(alone["difference"]["value"])
    assert judge(logs["stochastic"], **options)["estimates"] == {}


def test_a_few_training_rows_are_found_under_other_ids(run, judge, logs, reward_models, learned):
    pd.read_parquet(logs["stochastic"])[["x", "y", "reward", "log_propensity"]][:25].to_csv("a.csv")
    run("import", "a.csv", x="x", y="y", reward="reward", log_propensity="log_propensity", out="a")
    assert judge("a", policy=learned, dm=reward_models["stochastic"])["trained_on"] == 25


def test_propensities_in_another_space_are_named(arm, judge, draw):
    arm("log", thumbs(draw, 0.5), "--propensity", "p", p=0.001, target=0.4)
    result = judge("log", target_propensity="target")
    assert (result["verdict"], "whole sequences" in result["reason"]) == ("cannot tell", True)


def test_a_start_that_is_unlike_production_is_named(run, tiny_models, letters):
    sources = letters["source"].read_text().splitlines()
    rows = [f"{x},{'c b a c' if k % 2 else 'b b b b c'},{k % 2}" for k, x in enumerate(sources)]
    run("import", write_lines(Path("a.csv"), ["x,y,r", *rows]), x="x", y="y", reward="r", out="log")
    options = {"policy": tiny_models["t5"], "max_length": 3, "engine": "torch", "steps": 2}
    result = run("learn", "log", **options, out="model")
    assert "is unlike the system that wrote the log" in result.stderr


def test_a_later_copy_of_the_logged_text_does_not_blur_its_contrast():
    one, shown = torch.zeros(1), torch.tensor([False, True, True])
    rows = RatedBatch(one, one, one.long(), torch.zeros(3, dtype=torch.long), shown)
    z, _ = contrasts(rows, torch.tensor([0.5, 0.25, 0.25]).log(), torch.tensor([0.2, 0.8, 0.4]))
    assert z[0, 0].item() == pytest.approx(0.8 - 0.4)
