"""The default reward model."""

import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

import cfl
from cfl.evaluation.splits.held_out import is_held_out
from cfl.features.space import Features
from cfl.rewards.forest.training import export_forest
from cfl.storage.folds import source_buckets


def test_the_stored_forest_predicts_as_scikit_learn_does():
    draw = np.random.default_rng(0)
    features = draw.normal(size=(400, 5)).astype(np.float32)
    forest = RandomForestRegressor(7, random_state=0).fit(features[:300], draw.random(300))
    np.testing.assert_allclose(export_forest(forest).predict(features), forest.predict(features))


def fitted(frame, folder):
    """A model of a log whose columns are named for their roles."""
    roles = {name: name for name in frame}
    cfl.import_log(cfl.ImportSettings(files=frame, **roles, out=folder / "log"))
    cfl.fit_dm(cfl.FitDmSettings(logs=folder / "log", trees=10, out=folder / "dm"))
    return cfl.load_reward_model(folder / "dm")


def random_texts(draw, count, vocabulary=50):
    return [
        " ".join(f"w{k}" for k in words) for words in draw.integers(vocabulary, size=(count, 6))
    ]


def predictions(model, frame):
    """The full and the blind prediction for each row."""
    inputs = [cfl.Input(x, [cfl.Candidate(y)]) for x, y in zip(frame["x"], frame["y"], strict=True)]
    return model.predict(Features(inputs))


def test_no_prediction_depends_on_a_rating_of_its_own_source(tmp_path):
    draw = np.random.default_rng(0)
    # These sources are not in their canonical form, which would fall into other folds.
    sources = [f"{text} e\u0301" for text in random_texts(draw, 300)]
    frame = pd.DataFrame({"x": sources, "y": random_texts(draw, 300), "reward": draw.random(300)})
    held_out = is_held_out(source_buckets(sources))
    altered = frame.assign(reward=frame["reward"].where(~held_out, 1 - frame["reward"]))
    before = predictions(fitted(frame, tmp_path / "before"), frame)
    after = predictions(fitted(altered, tmp_path / "after"), frame)
    full_is_unchanged, blind_is_unchanged = np.isclose(before, after, rtol=0, atol=1e-9).T
    assert full_is_unchanged[held_out].all()
    assert not full_is_unchanged[~held_out].any()
    assert blind_is_unchanged.all()


def test_the_reward_model_scores_any_pair(reward_models):
    model = cfl.load_reward_model(reward_models["stochastic"])
    outputs = ["good1 good2 good3 good4", "bad1 bad2 bad3 bad4", "", "☃"]
    good, bad, *strange = model([cfl.Input("s1 s2 s3 s4")] * 4, outputs)
    assert good > bad + 0.2
    assert all(0 <= value <= 1 for value in strange)


def test_fit_dm_reports_its_error_and_importances(run, logs):
    report = json.loads(run("fit-dm", logs["stochastic"], "--json", out="dm", trees=10).stdout)
    fit = report["out_of_fold"]
    assert fit["rmse"] < 0.8 * fit["rmse_of_mean"]
    assert fit["correlation"] > 0.6
    assert "decoder:lm" in report["importances"]
    assert sum(report["importances"].values()) == pytest.approx(1)


def test_a_large_log_is_sampled_with_a_warning(run, logs):
    result = run("fit-dm", logs["stochastic"], "--json", out="dm", trees=10, max_rows=100)
    assert "about 100 of 600 rows" in result.stderr
    assert 60 < json.loads(result.stdout)["out_of_fold"]["rows"] < 140


def test_a_damaged_reward_model_is_named(reward_models, tmp_path):
    arrays = (
        shutil.copytree(reward_models["stochastic"], tmp_path / "dm") / "regressors.safetensors"
    )
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(cfl.CflError, match=r"regressors\.safetensors is damaged"):
        cfl.load_reward_model(tmp_path / "dm")


@pytest.mark.parametrize("kind", ["mostly low", "mostly high", "clicks"])
def test_skewed_ratings_are_predicted_without_bias(kind, tmp_path):
    draw = np.random.default_rng(0)
    low = draw.beta(1.5, 6, 1500)
    rewards = {"mostly low": low, "mostly high": 1 - low, "clicks": 1.0 * (low > 0.3)}[kind]
    texts = {"x": random_texts(draw, 1500), "y": random_texts(draw, 1500)}
    frame = pd.DataFrame(texts | {"reward": rewards})
    predicted = predictions(fitted(frame, tmp_path), frame)
    assert predicted.mean() == pytest.approx(rewards.mean(), abs=0.005)


def test_the_fit_does_not_depend_on_the_number_of_threads(tmp_path):
    draw = np.random.default_rng(0)
    texts = {"x": random_texts(draw, 600, 5000), "y": random_texts(draw, 600, 5000)}
    frame = pd.DataFrame(texts | {"reward": draw.random(600)})
    fingerprints = set()
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            fingerprints.add(fitted(frame, tmp_path / str(threads)).fingerprint())
    assert len(fingerprints) == 1


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A log without lists, in which short sources are rated higher whatever their output."""
    folder, draw = tmp_path_factory.mktemp("chat"), random.Random(0)
    words = [draw.sample(range(200), draw.randint(2, 12)) for _ in range(1400)]
    frame = pd.DataFrame(
        {
            "x": [" ".join(f"s{word}" for word in some) for some in words],
            "y": [" ".join(f"{word}t" for word in some) for some in words],
            "reward": [1 - len(some) / 20 - draw.random() / 5 for some in words],
        }
    )
    return fitted(frame[:1200], folder), frame[1200:]


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("junk", ["empty", "one word", "cut", "unrelated"])
def test_junk_never_outscores_a_fair_translation(chat, junk, listed):
    model, frame = chat
    frame = frame[frame["x"].str.count(" ") > 2]
    fair = frame["y"].tolist()
    spoiled = {
        "empty": [""] * len(fair),
        "one word": ["Oui."] * len(fair),
        "cut": [" ".join(y.split()[: len(y.split()) // 2]) for y in fair],
        "unrelated": fair[1:] + fair[:1],
    }[junk]
    lists = [
        [cfl.Candidate(text) for text in pair] * listed for pair in zip(fair, spoiled, strict=True)
    ]
    inputs = list(map(cfl.Input, frame["x"], lists))
    assert (model(inputs, spoiled) < model(inputs, fair)).all()


def test_what_the_source_explains_is_not_credited_to_the_output(chat):
    model, frame = chat
    bare, inputs = replace(model, plausibility=None), list(map(cfl.Input, frame["x"]))
    fair, shortest = bare(inputs, frame["y"].tolist()), bare(inputs, ["1t 2t"] * len(frame))
    assert np.corrcoef(fair, frame["reward"])[0, 1] > 0.9
    assert (shortest - fair).mean() < 0.02
