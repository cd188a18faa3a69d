import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from support.tiny_models import reranker, stored_gradient
from support.toy import write_lines

import cfl
from cfl.estimators.formula import DETERMINISTIC_TWIN, ESTIMATORS
from cfl.evaluation.splits.held_out import held_out_lines, is_held_out
from cfl.features.space import Features
from cfl.learners.offline.batches import Batching, Preparer
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.objective import Objective
from cfl.logging.store import Log
from cfl.storage.folds import source_buckets


def gain(toy, log, model):
    settings = cfl.CompareSettings(policies=[log, model], trials=200, **toy.test)
    return cfl.compare(settings).systems[1].bleu.gain


def metrics(model):
    return [json.loads(line) for line in Path(model, "metrics.jsonl").read_text().splitlines()]


@pytest.fixture
def learn(run, logs, reward_models):
    def invoke(mode, *words, **options):
        return run("learn", logs[mode], "--json", *words, dm=reward_models[mode], **options)

    return invoke


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_gains_with_its_defaults(learn, toy, logs, name):
    mode = "stochastic" if name in DETERMINISTIC_TWIN else "deterministic"
    learn(mode, estimator=name, steps=10, out="model")
    assert gain(toy, logs[mode], "model") > (20 if ESTIMATORS[name].uses_reward_model else 5)


def test_learn_fits_its_own_reward_model_and_needs_no_references(run, toy):
    files = {name: shutil.copy(path, name) for name, path in toy.train.items()}
    run("log", **files, out="log")
    for path in files.values():
        Path(path).unlink()
    assert json.loads(run("learn", "log", "--json", out="model").stdout)["estimator"] == "dc"
    assert gain(toy, "log", "model") > 20
    assert {row["phase"] for row in metrics("model")} == {"search", "refit"}


@pytest.mark.parametrize(("name", "twin"), DETERMINISTIC_TWIN.items())
def test_a_stochastic_estimator_is_refused_on_a_deterministic_log(learn, name, twin):
    learn("deterministic", estimator=name, out="model", fails=f"Use --estimator {twin}.")


@pytest.mark.parametrize(("name", "sign"), [("dpm", "memorises"), ("dpm-r", "flees")])
def test_published_objectives_degenerate_with_a_warning(learn, name, sign):
    result = learn("deterministic", "--published", estimator=name, learning_rate=0.5, out="model")
    assert sign in result.stderr
    first, last = (metrics("model")[step] for step in (1, -1))
    assert last["objective"] > first["objective"] + 0.2
    assert {row["kl_strength"] for row in metrics("model")} == {0}
    guarded = learn("deterministic", estimator=name, out="guarded")
    assert "Degenerate" not in guarded.stderr


def test_the_published_objective_starts_at_the_logs_mean_reward(learn, logs):
    learn("stochastic", "--published", estimator="ips-r", steps=1, out="model")
    first = metrics("model")[1]
    assert first["objective"] == pytest.approx(pd.read_parquet(logs["stochastic"])["reward"].mean())
    assert (first["mean_weight"], first["max_weight"]) == pytest.approx((1, 1))


def test_a_cache_is_refused_for_a_reward_that_cannot_be_fingerprinted(logs, tmp_path):
    options = {"dm": lambda _, texts: [0.5] * len(texts), "cache": tmp_path / "cache"}
    with pytest.raises(cfl.CflError, match="--cache cannot tell"):
        cfl.learn(cfl.LearnSettings(logs=logs["stochastic"], **options, out=tmp_path / "model"))


def test_a_reweighted_batch_of_one_is_refused(learn):
    learn("deterministic", estimator="dpm-r", batch_size=1, out="model", fails="gradient is zero")


@pytest.mark.parametrize(
    ("mode", "why"),
    [("deterministic", "depend on the output"), ("stochastic", "beat the logging policy")],
)
def test_it_says_so_when_nothing_beats_the_logging_policy(run, toy, mode, why):
    # Where the references are the first lines, the logging policy is perfect already.
    firsts = [line.split(" ||| ")[1] for line in toy.train["nbest"].read_text().splitlines()[::6]]
    run("log", **toy.train | {"reference": write_lines(Path("refs"), firsts)}, mode=mode, out="log")
    assert why in run("learn", "log", steps=10, out="model").stderr
    options = {"source": toy.train["source"], "nbest": toy.train["nbest"]}
    assert run("translate", policy="model", **options).stdout.splitlines() == firsts


def test_a_validation_set_chooses_the_step(learn, toy):
    valid = {f"valid_{name}": path for name, path in toy.test.items()}
    result = learn(
        "deterministic", "--published", estimator="dpm-r", steps=10, out="model", **valid
    )
    best = max(row["score"] for row in metrics("model"))
    assert json.loads(result.stdout)["valid_bleu"] == best
    measured = cfl.compare(cfl.CompareSettings(policies="model", **toy.test)).systems[0].bleu.value
    assert measured == pytest.approx(best)
    learn("deterministic", valid_source=toy.test["source"], out="other", fails="needs both")


def test_the_model_does_not_depend_on_how_the_log_is_sharded(run, toy, reward_models):
    weights = []
    for rows in (77, 600):
        run("log", **toy.train, shard_rows=rows, out=f"log{rows}")
        options = {"dm": reward_models["deterministic"], "steps": 5, "estimator": "cdc"}
        run("learn", f"log{rows}", **options, out=rows)
        weights.append(torch.cat(cfl.load_policy(str(rows)).ranker.parameters()).detach())
    assert weights[0].abs().max() > 0.1
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)


