"""The posterior of each feature's effect on a rating, in units of the ratings' noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array, vstack

from cfl.features.choice_space import CONTEXT_PREFIX, ChoiceSpace
from cfl.features.dense import DECODER_PREFIX, PLACES
from cfl.features.engines import ENGINE_PREFIX
from cfl.learners.engines.graded import GradeSums
from cfl.learners.engines.ratings import RatingContrasts
from cfl.ridge import Vector, sparse_ridge, without_empty_columns

# As a multiple of a typical row's sum of squares.
WORD_PENALTY = 3.0
# The priors are in deviations of a rating. benchmarks/engines.py tunes the first three.
# With few ratings, the belief that agreeing with the other engines is good makes better choices.
AGREEMENT_MEAN = 0.06
ENGINE_SPREAD = 0.2
# The deviation of the logarithm of any group's spread.
SPREAD_DOUBT = 1.2
OUTSIDE_SCORE_SPREAD, OTHER_SPREAD = 0.1, 0.02


@dataclass(frozen=True)
class Effects:
    dense: Vector
    error: Vector
    """[D]: the posterior's mean and deviation for each dense feature."""
    words: Vector | None = None
    """[SPARSE_SIZE]: the effects of the word features, if they count."""


@dataclass(frozen=True)
class Prior:
    """Each field is [D]. The ratings also decide how far the effects of one group spread."""

    mean: Vector
    spread: Vector
    group: NDArray[np.intp]


def prior_for(space: ChoiceSpace) -> Prior:
    """Return what is believed of each feature's effect before any rating."""
    means, spreads, groups = [], [], []
    for name in space.names:
        mean, spread, group = 0.0, OTHER_SPREAD, "text"
        if name == "consensus":
            mean, spread, group = AGREEMENT_MEAN, AGREEMENT_MEAN * 2 / 3, name
        elif name.startswith(ENGINE_PREFIX):
            spread, group = ENGINE_SPREAD, "engines"
        elif name.startswith(CONTEXT_PREFIX):
            group = f"column {space.contexts[int(name.split(':')[1])].column}"
        elif name in ("score", *PLACES) or name.startswith(DECODER_PREFIX):
            spread, group = OUTSIDE_SCORE_SPREAD, "outside"
        means.append(mean)
        spreads.append(spread)
        groups.append(group)
    return Prior(np.array(means), np.array(spreads), np.unique(groups, return_inverse=True)[1])


def fit_effects(
    ratings: Sequence[RatingContrasts],
    grades: Sequence[GradeSums],
    prior: Prior,
    end: float = 1.0,
    earlier_words: Vector | None = None,
) -> Effects:
    """Fit a Bayesian linear regression to each kind of feedback before `end` in the order.

    The word features then get a ridge regression on what that leaves of the ratings. It goes on
    from `earlier_words`, which must come from rows before `end` too.
    """
    gram, moment = np.zeros((len(prior.mean), len(prior.mean))), np.zeros(len(prior.mean))
    for sums in grades:
        gram += sum(block for start, block in sums.grams.items() if start < end)
        moment += sums.moments[sums.positions < end].sum(0)
    earlier = [rows.take(rows.positions < end) for rows in ratings]
    ratings = [rows for rows in earlier if len(rows.rewards) > 1]
    residuals = [rows.residuals() for rows in ratings]
    for rows, targets in zip(ratings, residuals, strict=True):
        weighted = rows.dense.T * rows.weights
        gram += weighted @ rows.dense
        moment += weighted @ targets
    dense, error = _posterior(gram, moment - gram @ prior.mean, prior)
    if not ratings:
        return Effects(dense, error)
    remaining = [
        unexplained(targets, rows.dense @ dense) * rows.weights
        for rows, targets in zip(ratings, residuals, strict=True)
    ]
    words = vstack([rows.words for rows in ratings], "csr")
    return Effects(dense, error, _word_effects(words, np.concatenate(remaining), earlier_words))


def unexplained(residuals: Vector, predicted: Vector) -> Vector:
    """Subtract only as much of the predictions as these ratings bear out.

    Corrections show effects more sharply than ratings do, and the words must not undo them.
    """
    slope = float(residuals @ predicted) / max(float(predicted @ predicted), 1e-12)
    return residuals - np.clip(slope, 0, 1) * predicted


def _posterior(gram: NDArray, moment: Vector, prior: Prior) -> tuple[Vector, Vector]:
    """Return each effect's mean and deviation, where each group's spread is the likeliest.

    With fixed spreads, a kept column that plainly decides between engines would count too little.
    """

    def posterior(log_scales: Vector) -> tuple[Vector, Vector, NDArray]:
        spread = prior.spread * np.exp(log_scales)[prior.group]
        precision = gram * np.outer(spread, spread) + np.eye(len(spread))
        covariance = np.linalg.inv(precision).astype(float)
        return spread, covariance @ (spread * moment), covariance

    def loss(log_scales: Vector) -> tuple[float, Vector]:
        """The negated log of the evidence and of the spreads' own prior, with its gradient."""
        spread, mean, covariance = posterior(log_scales)
        evidence = mean @ (spread * moment) + np.linalg.slogdet(covariance)[1]
        slope = np.bincount(prior.group, mean**2 + covariance.diagonal() - 1)
        doubt = log_scales / SPREAD_DOUBT**2
        return (doubt @ log_scales - evidence) / 2, doubt - slope

    start = np.zeros(prior.group.max() + 1)
    best = minimize(loss, start, jac=True, bounds=[(-4, 5)] * len(start), tol=1e-5).x
    spread, mean, covariance = posterior(best)
    return prior.mean + spread * mean, spread * np.sqrt(covariance.diagonal())


def _word_effects(words: csr_array, targets: Vector, earlier: Vector | None) -> Vector | None:
    if not words.nnz:
        return None
    rows_with_words = np.count_nonzero(np.diff(words.indptr))
    penalty = WORD_PENALTY * float(np.square(words.data).sum()) / rows_with_words
    used, columns = without_empty_columns(words, words.dtype)
    weights = np.zeros(words.shape[1])
    start = None if earlier is None else earlier[columns]
    weights[columns], _ = sparse_ridge(used, targets, penalty, has_intercept=False, start=start)
    return weights
