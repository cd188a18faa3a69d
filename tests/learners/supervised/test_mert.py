"""MERT against exhaustive search."""

from itertools import combinations, product

import numpy as np
import pytest

from cfl.learners.supervised.mert import line_search, mert
from cfl.rewards.corpus_metrics import bleu_of_totals


class Lists:
    """Random lists with two features, and BLEU's statistics."""

    def __init__(self, seed, sentences, longest):
        draw = np.random.default_rng(seed)
        self.row = np.repeat(np.arange(sentences), draw.integers(1, longest + 1, sentences))
        self.base, self.features = (
            draw.normal(size=len(self.row)),
            draw.normal(size=(len(self.row), 2)),
        )
        ranges = [(8, 12, 2), (1, 8, 4), (8, 9, 4)]
        counts = [draw.integers(low, high, (len(self.row), n)) for low, high, n in ranges]
        self.statistics = np.hstack(counts).astype(float)

    def bleu(self, weights):
        is_own = self.row == np.unique(self.row)[:, None]
        scores = np.where(is_own, self.base + self.features @ weights, -np.inf)
        return bleu_of_totals(self.statistics[scores.argmax(1)].sum(0))

    def best_bleu(self):
        """Ties between rivals cut the plane into cells, and each cell touches a crossing of two."""
        rivals = [p for p in combinations(range(len(self.row)), 2) if np.ptp(self.row[[*p]]) == 0]
        first, second = np.array(rivals).T
        normals, gaps = (
            self.features[first] - self.features[second],
            self.base[second] - self.base[first],
        )
        return max(
            self.bleu(np.linalg.solve(normals[[*ties]], gaps[[*ties]] + sides))
            for ties in combinations(range(len(rivals)), 2)
            for sides in product((-1e-6, 1e-6), repeat=2)
        )


@pytest.mark.parametrize("seed", range(5))
def test_the_line_search_finds_the_best_step(seed):
    lists = Lists(seed, sentences=12, longest=6)
    step, score = line_search(lists.base, lists.features[:, 0], lists.statistics, lists.row)
    assert lists.bleu([step, 0]) == pytest.approx(score)
    assert score >= max(lists.bleu([other, 0]) for other in np.linspace(-20, 20, 2001)) - 1e-9


def test_mert_mostly_finds_the_best_weights():
    shortfalls = []
    for seed in range(20):
        lists = Lists(seed, sentences=8, longest=4)
        weights, scores = mert(lists.base, lists.features, lists.statistics, lists.row, seed)
        assert lists.bleu(weights) == pytest.approx(scores[-1])
        shortfalls.append(lists.best_bleu() - scores[-1])
    # It is a local search, and so few sentences make a rough surface.
    assert min(shortfalls) > -1e-9
    assert sum(shortfall < 1e-9 for shortfall in shortfalls) >= 15
