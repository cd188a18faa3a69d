"""Corpus BLEU and chrF from per-sentence statistics, and the significance of a difference."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import CHRF

from cfl.records import Reference
from cfl.rewards.references import canonical_references, new_bleu
from cfl.texts import canonical

Statistics = NDArray[np.float64]
TRIALS_AT_ONCE = 500
RESAMPLES = 1000


class CorpusMetric:
    """sacrebleu's "bleu" or "chrf"."""

    def __init__(self, name: str, tokenize: str = "13a") -> None:
        # force: n-best lists are often tokenised, which sacrebleu would complain of.
        self._metric = new_bleu(tokenize, force=True) if name == "bleu" else CHRF()

    @property
    def signature(self) -> str:
        return str(self._metric.get_signature())

    def statistics(self, outputs: Sequence[str], references: Sequence[Reference]) -> Statistics:
        """Return a row for each sentence. Rows add up to the statistics of a corpus."""
        texts = list(map(canonical, outputs))
        by_sentence = [canonical_references(reference) for reference in references]
        by_file = list(zip(*by_sentence, strict=True))
        return np.array(self._metric._extract_corpus_statistics(texts, by_file), dtype=float)

    def score(self, statistics: Statistics) -> float:
        return self._score(statistics.sum(0))

    def p_value(self, first: Statistics, second: Statistics, trials: int, seed: int) -> float:
        """Test two systems by two-sided approximate randomisation. Equal systems get p = 1."""
        observed = abs(self.score(first) - self.score(second))
        change = second - first
        change = change[change.any(axis=1)]
        first_total, second_total = first.sum(0), second.sum(0)
        random = np.random.default_rng(seed)
        as_large = 0
        for done in range(0, trials, TRIALS_AT_ONCE):
            swaps = random.integers(2, size=(min(TRIALS_AT_ONCE, trials - done), len(change)))
            for moved in swaps.astype(float) @ change:
                difference = self._score(first_total + moved) - self._score(second_total - moved)
                as_large += abs(difference) >= observed - 1e-9
        return (as_large + 1) / (trials + 1)

    def gain_interval(
        self, first: Statistics, runs: Sequence[Statistics], seed: int = 0
    ) -> tuple[float, float]:
        """Return a 95% interval of the runs' mean gain, by a bootstrap of sentences and runs."""
        random, gains = np.random.default_rng(seed), []
        for _ in range(RESAMPLES):
            counts = np.bincount(random.integers(len(first), size=len(first)), minlength=len(first))
            drawn = random.integers(len(runs), size=len(runs))
            after = np.mean([self._score(counts @ runs[run]) for run in drawn])
            gains.append(after - self._score(counts @ first))
        low, high = np.quantile(gains, [0.025, 0.975]).tolist()
        return low, high

    def _score(self, totals: Statistics) -> float:
        return float(self._metric._compute_score_from_stats(totals.tolist()).score)


def bleu_of_totals(totals: Statistics) -> NDArray[np.float64]:
    """Return the unsmoothed BLEU of each row of summed statistics, thousands at a time."""
    length, reference_length, matched, counted = np.split(totals, [1, 2, 6], axis=-1)
    precision = np.log(np.maximum(matched, 1e-9) / np.maximum(counted, 1)).mean(-1)
    brevity = np.minimum(1 - reference_length / np.maximum(length, 1), 0)[..., 0]
    return 100 * np.exp(precision + brevity)
