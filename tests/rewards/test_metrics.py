"""The metrics, and the check of a user's reward."""

import itertools
import random

import numpy as np
import pytest
import sacrebleu

import cfl
from cfl.rewards.asking import ask
from cfl.rewards.corpus_metrics import CorpusMetric, bleu_of_totals
from cfl.rewards.simulated import SentenceMetric


def sentences(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices("abc", k=draw.randint(1, 12))) for _ in range(count)]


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
