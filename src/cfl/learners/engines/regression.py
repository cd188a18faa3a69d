"""The posterior of each feature's effect on a rating, in units of the ratings' noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array, vstack
from scipy.sparse.linalg import lsmr

from cfl.features.choice_space import CONTEXT_PREFIX, ChoiceSpace
from cfl.features.dense import DECODER_PREFIX, PLACES
from cfl.features.engines import ENGINE_PREFIX
from cfl.features.sparse import SPARSE_SIZE
from cfl.learners.engines.contrasts import Contrasts

Vector = NDArray[np.float64]
REQUEST_PENALTY, WORD_PENALTY = 30.0, 3.0
MIN_CLIP = 1.5


@dataclass(frozen=True)
class Beliefs:
    """Before any rating, in deviations of a rating. benchmarks/engines.py tunes these."""

    agreement: float = 0.06
    """The effect of agreeing with the other engines."""
    length: float = 0.015
    engines: float = 0.2
    """How far the engines spread."""
    doubt: float = 1.2
    """The deviation of the logarithm of any group's spread."""


BELIEFS = Beliefs()


@dataclass(frozen=True)
class Effects:
    dense: Vector
    error: Vector
    words: Vector | None = None
    """[SPARSE_SIZE]."""


@dataclass(frozen=True)
class Prior:
    """Each is [D]. The ratings also decide how far the effects of one group spread."""

    mean: Vector
    spread: Vector
    group: NDArray[np.intp]

    @classmethod
    def of(cls, space: ChoiceSpace) -> "Prior":
        def belief(name: str) -> tuple[float, float, str]:
            if name == "consensus":
                return BELIEFS.agreement, BELIEFS.agreement * 2 / 3, name
            if name.startswith(ENGINE_PREFIX):
                return 0.0, BELIEFS.engines, "engines"
            if name.startswith(CONTEXT_PREFIX):
                return 0.0, 0.02, f"column {space.contexts[int(name.split(':')[1])].column}"
            if name in ("score", *PLACES) or name.startswith(DECODER_PREFIX):
                return 0.0, 0.1, "outside"
            return BELIEFS.length if name == "length" else 0.0, 0.02, "text"

        means, spreads, groups = zip(*map(belief, space.names), strict=True)
        return cls(np.array(means), np.array(spreads), np.unique(groups, return_inverse=True)[1])

    @property
    def effects(self) -> Effects:
        return Effects(self.mean, self.spread)


def residuals_of(rows: Contrasts) -> Vector:
    """Ratings less what their requests explain, with a deviation of 1 and no long tail.

    A long text draws larger penalties, and one grave error would outweigh a hundred ratings. The
    clip widens with the log, so that in the end the mean rating is what counts.
    """
    alike = [_mean_of_others(rows.rewards, group) for group in rows.groups.T]
    known = _standard(np.column_stack([rows.of_request, *alike]))
    left = rows.rewards - _ridge(known, rows.rewards, REQUEST_PENALTY)
    size = np.maximum(_ridge(known, abs(left), 3 * REQUEST_PENALTY), 0.4 * abs(left).mean())
    clip = max(MIN_CLIP, np.sqrt(len(left)) / 30)
    return _standard(_standard(left / np.maximum(size, 1e-6)).clip(-clip, clip))


def fit_effects(
    measures: Sequence[Contrasts], graded: tuple[Vector, Vector], prior: Prior
) -> Effects:
    """From each kind of rating, and from the XᵀX [D, D] and Xᵀy [D] of graded lists."""
    measures = [rows for rows in measures if len(rows.rewards) > 1]
    targets = list(map(residuals_of, measures))
    gram, pull = graded
    for rows, own in zip(measures, targets, strict=True):
        weights = rows.weights * rows.weights.sum() / max(rows.weights @ rows.weights, 1e-12)
        weighted = rows.dense.T * weights
        gram, pull = gram + weighted @ rows.dense, pull + weighted @ own
    dense, error = _posterior(gram, pull - gram @ prior.mean, prior)
    if not measures:
        return Effects(dense, error)
    left = [
        unexplained(own, rows.dense @ dense) * rows.weights
        for rows, own in zip(measures, targets, strict=True)
    ]
    words = vstack([rows.words for rows in measures], "csr")
    return Effects(dense, error, _word_effects(words, np.concatenate(left)))


def unexplained(ratings: Vector, predicted: Vector) -> Vector:
    """Corrections show effects more sharply than ratings do, and words must not undo them."""
    slope = float(ratings @ predicted) / max(float(predicted @ predicted), 1e-12)
    return ratings - np.clip(slope, 0, 1) * predicted


def _posterior(gram: Vector, pull: Vector, prior: Prior) -> tuple[Vector, Vector]:
    """Each effect's mean and deviation, where each group's spread is the likeliest."""

    def posterior(log_scales: Vector) -> tuple[Vector, Vector, Vector]:
        spread = prior.spread * np.exp(log_scales)[prior.group]
        covariance = np.linalg.inv(gram * np.outer(spread, spread) + np.eye(len(spread))).astype(
            float
        )
        return spread, covariance @ (spread * pull), covariance

    def loss(log_scales: Vector) -> tuple[float, Vector]:
        """The negated log of the evidence and of the spreads' own prior, with its gradient."""
        spread, mean, covariance = posterior(log_scales)
        evidence = mean @ (spread * pull) + np.linalg.slogdet(covariance)[1]
        slope = np.bincount(prior.group, mean**2 + covariance.diagonal() - 1)
        doubt = log_scales / BELIEFS.doubt**2
        return (doubt @ log_scales - evidence) / 2, doubt - slope

    start = np.zeros(prior.group.max() + 1)
    best = minimize(loss, start, jac=True, bounds=[(-4, 5)] * len(start), tol=1e-5).x
    spread, mean, covariance = posterior(best)
    return prior.mean + spread * mean, spread * np.sqrt(covariance.diagonal())


def _word_effects(words: csr_array, targets: Vector) -> Vector:
    effects, used = np.zeros(SPARSE_SIZE), np.bincount(words.indices, minlength=SPARSE_SIZE) > 0
    if words.nnz:
        columns = (np.cumsum(used, dtype=np.int32) - 1)[words.indices]
        design = csr_array((words.data, columns, words.indptr), (len(targets), used.sum()), float)
        typical = design.data @ design.data / np.count_nonzero(np.diff(words.indptr))
        effects[used] = lsmr(design, targets, np.sqrt(WORD_PENALTY * typical), 1e-4, 1e-4)[0]
    return effects


def _mean_of_others(values: Vector, groups: Sequence[int] | NDArray[np.int64]) -> Vector:
    member, above = np.unique(groups, return_inverse=True)[1], values - values.mean()
    if member.max() == 0:
        return np.zeros(len(values))
    return (np.bincount(member, above)[member] - above) / (np.bincount(member)[member] + 1)


def _standard(values: Vector) -> Vector:
    known = np.ma.masked_invalid(values)
    return np.ma.filled((known - known.mean(0)) / np.maximum(known.std(0), 1e-6), 0.0)


def _ridge(standard: Vector, targets: Vector, penalty: float) -> Vector:
    gram = standard.T @ standard + penalty * np.eye(standard.shape[1])
    return targets.mean() + standard @ np.linalg.solve(gram, standard.T @ targets)
