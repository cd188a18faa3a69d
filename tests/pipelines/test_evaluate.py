import json
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.toy import ToyCorpus, write_lines

import cfl
from cfl.evaluation.splits.held_out import HeldOut, is_held_out
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.verdicts.assessment import SystemSums, VerdictCriteria, assess
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.evaluation.verdicts.judge import Judge
from cfl.evaluation.weighting.targets import PolicyTarget
from cfl.evaluation.weighting.terms import Terms
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.corpus import Corpus
from cfl.rewards.simulated import SentenceMetric
from cfl.storage.folds import BUCKETS


def assessed(rewards, weights, prediction=None, direct=None, **options):
    with np.errstate(divide="ignore"):
        terms = Terms.from_arrays(
            np.asarray(rewards, float),
            np.log(weights),
            np.arange(len(rewards)) % BUCKETS,
            prediction,
            direct,
        )
    return assess(SystemSums(terms.moments()), direct is not None, VerdictCriteria(**options))


@pytest.mark.parametrize("robust", [True, False])
def test_a_constant_reward_with_uneven_weights(robust):
    snips = assessed([1] * 100, [0.1] * 90 + [9.1] * 10, robust=robust).estimates["ips-r"]
    assert (snips.value, snips.high) == pytest.approx((1, 1))
    assert snips.low > (0.8 if robust else 0.999)


def test_a_policy_does_not_beat_itself():
    result = assessed([0.751] * 100, [1] * 100)
    assert [e.value for e in result.estimates.values()] == pytest.approx([0.751] * 3)
    assert (result.ess, result.verdict) == (pytest.approx(100), "cannot tell")


def test_a_doubly_robust_estimate_outside_the_unit_interval_is_shown_with_a_note():
    result = assessed([1] * 50, [1] * 50, np.full(50, 0.5), np.full(50, 0.9))
    assert result.estimates["dr"].value == pytest.approx(1.4)
    assert result.estimates["dr"].low <= 1.4 <= result.estimates["dr"].high + 1e-9
    assert any(note.startswith("dr lies outside [0, 1]") for note in result.notes)


@pytest.mark.parametrize("scale", [0.01, 0.7])
def test_mass_where_the_log_has_none_gives_no_verdict(scale):
    rewards = np.arange(4000) % 2
    result = assessed(rewards, scale * (0.2 + 1.6 * rewards))
    assert result.ess > 2000
    assert (result.verdict, "mean weight" in result.reason) == ("cannot tell", True)
    assert assessed(rewards, 0.2 + 1.6 * rewards).verdict == "better"


def test_a_target_that_never_matches_gives_finite_figures():
    result = assessed([0.5] * 50, [0] * 50)
    assert (result.ess, result.verdict) == (0, "cannot tell")
    assert (result.estimates["ips-r"].low, result.estimates["ips-r"].high) == (0, 1)


def test_sixty_rows_without_a_thumb_down_do_not_beat_95_percent():
    weights, rewards = 50.0 * (np.arange(3000) < 60), 1.0 * (np.arange(3000) < 2850)
    assert assessed(rewards, weights).verdict == "cannot tell"
    assert assessed(1.0 * (np.arange(3000) < 2400), weights).verdict == "better"


def test_the_robust_interval_holds_where_heavy_weights_carry_the_bad_ratings():
    draw, covered, verdicts = np.random.default_rng(0), Counter(), Counter()
    # Under the target, the normal variable behind the weight is shifted by sigma.
    sigma, truth = 2.0, 0.9 * 0.5
    for _ in range(200):
        normal = draw.normal(size=1000)
        rewards = np.where(normal > sigma, 0.0, 0.9)
        for robust in (True, False):
            result = assessed(rewards, np.exp(sigma * normal - sigma**2 / 2), robust=robust)
            covered[robust] += (
                result.estimates["ips-r"].low <= truth <= result.estimates["ips-r"].high
            )
        verdicts[result.verdict] += 1
    assert covered[True] >= 190
    assert covered[False] < 188
    assert verdicts["better"] == 0


def test_shrinking_spares_a_large_difference_and_damps_noise():
    draw = np.random.default_rng(0)
    weights = 4.0 * (draw.random(2000) < 0.25)
    clear = assessed(weights / 4, weights).estimates
    assert clear["shrunk"].value == pytest.approx(clear["ips-r"].value, abs=0.005)
    noise = assessed(draw.random(100), weights[:100])
    gaps = [abs(noise.estimates[n].value - noise.logging_value.value) for n in ("shrunk", "ips-r")]
    assert gaps[0] < gaps[1] / 2


@pytest.fixture
def evaluate(run):
    return lambda *words, **options: json.loads(run("evaluate", *words, "--json", **options).stdout)


