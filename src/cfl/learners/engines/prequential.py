"""Fitting the effects on ever more of the rows, each time tested on the rows that come next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cfl.evaluation.output_dependence.p_values import prequential_p_value
from cfl.learners.engines.graded import GradeSums
from cfl.learners.engines.ratings import RatingContrasts
from cfl.learners.engines.regression import Effects, Prior, fit_effects, unexplained
from cfl.ridge import Vector

BLOCKS = 10
# Where each block of the order starts. The first has the rows that cannot judge.
BLOCK_STARTS = np.r_[-1, np.arange(BLOCKS) / BLOCKS]
# Words count only where ratings that they were not fitted on bear them out this clearly.
# Otherwise they would fit noise, and make the model slower to serve.
WORDS_P_VALUE = 0.02


@dataclass(frozen=True)
class Step:
    """The effects from all the rows before `start`, which the rows up to `end` can judge."""

    start: float
    end: float
    effects: Effects
    share: float
    """The share of all the feedback that comes before `start`."""


@dataclass(frozen=True)
class PrequentialFit:
    steps: list[Step]
    final: Effects
    """The effects from all the rows."""
    p_value: float
    """It is small where feedback follows what earlier feedback favours."""


class _Predictions:
    """Predictions of rows from the rows before them, with what they were to predict."""

    def __init__(self) -> None:
        self.predicted, self.observed = np.zeros(0), np.zeros(0)
        self.units = np.zeros(0, dtype=np.int64)

    def add(self, predicted: Vector, observed: Vector, units: NDArray[np.int64]) -> None:
        self.predicted = np.r_[self.predicted, predicted]
        self.observed, self.units = np.r_[self.observed, observed], np.r_[self.units, units]

    @property
    def p_value(self) -> float:
        return prequential_p_value(self.predicted * self.observed, self.units)


def fit_prequentially(
    ratings: Sequence[RatingContrasts], grades: Sequence[GradeSums], prior: Prior
) -> PrequentialFit:
    """Fit the effects before each block of the prequential order (Dawid 1984), and on all rows.

    `ratings` and `grades` have one item for each kind of feedback.
    """
    by_all, by_words, steps = _Predictions(), _Predictions(), []
    residuals = [rows.residuals() for rows in ratings]
    kinds: list[RatingContrasts | GradeSums] = [*ratings, *grades]
    positions = np.concatenate([np.zeros(0), *(kind.positions for kind in kinds)])
    words = None
    for start, end in pairwise([*BLOCK_STARTS[1:].tolist(), 1.0]):
        fitted = fit_effects(ratings, grades, prior, start, words)
        words = fitted.words
        effects = _with_proven_words(fitted, by_words)
        share = np.count_nonzero(positions < start) / max(len(positions), 1)
        steps.append(Step(start, end, effects, share))
        for rows, targets in zip(ratings, residuals, strict=True):
            so_far = rows.positions < end
            is_next = so_far & (rows.positions >= start)
            block, roots = rows.take(is_next), np.sqrt(rows.weights[is_next])
            by_dense = rows.dense @ fitted.dense
            predicted = by_dense[is_next] + _word_scores(block, effects)
            by_all.add(roots * predicted, roots * targets[is_next], block.units)
            remaining = unexplained(targets[so_far], by_dense[so_far])[is_next[so_far]]
            by_words.add(roots * _word_scores(block, fitted), roots * remaining, block.units)
        for sums in grades:
            is_next = (sums.positions >= start) & (sums.positions < end)
            scores = sums.change_moments[is_next] @ fitted.dense
            by_all.add(scores, np.ones(len(scores)), sums.units[is_next])
    final = _with_proven_words(fit_effects(ratings, grades, prior, earlier_words=words), by_words)
    return PrequentialFit(steps, final, by_all.p_value)


def _word_scores(rows: RatingContrasts, effects: Effects) -> Vector:
    return np.zeros(len(rows.rewards)) if effects.words is None else rows.words @ effects.words


def _with_proven_words(effects: Effects, by_words: _Predictions) -> Effects:
    """Drop the words' effects, or scale them by the slope that their predictions have had.

    The penalty shrinks them, and that slope gives a strong effect its true size back.
    """
    if effects.words is None or by_words.p_value >= WORDS_P_VALUE:
        return replace(effects, words=None)
    slope = by_words.predicted @ by_words.observed / (by_words.predicted @ by_words.predicted)
    return replace(effects, words=slope * effects.words)
