import itertools
import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sacrebleu
from scipy.sparse import csr_array
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

import cfl
from cfl.evaluation.held_out import is_held_out
from cfl.features.space import Features, FeatureSpace
from cfl.features.sparse import SPARSE_SIZE
from cfl.logging.store import Log
from cfl.rewards.asking import ask
from cfl.rewards.base import FitOptions
from cfl.rewards.corpus_metrics import CorpusMetric, bleu_of_totals
from cfl.rewards.forest.cross_fitting import cross_fit, shown_examples
from cfl.rewards.forest.regressor import Examples
from cfl.rewards.forest.ridge import solve_closely, solve_roughly
from cfl.rewards.forest.training import choose_exponent, export_forest, fit_regressor, fitting
from cfl.rewards.simulated import SentenceMetric
from cfl.storage.folds import FOLDS


def sentences(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices("abc", k=draw.randint(1, 12))) for _ in range(count)]


def plain_examples(dense, words):
    return Examples(dense, words, dense[:, :1], words * 0, np.arange(len(dense)), dense[:, :0])


@pytest.mark.parametrize("name", ["bleu", "chrf", "ggleu"])
def test_a_perfect_output_scores_exactly_one(name):
    metric = SentenceMetric(name)
    assert metric("two words", "two words") == 1
    assert metric("two words.", "two words .") == 1
    assert metric("", "two words") == 0


def test_sentence_scores_are_sacrebleus():
    output, reference = "the cat sat, purring", "the cat sat on the mat"
    bleu = sacrebleu.sentence_bleu(output, [reference], smooth_method="add-k").score
    assert SentenceMetric("bleu")(output, reference) == pytest.approx(bleu / 100)
    chrf = sacrebleu.sentence_chrf(output, [reference]).score
    assert SentenceMetric("chrf")(output, reference) == pytest.approx(chrf / 100)


@pytest.mark.parametrize("tokenize", ["13a", "intl", "char"])
def test_sentence_bleu_is_sacrebleus_on_awkward_texts(tokenize):
    draw = random.Random(0)
    pieces = [*"aab1.,-    \t\n", "&amp;", "<skipped>", "-\n"]
    for count in (1, 2, 3):
        metric = SentenceMetric("bleu", tokenize, count)
        theirs = sacrebleu.BLEU(tokenize=tokenize, smooth_method="add-k", effective_order=True)
        for _ in range(200):
            output, *truths = (
                f"a{''.join(draw.choices(pieces, k=draw.randint(0, 20)))}{end}"
                for end in "abbb"[: count + 1]
            )
            expected = theirs.sentence_score(output, truths).score / 100
            assert metric(output, tuple(truths)) == round(expected, 12)


def test_ggleu_agrees_with_nltk():
    gleu = pytest.importorskip("nltk.translate.gleu_score").sentence_gleu
    metric = SentenceMetric("ggleu")
    for output, reference in zip(sentences(200, 0), sentences(200, 1), strict=True):
        assert metric(output, reference) == pytest.approx(gleu([reference.split()], output.split()))


def test_corpus_scores_are_sacrebleus():
    outputs, references = sentences(50, 0), sentences(50, 1)
    for name, peer in (("chrf", sacrebleu.corpus_chrf), ("bleu", sacrebleu.corpus_bleu)):
        metric = CorpusMetric(name)
        statistics = metric.statistics(outputs, references)
        assert metric.score(statistics) == pytest.approx(peer(outputs, [references]).score)
    assert bleu_of_totals(statistics.sum(0)) == pytest.approx(metric.score(statistics))


def test_randomisation_approaches_the_exact_permutation_test():
    metric, references = CorpusMetric("bleu"), sentences(8, 0)
    first, second = (metric.statistics(sentences(8, seed), references) for seed in (1, 2))
    swaps = np.array(list(itertools.product([False, True], repeat=8)))[..., None]
    gaps = [
        abs(metric.score(np.where(s, second, first)) - metric.score(np.where(s, first, second)))
        for s in swaps
    ]
    exact = np.mean(np.array(gaps) >= gaps[0] - 1e-9)
    assert 0.05 < exact < 0.95
    assert metric.p_value(first, second, 5000, 0) == pytest.approx(exact, abs=0.025)
    assert metric.p_value(first, first, 100, 0) == 1


def test_the_interval_of_a_gain_is_as_wide_as_sentences_and_seeds_make_it():
    metric, references = CorpusMetric("bleu"), sentences(4000, 0)
    first, second = (metric.statistics(sentences(4000, seed), references) for seed in (1, 2))
    parts = list(zip(np.split(first, 40), np.split(second, 40), strict=True))
    gains = [metric.score(after) - metric.score(before) for before, after in parts]
    widths = [np.ptp(metric.gain_interval(before, [after])) for before, after in parts[:4]]
    assert np.mean(widths) == pytest.approx(2 * 1.96 * np.std(gains), rel=0.25)
    before, perfect = parts[0][0], metric.statistics(references[:100], references[:100])
    assert metric.gain_interval(before, [before]) == (0, 0)
    low, high = metric.gain_interval(before, [before, perfect])
    assert low == 0
    assert high == pytest.approx(100 - metric.score(before), rel=0.05)


