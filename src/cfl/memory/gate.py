"""The gate: will a proposal save its next editor more changes than it causes?

It is a Bayesian logistic regression. Its prior is what held for other engines and editors, and each
correction moves it toward these.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Matrix = NDArray[np.float64]
# How far a log may differ from the prior: in its odds for all proposals, in its trust in the
# prior's ranking, and in each feature's weight.
ODDS_SPREAD, TRUST_SPREAD, WEIGHT_SPREAD = 1.0, 0.2, 0.3
# A proposal passes if its log-odds, less this many standard errors, exceed the margin.
CAUTION, MARGIN = 0.5, 0.2
# Those that the prior finds hopeless are many, and would decide the fit.
HOPELESS = -2.5
LATEST_OUTCOMES = 8000
# It closes while its last hundred or so suggestions have cost more words than this, in all.
TOLERATED_LOSS, FADING, MOST_FOR_ONE = 5.0, 0.99, 5
MAX_STEPS, CONVERGED = 30, 0.2


@dataclass(frozen=True)
class Prior:
    intercept: float
    weights: Mapping[str, tuple[float, float]]
    """For each feature, its usual value and its weight."""


class Gate:
    def __init__(self, prior: Prior) -> None:
        self._usual, self._prior_weights = np.array(list(prior.weights.values())).T
        self._prior = prior
        spreads = np.r_[ODDS_SPREAD, np.full(len(self._usual), WEIGHT_SPREAD), TRUST_SPREAD]
        self._start_from(np.r_[np.zeros(len(spreads) - 1), 1.0], np.diag(spreads**-2))
        self._outcomes = np.zeros((0, len(spreads) + 2))
        self._new: list[Matrix] = []
        self.balance = 0.0
        """The words that its latest suggestions saved, or would have had it been open."""

    @property
    def is_open(self) -> bool:
        return self.balance >= -TOLERATED_LOSS

    def add_to_balance(self, saved_words: int) -> None:
        self.balance = FADING * self.balance + max(-MOST_FOR_ONE, min(saved_words, MOST_FOR_ONE))

    def stored(self) -> dict[str, Any]:
        """Give what it has learned, as JSON values."""
        posterior = {"weights": self.weights.tolist(), "precision": self.precision.tolist()}
        prior = {"intercept": self._prior.intercept, "weights": dict(self._prior.weights)}
        return {"prior": prior, "posterior": posterior, "balance": self.balance}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Gate":
        """It goes on learning from there."""
        gate, posterior = cls(Prior(**stored["prior"])), stored["posterior"]
        gate._start_from(np.array(posterior["weights"]), np.array(posterior["precision"]))
        gate.balance = stored["balance"]
        return gate

    def _start_from(self, weights: Matrix, precision: Matrix) -> None:
        self.weights, self.precision = self._start = weights, precision
        self._covariance = np.linalg.inv(precision)

    def _design(self, features: Matrix) -> Matrix:
        centred = features - self._usual
        prior_odds = self._prior.intercept + centred @ self._prior_weights
        return np.c_[np.ones(len(features)), centred, prior_odds]

    def savings(self, features: Matrix) -> Matrix:
        """Give the share of its own size that each of P proposals is expected to save, [P].

        It is 0 for one that does not pass.
        """
        design = self._design(features)
        errors = np.sqrt((design @ self._covariance * design).sum(1))
        odds = design @ self.weights - CAUTION * errors
        return np.where((odds > MARGIN) & (design[:, -1] > HOPELESS), np.tanh(odds / 2), 0.0)

    def note(self, features: Matrix, savings: Matrix) -> None:
        """Note the share that each of one request's proposals would have saved, from -1 to 1."""
        design = self._design(features)
        counts = (design[:, -1] > HOPELESS) & (savings != 0)
        # One request's proposals overlap, and share an editor.
        weights = np.abs(savings[counts]) / np.sqrt(max(counts.sum(), 1))
        self._new.append(np.c_[design[counts], savings[counts] > 0, weights])

    def refit(self) -> None:
        """Learn from the outcomes that have been noted."""
        self._outcomes = np.concatenate([self._outcomes, *self._new])[-LATEST_OUTCOMES:]
        self._new = []
        design, paid, counts = self._outcomes[:, :-2], *self._outcomes[:, -2:].T
        self.weights, self.precision = fit_logistic(
            design, paid, counts, *self._start, self.weights
        )
        self._covariance = np.linalg.inv(self.precision)


def fit_logistic(
    design: Matrix, labels: Matrix, counts: Matrix, mean: Matrix, precision: Matrix, start: Matrix
) -> tuple[Matrix, Matrix]:
    """Give the mode and the precision of the posterior under a Gaussian prior, by Newton's method.

    It goes on from `start`, which after a few new rows is a step or two from the mode.
    """
    weights = start
    for _ in range(MAX_STEPS):
        chances = expit(design @ weights)
        hessian = precision + design.T * (counts * chances * (1 - chances)) @ design
        gradient = design.T @ (counts * (chances - labels)) + precision @ (weights - mean)
        step = np.linalg.solve(hessian, gradient)
        largest_change = np.abs(design @ step).max(initial=0)
        # A whole step can overshoot where the chances are near 0 or 1.
        weights = weights - step / max(1, largest_change / 2)
        if largest_change < CONVERGED:
            break
    return weights, hessian