@pytest.fixture
def ads(run):
    """Two outputs, shown evenly. "new" is rated higher in German and lower in French."""
    frame = pd.DataFrame({"user": np.arange(2000) // 2, "item": ["new", "old"] * 1000, "p": 0.5})
    frame["lang"] = np.where(frame["user"] < 700, "de", "fr")
    frame["click"] = 0.2 + 0.6 * ((frame["item"] == "new") == (frame["lang"] == "de"))
    frame["p_new"] = (frame["item"] == "new") * 1.0
    frame.loc[len(frame)] = [0, "new", 0.5, "de", None, 1.0]
    frame.to_csv("ads.csv")
    keep = ["--keep", "lang", "--keep", "p_new"]
    run("import", "ads.csv", *keep, x="user", y="item", reward="click", propensity="p", out="ads")
    return frame


def test_a_column_of_probabilities_by_group(ads, evaluate, run):
    report = evaluate("ads", target_propensity="p_new", by="lang")
    assert (report["rows"], report["unrated"], report["ess"]) == (2000, 1, pytest.approx(1000))
    assert (report["mean_weight"], report["max_weight"]) == pytest.approx((1, 2))
    assert report["estimates"]["ips"]["value"] == pytest.approx(0.62)
    assert report["difference"]["value"] == pytest.approx(0.12)
    verdicts = {name: group["verdict"] for name, group in report["groups"].items()}
    assert (report["verdict"], verdicts) == ("better", {"de": "better", "fr": "worse"})
    assert "Verdict: better" in run("evaluate", "ads", target_propensity="p_new", by="lang").stdout
    run("evaluate", "ads", target_propensity="absent", fails="with --keep absent")
    run("evaluate", "ads", target_propensity="lang", fails="holds text")
    run("evaluate", "ads", target_log_propensity="p_new", fails="is 1, which is no log-probability")
    run("evaluate", "ads", fails="Name one target")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_propensity": "p_new", "target_log_propensity": "p_new"}, "Name one target"),
        ({"target_propensity": "p_new", "dm": "dm"}, "--dm needs a target with outputs"),
        ({"against": "other", "dm": "dm"}, "--dm needs a target with outputs"),
        ({"against": "other", "baseline": "model"}, "Leave out --baseline"),
        ({"target_propensity": "p_new", "mode": "stochastic"}, "--mode with --policy"),
        ({"systems": True, "by": "lang"}, "--systems does not go with --by"),
        ({"systems": True, "candidates": 4}, "--candidates has no effect"),
        ({"against": "other", "prefix": "de: "}, "--prefix has no effect"),
        ({"systems": True}, "needs logs that name their engines"),
    ],
)
def test_options_that_do_not_suit_the_question_are_refused(ads, options, message):
    with pytest.raises(cfl.CflError, match=message):
        cfl.evaluate(cfl.EvaluateSettings(logs="ads", **options))


def test_a_file_of_outputs(ads, evaluate, run):
    run("fit-dm", "ads", trees=10, feature="lang", out="dm")
    by_row = evaluate("ads", dm="dm", target_outputs=write_lines(Path("rows"), ["new"] * 2001))
    assert set(by_row["estimates"]) == {"ips", "ips-r", "dr", "cdr", "dm", "shrunk"}
    assert by_row["estimates"]["dr"]["value"] == pytest.approx(0.62, abs=0.01)
    sources = write_lines(Path("sources"), map(str, range(999, -1, -1)))
    outputs = write_lines(Path("outputs"), ["new"] * 1000)
    assert (
        evaluate("ads", dm="dm", target_outputs=outputs, target_sources=sources)["estimates"]
        == by_row["estimates"]
    )
    run(
        "evaluate",
        "ads",
        dm="dm",
        target_outputs=outputs,
        fails="1,000 lines, and the log 2,001 rows",
    )


def test_the_logging_policy_has_weight_one_everywhere(evaluate, logs, reward_models):
    report = evaluate(logs["stochastic"], policy=logs["stochastic"], dm=reward_models["stochastic"])
    assert (report["mean_weight"], report["max_weight"], report["ess"]) == pytest.approx(
        (1, 1, 600)
    )
    assert report["verdict"] == "cannot tell"


def test_a_network_at_the_logged_temperature_has_weight_one(run, evaluate, tiny_models, letters):
    options = {
        "mode": "stochastic",
        "sampler": "network",
        "temperature": 0.6,
        "max_length": 4,
        "device": "cpu",
    }
    run("log", policy=tiny_models["llama"], **letters, **options, metric="ggleu", out="log")
    report = evaluate("log", policy="log", device="cpu")
    assert (report["mean_weight"], report["max_weight"]) == pytest.approx((1, 1), abs=1e-4)


