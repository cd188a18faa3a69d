"""Corrections, marks and preferences as further rows of the regression among engines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfl.features.choice_space import ChoiceSpace
from cfl.features.space import Features
from cfl.logging.feedback.survey import Survey
from cfl.storage.folds import FOLDS

MAX_LESSONS = 20_000


@dataclass(frozen=True)
class GradedSums:
    """XᵀX as [F, D, D] and Xᵀy as [F, D], for F folds. A graded list counts as one rating."""

    gram: NDArray[np.float64]
    pull: NDArray[np.float64]

    @classmethod
    def of(cls, surveys: Sequence[Survey], space: ChoiceSpace, seed: int) -> "GradedSums":
        size = len(space.names)
        gram, pull = np.zeros((FOLDS, size, size)), np.zeros((FOLDS, size))
        for survey in surveys:
            products = _products(survey, space, seed)
            # Each kind's grades get a deviation of 1, as the ratings have.
            deviation = np.sqrt(products[:, -2, -2].sum() / max(products[:, -1, -1].sum(), 1e-9))
            if deviation > 1e-9:
                gram += products[:, :size, :size]
                pull += products[:, :size, -2] / deviation
        return cls(gram, pull)

    def of_folds(self, folds: NDArray[np.int64]) -> "GradedSums":
        return GradedSums(self.gram[folds], self.pull[folds])


def _products(survey: Survey, space: ChoiceSpace, seed: int) -> NDArray[np.float64]:
    """Σzzᵀ by fold, where z holds the features and the grade less their list's means, and 1."""
    products = np.zeros((FOLDS, len(space.names) + 2, len(space.names) + 2))
    for block in (b for log in survey.logs for b in survey.blocks(log, MAX_LESSONS, seed)):
        lists = Features(block.rows.inputs)
        features = np.split(space.dense(lists), lists.starts[1:])
        lessons = zip(block.lessons, block.weights, block.rows.buckets % FOLDS, strict=True)
        for item, dense, (lesson, weight, fold) in zip(
            lists.inputs, features, lessons, strict=True
        ):
            grades = lesson.grades([candidate.text for candidate in item.candidates])
            if len(z := np.c_[dense, grades][np.isfinite(grades)]) > 1:
                z = np.c_[z - z.mean(0), np.ones(len(z))]
                products[fold] += weight * z.T @ z / len(z)
    return products
