"""Fitting the effects on ever more of the rows, each time tested on the rows that come next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cfl.evaluation.dependence import prequential_p_value
from cfl.learners.engines.contrasts import Contrasts
from cfl.learners.engines.graded import Graded
from cfl.learners.engines.regression import (
    Effects,
    Prior,
    Vector,
    fit_effects,
    residuals_of,
    unexplained,
)

BLOCKS = 10
# Where each block of turns starts. The first holds the rows that cannot judge.
STARTS = [-1.0, *(np.arange(BLOCKS) / BLOCKS).tolist()]
# Words count only where ratings that they were not fitted on bear them out this clearly.
WORDS_P_VALUE = 0.02
MAX_TRUST_IN_WORDS = 4.0


@dataclass(frozen=True)
class Step:
    """The effects from all the turns before `start`, which the turns up to `end` can judge."""

    start: float
    end: float
    effects: Effects
    share: float
    """Of the feedback, in those earlier turns."""


@dataclass(frozen=True)
class FitsInTurn:
    steps: list[Step]
    final: Effects
    """From all the rows."""
    p_value: float
    """Of the evidence that feedback follows what earlier feedback favours."""


class _Record:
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


def fit_in_turn(
    measures: Sequence[Contrasts], graded: Sequence[Graded], prior: Prior
) -> FitsInTurn:
    """`measures` holds the rows of each kind of rating."""
    whole, of_words, steps = _Record(), _Record(), []
    residuals = list(map(residuals_of, measures))
    turns = np.concatenate(
        [np.zeros(0), *(one.turns for one in measures), *(one.turns for one in graded)]
    )
    for start, end in zip(STARTS[1:], [*STARTS[2:], 1.0], strict=True):
        fitted = _fitted_before(start, measures, graded, prior)
        effects = _with_trust(fitted, of_words)
        steps.append(Step(start, end, effects, float((turns < start).sum() / max(len(turns), 1))))
        for rows, residual in zip(measures, residuals, strict=True):
            is_next = (rows.turns >= start) & (rows.turns < end)
            own, root = rows.take(is_next), np.sqrt(rows.weights[is_next])
            by_features, so_far = rows.dense @ fitted.dense, rows.turns < end
            predicted = by_features[is_next] + _by_words(own, effects)
            whole.add(root * predicted, root * residual[is_next], own.units)
            left = unexplained(residual[so_far], by_features[so_far])[is_next[so_far]]
            of_words.add(root * _by_words(own, fitted), root * left, own.units)
        for lists in graded:
            is_next = (lists.turns >= start) & (lists.turns < end)
            scores = lists.news[is_next] @ fitted.dense
            whole.add(scores, np.ones(len(scores)), lists.units[is_next])
    final = _with_trust(_fitted_before(1.0, measures, graded, prior), of_words)
    return FitsInTurn(steps, final, whole.p_value)


def _fitted_before(
    turn: float, measures: Sequence[Contrasts], graded: Sequence[Graded], prior: Prior
) -> Effects:
    gram, pull = np.zeros((len(prior.mean), len(prior.mean))), np.zeros(len(prior.mean))
    for own_gram, own_pull in (lists.before(turn) for lists in graded):
        gram, pull = gram + own_gram, pull + own_pull
    return fit_effects([rows.take(rows.turns < turn) for rows in measures], (gram, pull), prior)


def _by_words(rows: Contrasts, effects: Effects) -> Vector:
    return np.zeros(len(rows.rewards)) if effects.words is None else rows.words @ effects.words


def _with_trust(effects: Effects, of_words: _Record) -> Effects:
    """The words count by the slope that their earlier predictions have had."""
    if effects.words is None or of_words.p_value >= WORDS_P_VALUE:
        return replace(effects, words=None)
    slope = of_words.predicted @ of_words.observed / (of_words.predicted @ of_words.predicted)
    return replace(effects, words=min(float(slope), MAX_TRUST_IN_WORDS) * effects.words)
