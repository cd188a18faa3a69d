"""What the ratings so far say of each engine, by a Bayesian linear model.

A rating is the engine's effect, plus what the source's length and its unit add to any engine. Drift
and kept fields join the model where they raise its evidence. Shapes use B for ratings, E for
engines and P for the model's columns. Effects are in standard deviations of a rating.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.sparse import csr_array, diags_array, hstack

from cfl.features.contrasts import one_hot
from cfl.ridge import Vector

Codes = NDArray[np.intp]
# The prior's standard deviations.
ENGINE_SPREAD, FIELD_SPREAD, OTHER_SPREAD = 0.25, 0.25, 0.5
PERIODS, DRIFT_SPREADS = 12, (0.1, 0.5)
# A field must make the ratings this many times as likely, for each field that is tried.
FIELD_EVIDENCE = 20
MAX_VALUES, MIN_RATINGS_OF_VALUE, MAX_COLUMNS = 20, 20, 1000
# So many unrelated pairs are added, so that a few real ones do not decide a unit's correlation.
UNRELATED_PAIRS, MAX_CORRELATION = 40, 0.9
# Draws at half the posterior's spread explore enough, given the floor. Whole ones waste traffic.
DRAWS, NARROWING = 500, 0.5


@dataclass(frozen=True)
class Ratings:
    """All [B], oldest first."""

    engines: Codes
    rewards: Vector
    lengths: Vector
    units: Codes
    """Ratings with one user, or else one source, are alike."""
    fields: Mapping[str, Sequence[str | None]]


@dataclass(frozen=True)
class Beliefs:
    """Draws from the posterior of the engines' effects, each [DRAWS, E]."""

    overall: NDArray[np.float64]
    by_field: Mapping[tuple[str, str], NDArray[np.float64]]
    """What a field's value adds."""

    def draws(self, values: Sequence[tuple[str, str]]) -> NDArray[np.float64]:
        return sum((self.by_field[value] for value in values), self.overall)


@dataclass(frozen=True)
class _Block:
    """Some of the model's columns, and the prior's spread of their weights."""

    columns: csr_array
    spread: float


@dataclass(frozen=True)
class _Posterior:
    mean: Vector
    factor: NDArray[np.float64]
    """The upper Cholesky factor of the precision, [P, P]."""
    log_evidence: float


class _Model:
    """Generalised least squares, in which the ratings of one unit are correlated."""

    def __init__(self, targets: Vector, units: Codes, blocks: Sequence[_Block]) -> None:
        self.targets, self._in_unit = targets, one_hot(units, units.max() + 1).T.tocsr()
        sizes = np.bincount(units)
        self._noise, self._shrinkage = 1.0, np.zeros(len(sizes))
        residuals = targets - _design(blocks) @ self.fit(blocks).mean
        variance = (residuals @ residuals + 1) / (len(targets) + 1)
        products = np.square(self._in_unit @ residuals).sum() - residuals @ residuals
        correlation = products / (sizes @ (sizes - 1) + UNRELATED_PAIRS) / variance
        correlation = min(max(correlation, 0.0), MAX_CORRELATION)
        self._noise = variance * (1 - correlation)
        self._shrinkage = correlation / (1 - correlation + sizes * correlation)

    def fit(self, blocks: Sequence[_Block]) -> _Posterior:
        design = _design(blocks)
        sums = self._in_unit @ design
        shrunk = (diags_array(self._shrinkage) @ sums).T
        gram = (design.T @ design - shrunk @ sums).toarray() / self._noise
        moment = (design.T @ self.targets - shrunk @ (self._in_unit @ self.targets)) / self._noise
        spreads = np.concatenate([np.full(b.columns.shape[1], b.spread) for b in blocks])
        factor = cholesky(gram + np.diag(spreads**-2))
        mean = cho_solve((factor, False), moment)
        return _Posterior(
            mean, factor, moment @ mean / 2 - np.log(factor.diagonal() * spreads).sum()
        )


def _design(blocks: Sequence[_Block]) -> csr_array:
    return hstack([block.columns for block in blocks], "csr")


def fit_beliefs(ratings: Ratings, engine_count: int) -> Beliefs:
    """Fit the model on at least one rating."""
    rows = len(ratings.rewards)
    length = _standardised(np.log1p(ratings.lengths))
    engines = _Block(one_hot(ratings.engines, engine_count), ENGINE_SPREAD)
    ease = _Block(csr_array(np.column_stack([np.ones(rows), length, length**2])), OTHER_SPREAD)
    model = _Model(_standardised(ratings.rewards), ratings.units, [engines, ease])

    # The blocks of engines' effects come first, in the order of `values`.
    effects, others, values = [engines], [ease], list[tuple[str, str]]()
    periods = one_hot(np.arange(rows) * PERIODS // rows, PERIODS)
    drifts = [[], *([_Block(periods, spread)] for spread in DRIFT_SPREADS)]
    others += max(drifts, key=lambda drift: model.fit([engines, ease, *drift]).log_evidence)
    for name, cells in ratings.fields.items():
        codes, common = _common_values(cells)
        if not common or (1 + len(values) + len(common)) * engine_count > MAX_COLUMNS:
            continue
        own = _Block(one_hot(codes, len(common)), OTHER_SPREAD)
        pairs = np.where(codes < 0, -1, codes * engine_count + ratings.engines)
        by_engine = _Block(one_hot(pairs, len(common) * engine_count), FIELD_SPREAD)
        gain = model.fit([*effects, by_engine, *others, own]).log_evidence
        gain -= model.fit([*effects, *others, own]).log_evidence
        if gain > math.log(FIELD_EVIDENCE * len(ratings.fields)):
            effects.append(by_engine)
            others.append(own)
            values += [(name, value) for value in common]

    posterior = model.fit([*effects, *others])
    noise = np.random.default_rng(0).normal(size=(len(posterior.mean), DRAWS))
    draws = posterior.mean + NARROWING * solve_triangular(posterior.factor, noise).T
    overall, *by_value = np.split(draws[:, : (1 + len(values)) * engine_count], 1 + len(values), 1)
    return Beliefs(overall, dict(zip(values, by_value, strict=True)))


def _standardised(values: Vector) -> Vector:
    return (values - values.mean()) / max(values.std(), 1e-9)


def _common_values(cells: Sequence[str | None]) -> tuple[Codes, list[str]]:
    """Give each cell's place among a field's commonest values, or -1, and those values."""
    counts = pd.Series(cells, dtype=object).value_counts().head(MAX_VALUES)
    common = counts.index[(counts >= MIN_RATINGS_OF_VALUE) & (counts < len(cells))]
    return common.get_indexer(pd.Index(cells, dtype=object)), list(common)