def test_a_learned_policy_logs_and_learns_again(learn, run, toy, logs):
    learn("deterministic", steps=2, out="first")
    run("log", **toy.train, policy="first", mode="stochastic", out="second-log")
    shutil.rmtree("first")
    run("learn", "second-log", "--published", estimator="ips", steps=1, out="second")
    assert metrics("second")[1]["max_weight"] == pytest.approx(1)
    assert gain(toy, logs["deterministic"], "second-log") > 10


def test_lists_from_another_decoder_are_refused(learn, run):
    learn("deterministic", steps=2, out="model")
    lists = write_lines(Path("lists"), ["0 ||| a ||| other= 1 ||| 0"])
    run("translate", policy="model", nbest=lists, fails="expects the features lm")
    run("translate", policy="model", source=lists, fails="--nbest")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error(learn):
    learn("deterministic", device="cuda", out="model", fails="finds no GPU")


@pytest.mark.parametrize(("objective", "least"), [("expected-reward", 30), ("mert", 3)])
def test_the_oracles_learn_from_references(run, toy, logs, objective, least):
    run("train", **toy.train, family="gibbs", objective=objective, out="model")
    assert gain(toy, logs["deterministic"], "model") > least


def test_a_policy_object_is_not_changed_by_learning_from_it(logs, reward_models, tmp_path):
    start = cfl.load_policy(logs["stochastic"])
    options = {"dm": reward_models["stochastic"], "steps": 2, "out": tmp_path}
    assert cfl.learn(cfl.LearnSettings(logs=logs["stochastic"], policy=start, **options)).improved
    assert start.ranker.space is None


def test_one_long_list_costs_only_its_own_candidates():
    lists = [[cfl.Candidate(f"y{k}", -k) for k in range(n)] for n in (8, 5000, 8, 8)]
    inputs = [cfl.Input(f"x{row}", listed) for row, listed in enumerate(lists)]
    policy = reranker(inputs)
    encoded = policy.ranker.encode(Features(inputs))
    assert len(encoded["dense"]) == len(policy.ranker.list_scores(encoded).within_list) == 5024
    assert policy.best(inputs) == ["y0"] * 4


def test_no_held_out_rating_reaches_the_policy_that_those_rows_judge(run, logs, monkeypatch):
    frame, objectives = pd.read_parquet(logs["deterministic"]), []
    held_out = frame[is_held_out(frame["bucket"])]
    held_out.assign(reward=1 - held_out["reward"])[["id", "reward"]].to_csv("flipped.csv")
    for name in ("plain", "flipped"):
        shutil.copytree(logs["deterministic"], name)
    run("import", "flipped.csv", id="id", reward="reward", repeats="last", out="flipped")
    # Flipped ratings hide the signal, without which no step would be taken.
    monkeypatch.setattr(Dataset, "dependence", lambda _: 0.0)
    for name in ("plain", "flipped"):
        run("learn", name, "--no-refit", steps=1, kl=0.01, out=f"{name}-model")
        objectives.append(metrics(f"{name}-model")[1]["objective"])
    assert objectives[0] == pytest.approx(objectives[1], abs=1e-9)


def test_training_weights_stop_at_the_clip(learn):
    learn("stochastic", estimator="ips", clip=1.5, kl=0, steps=10, out="model")
    assert max(row.get("max_weight", 0) for row in metrics("model")) == pytest.approx(1.5)


def test_another_alpha_leaves_a_learned_ranking_as_it_is(learn, run, toy):
    learn("deterministic", steps=3, out="model")
    for name, options in (("same", {}), ("sharper", {"alpha": 50})):
        run("log", **toy.test, policy="model", **options, out=name)
    assert pd.read_parquet("same")["y"].equals(pd.read_parquet("sharper")["y"])


def test_every_learner_holds_out_the_same_sources_first():
    inputs = [cfl.Input(str(number)) for number in range(1000)]
    fifth = is_held_out(source_buckets(item.text for item in inputs))
    few, many = held_out_lines(inputs, 100), held_out_lines(inputs, 400)
    assert (few.sum(), many.sum()) == pytest.approx((100, 400), abs=3)
    assert fifth[few].all()
    assert many[fifth].all()


def test_threads_change_neither_the_model_nor_its_estimates(run, toy, logs, monkeypatch):
    run("log", **toy.test, mode="stochastic", shard_rows=40, out="fresh")
    found = []
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        run("learn", logs["stochastic"], steps=3, out=threads)
        judged = json.loads(run("evaluate", "fresh", "--json", policy=threads).stdout)
        found.append((cfl.load_policy(threads).fingerprint(), judged["estimates"]))
    assert found[0] == found[1]


def test_a_rerankers_batches_give_the_gradient_of_one(logs, reward_models, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    rows = next(Log(logs["stochastic"]).rated_rows())
    policy = reranker(rows.inputs)
    predict = cfl.load_reward_model(reward_models["stochastic"]).predict
    whole, split = (
        list(Dataset(policy, [Preparer(policy, predict, Batching(size))(rows)]).training.batches())
        for size in (None, 40)
    )
    assert len(split) > 3 * len(whole)
    with torch.no_grad():
        policy.ranker.sparse_weights.normal_(generator=torch.Generator().manual_seed(0))
    for estimator in ESTIMATORS.values():
        found = []
        for batches in (whole, split):
            Objective(estimator, clip=2.0, kl=0.05).backward(policy.ranker, batches)
            found.append(stored_gradient(policy.ranker))
        assert (found[1] - found[0]).norm() < 1e-4 * found[0].norm()