@pytest.fixture(scope="module")
def learned(logs, reward_models, tmp_path_factory):
    settings = {"logs": logs["stochastic"], "dm": reward_models["stochastic"], "steps": 10}
    return cfl.learn(cfl.LearnSettings(**settings, out=tmp_path_factory.mktemp("model")))


def test_learn_ends_with_the_judges_verdict_on_its_held_out_rows(run, toy):
    files = toy.write("many", 2000, seed=5)
    run("log", **files, mode="stochastic", out="log")
    run("fit-dm", "log", trees=10, out="dm")
    options = {"dm": "dm", "steps": 2, "kl": 0.01, "out": "model"}
    learned = json.loads(run("learn", "log", "--json", "--no-refit", **options).stdout)
    judge = Judge.for_study(Study(RatedLogs("log"), StudyOptions()), cfl.load_reward_model("dm"))
    new, old = (PolicyTarget(cfl.load_policy(name)) for name in ("model", "log"))
    # The same rows chose between two steps, so each of them has half of the error rate.
    judged = replace(judge, attempts=2).off_policy([(new, [HeldOut()])], Incumbent("", old)).whole
    assert (
        judged.rows
        == learned["held_out_rows"]
        == is_held_out(pd.read_parquet("log")["bucket"]).sum()
    )
    assert (learned["verdict"], learned["reason"]) == ("better", judged.reason)


def test_a_policy_cannot_be_proved_on_its_own_training_rows(run, logs, reward_models, learned):
    result = run(
        "evaluate", logs["stochastic"], "--json", policy=learned.out, dm=reward_models["stochastic"]
    )
    result = json.loads(result.stdout)
    assert (result["verdict"], result["difference"]) == ("cannot tell", None)
    assert "Every rated row trained" in result["reason"]


def test_a_deterministic_log_says_what_cannot_be_known(evaluate, logs, reward_models, learned):
    report = evaluate(logs["deterministic"], policy=learned.out, dm=reward_models["deterministic"])
    assert (report["verdict"], set(report["estimates"])) == ("cannot tell", {"dm"})
    assert "never shown" in report["reason"]
    assert report["bounds"][1] - report["bounds"][0] == pytest.approx(1 - report["mean_weight"])


def test_closing_the_loop(run, evaluate, tmp_path, learned, logs):
    """Unrated logs of fresh sources get their ratings later, and then prove the gain."""
    fresh = ToyCorpus(tmp_path).write("fresh", 1000, seed=3)
    references, bleu = fresh.pop("reference").read_text().splitlines(), SentenceMetric("bleu")
    run("log", **fresh, policy=logs["deterministic"], explore=0.8, out="old")
    run("log", **fresh, policy=learned.out, out="new")
    run("evaluate", "old", policy=learned.out, fails="no rated rows")
    for log in ("old", "new"):
        frame = pd.read_parquet(log)
        frame["rating"] = list(map(bleu, frame["y"], references))
        frame[["id", "rating"]].to_csv("ratings.csv")
        run("import", "ratings.csv", id="id", reward="rating", out=log)
    report = evaluate("old", policy=learned.out, baseline=logs["deterministic"])
    assert report["verdict"] == "better"
    assert (
        report["estimates"]["dr"]["low"]
        < frame["rating"].mean()
        < report["estimates"]["dr"]["high"]
    )
    assert [evaluate(a, against=b)["verdict"] for a, b in (("new", "old"), ("old", "new"))] == [
        "better",
        "worse",
    ]
    run("evaluate", "new", against="new", fails="Give each log once")


def test_a_server_explores_at_its_rate_and_logs_true_propensities(run):
    listed = [cfl.Candidate("best", np.log(0.75)), cfl.Candidate("other", np.log(0.25))]
    server = cfl.Server(cfl.ServeSettings(explore=0.4, alpha=1, seed=0))
    responses = [server.respond("source", listed) for _ in range(1500)]
    assert {(r.y, round(r.propensity, 9)) for r in responses} == {("best", 0.9), ("other", 0.1)}
    assert sum(r.y == "other" for r in responses) == pytest.approx(150, abs=35)
    write_lines(Path("shown.jsonl"), [json.dumps(asdict(response)) for response in responses])
    run("import", "shown.jsonl", id="id", x="x", y="y", log_propensity="log_propensity", out="log")
    assert len(pd.read_parquet("log")) == 1500


def test_a_server_that_does_not_explore_ships_what_translate_prints(toy, learned):
    server = cfl.Server(cfl.ServeSettings(policy=learned.out, explore=0))
    files = {"source": toy.test["source"], "nbest": toy.test["nbest"]}
    responses = [server.respond(item.text, item.candidates) for item, _ in Corpus(**files)]
    assert [r.y for r in responses] == cfl.translate(
        cfl.TranslateSettings(policy=learned.out, **files)
    )
    assert {r.propensity for r in responses} == {1}