@pytest.mark.parametrize("answer", [[0.5], [0.5, 1.2], [0.5, float("nan")]])
def test_a_bad_answer_from_feedback_is_refused(answer):
    with pytest.raises(cfl.CflError, match="The feedback"):
        ask(lambda *_: answer, [cfl.Input("a")] * 2, ["x", "y"])


def test_the_stored_forest_predicts_as_scikit_learn_does():
    draw = np.random.default_rng(0)
    features = draw.normal(size=(400, 5)).astype(np.float32)
    forest = RandomForestRegressor(7, random_state=0).fit(features[:300], draw.random(300))
    np.testing.assert_allclose(export_forest(forest).predict(features), forest.predict(features))


def test_no_prediction_depends_on_a_rating_of_its_own_source(logs):
    rows = next(Log(logs["deterministic"]).rated_rows())
    features = Features(rows.inputs)
    space = FeatureSpace.fit(features)
    examples, folds = shown_examples(space, rows.inputs, rows.texts), rows.buckets % FOLDS
    held_out = is_held_out(rows.buckets)
    altered = np.where(held_out, 1 - rows.rewards, rows.rewards)
    before, after = (
        cross_fit(space, examples, rewards, folds, FitOptions(trees=10)).model
        for rewards in (rows.rewards, altered)
    )
    unchanged, blind = np.isclose(
        before.predict(features), after.predict(features), rtol=0, atol=1e-9
    ).T
    assert unchanged[held_out[features.row]].all()
    assert not unchanged[(rows.buckets % FOLDS == 1)[features.row]].all()
    assert blind.all()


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


def test_only_skewed_graded_rewards_are_fitted_by_their_roots():
    random = np.random.default_rng(0)
    graded = random.beta(1.5, 6, 2000)
    clicks = (random.random(2000) < 0.05).astype(float)
    assert [choose_exponent(r) for r in (graded, 1 - graded, clicks, np.ones(9))] == [2, 1, 1, 1]
    dense, words = random.normal(size=(2000, 2)).astype(np.float32), csr_array((2000, SPARSE_SIZE))
    regressor, _ = fit_regressor(plain_examples(dense, words), graded, 2.0, 10, 0)
    fresh = random.normal(size=(2000, 2)).astype(np.float32)
    assert regressor.predict(plain_examples(fresh, words)).mean() == pytest.approx(
        graded.mean(), abs=0.005
    )


def test_the_fit_does_not_depend_on_the_number_of_threads():
    draw, rows = np.random.default_rng(0), 3000
    places = np.repeat(np.arange(rows), 20), draw.integers(SPARSE_SIZE, size=20 * rows)
    words = csr_array((np.ones(20 * rows, np.float32), places), shape=(rows, SPARSE_SIZE))
    dense, rewards, fitted = draw.normal(size=(rows, 3)).astype(np.float32), draw.random(rows), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"), fitting():
            fitted.append(
                fit_regressor(plain_examples(dense, words), rewards, 2.0, 10, 0)[0].linear.dense
            )
    np.testing.assert_array_equal(*fitted)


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
    frame[:1200].to_csv(folder / "chat.csv")
    roles = {name: name for name in frame}
    cfl.import_log(cfl.ImportSettings(files=folder / "chat.csv", **roles, out=folder / "log"))
    cfl.fit_dm(cfl.FitDmSettings(logs=folder / "log", trees=10, out=folder / "dm"))
    return cfl.load_reward_model(folder / "dm"), frame[1200:]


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


@pytest.mark.parametrize("has_intercept", [True, False])
def test_the_rough_regression_predicts_as_the_close_one(has_intercept):
    random = np.random.default_rng(0)
    words = csr_array(random.random((3000, 500)) < 0.9 / np.arange(1, 501), dtype=float)
    targets = 3 + words @ random.normal(size=500) + random.normal(size=3000)
    close, rough = (
        words @ weights + intercept
        for weights, intercept in (
            solve_closely(words.copy(), targets, 24.0, has_intercept),
            solve_roughly(words.astype("f4"), targets, 24.0, has_intercept),
        )
    )
    assert np.abs(rough - close).mean() < 0.02 * close.std()
    weights, intercept = solve_roughly(words.astype("f4"), np.ones(3000), 2.0, True)
    assert words @ weights + intercept == pytest.approx(1)
