"""Comparing like with like: what a request's period, length and strata say before any output.

Two least-squares fits predict from them which arm a request got, and its rating. A comparison is
right if either fit is. With overlap weights (Li, Morgan and Zaslavsky 2018), a request counts as
far as it could as well have gone to the other arm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack

from cfl.evaluation.study.factors import PERIOD, Codes, Factor, bins_of_column, find_factors
from cfl.evaluation.study.filters import RowFilter, columns_read_by, passing
from cfl.evaluation.study.list_arrays import Mask, Values, engine_codes
from cfl.evaluation.study.sampling import sample_tables
from cfl.evaluation.study.study import Study
from cfl.features.contrasts import one_hot
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import SYSTEM

# An arm's requests are easier than chance explains beyond this many standard errors.
UNBALANCED = 3.0
# A column that tells the arm this surely is a label of the arm, such as its price.
TELLS_ARM = 0.9


@dataclass(frozen=True)
class Adjustment:
    """The two fits, for A arms, on a constant and the factors' levels: P columns in all."""

    factors: Sequence[Factor]
    on_arms: Values
    """[P, A]: what each level adds to each arm's chance."""
    on_rating: Values
    """[P]: what it adds to the rating, whichever the arm."""
    inflation: float = 1.0
    """Of standard errors, since a fit makes its own rows' residuals too small."""
    most_uneven: str | None = None
    """The factor that differs most between the arms."""
    head_start: float = 0.0
    """What the first arm's requests, by their length and strata, are rated above the others'.
    It is 0 unless that is more than chance."""

    @property
    def columns(self) -> list[str]:
        return [factor.column for factor in self.factors]

    @property
    def names(self) -> list[str]:
        return [factor.name for factor in self.factors]

    def chances(self, table: pa.Table) -> Values:
        """Return each arm's share of requests like each row's, as [B, A]."""
        chances = self._design(table) @ self.on_arms
        return np.where(chances < 1e-6, 0.0, np.minimum(chances, 1.0))

    def ease(self, table: pa.Table) -> Values:
        """Return how far above the log's mean requests like each row's are rated, as [B]."""
        return self._design(table) @ self.on_rating

    def _design(self, table: pa.Table) -> csr_array:
        return _design([(factor, factor.levels(table)) for factor in self.factors], len(table))


_OF_ENGINES: WeakKeyDictionary[Study, Adjustment] = WeakKeyDictionary()


def adjust_engines(study: Study) -> Adjustment:
    """Return the adjustment whose arms are the study's engines. It is fitted once for a study."""
    if study not in _OF_ENGINES:
        _OF_ENGINES[study] = _fit_engines(study)
    return _OF_ENGINES[study]


def adjust_arms(
    study: Study, arms: Sequence[tuple[RatedLogs, Sequence[RowFilter]]], is_randomised: bool
) -> Adjustment:
    """Fit the adjustment of an A/B test, from each arm's logs and the filters that select it.

    Unless cfl split the traffic itself, the arms may differ in their strata too.
    """
    strata = [] if is_randomised else _strata(study)
    samples = [_rated_sample(study, logs, filters, strata) for logs, filters in arms]
    tables = [table for sample in samples for table in sample]
    arm_of_row = np.repeat(np.arange(len(arms)), [sum(map(len, sample)) for sample in samples])
    return _fit(find_factors(study, tables, arm_of_row, strata), tables, arm_of_row, len(arms))


def _fit_engines(study: Study) -> Adjustment:
    logs, strata, measures = study.logs_of_engines, [], []
    # Without propensities, any kept column may have decided which engine a request got.
    if not logs.are_stochastic:
        strata, measures = _strata(study), study.columns.measures
    tables = _rated_sample(study, logs, (), [SYSTEM, *strata, *measures])
    arms = np.concatenate([engine_codes(table[SYSTEM], logs.systems) for table in tables]).clip(0)
    factors = find_factors(study, tables, arms, strata)
    for name in measures:
        factor = bins_of_column(name, tables)
        if _explained(_levels(factor, tables), arms) < TELLS_ARM:
            factors.append(factor)
    return _fit(factors, tables, arms, len(logs.systems))


def _strata(study: Study) -> list[str]:
    return [name for name in study.columns.strata if name not in study.units]


def _rated_sample(
    study: Study, logs: RatedLogs, filters: Sequence[RowFilter], more_columns: Sequence[str]
) -> list[pa.Table]:
    columns = ["reward", "x", study.clock.column, *more_columns, *columns_read_by(filters)]
    return sample_tables(
        logs, columns, lambda table: passing(filters, table) & table["reward"].is_valid().to_numpy()
    )


def _fit(
    factors: Sequence[Factor], tables: Sequence[pa.Table], arms: Codes, arm_count: int
) -> Adjustment:
    """From B rated rows, and the arm that each of them got, [B]."""
    rows = len(arms)
    if not rows:
        return Adjustment([], np.ones((1, arm_count)), np.zeros(1))
    with_levels = [(factor, _levels(factor, tables)) for factor in factors]
    varied = [(factor, levels) for factor, levels in with_levels if np.ptp(levels) > 0]
    design, in_arm = _design(varied, rows), one_hot(arms, arm_count)
    rewards = np.concatenate([table["reward"].to_numpy() for table in tables])
    on_rating = _least_squares(hstack([design, in_arm], "csr"), rewards)[: design.shape[1]]
    on_rating[0] -= (design @ on_rating).mean()
    parameters = sum(len(np.unique(levels)) - 1 for _, levels in varied)
    unevenness = {factor.name: _explained(levels, arms) for factor, levels in varied}
    return Adjustment(
        factors=[factor for factor, _ in varied],
        on_arms=_least_squares(design, in_arm),
        on_rating=on_rating,
        inflation=float(np.sqrt(rows / max(rows - parameters, 1))),
        most_uneven=max(unevenness, key=unevenness.__getitem__, default=None),
        head_start=_head_start(varied, on_rating, arms == 0),
    )


def _levels(factor: Factor, tables: Sequence[pa.Table]) -> Codes:
    return np.concatenate([factor.levels(table) for table in tables])


def _head_start(
    factors: Sequence[tuple[Factor, Codes]], on_rating: Values, is_first: Mask
) -> float:
    if is_first.all() or not is_first.any():
        return 0.0
    ease, first_column = np.zeros(len(is_first)), 1
    for factor, levels in factors:
        # An arm's share may change from period to period by plan.
        if factor.name != PERIOD:
            ease += on_rating[first_column + levels]
        first_column += factor.count
    lead = float(ease[is_first].mean() - ease[~is_first].mean())
    error = ease.std() * np.sqrt(1 / is_first.sum() + 1 / (~is_first).sum())
    return lead if abs(lead) > UNBALANCED * error else 0.0


def _design(factors: Sequence[tuple[Factor, Codes]], rows: int) -> csr_array:
    """[B, P]: a constant, and then a column for each level of each factor."""
    constant = one_hot(np.zeros(rows, dtype=np.intp), 1)
    return hstack([constant, *(one_hot(levels, f.count) for f, levels in factors)], "csr")


def _least_squares(design: csr_array, targets: csr_array | Values) -> Values:
    products = design.T @ targets
    dense = products if isinstance(products, np.ndarray) else products.toarray()
    return np.linalg.pinv((design.T @ design).toarray(), 1e-10, hermitian=True) @ dense


def _explained(levels: Codes, arms: Codes) -> float:
    """The share of the doubt about a row's arm that its level removes (Goodman and Kruskal's τ)."""
    counts = np.zeros((levels.max() + 1, arms.max() + 1))
    np.add.at(counts, (levels, arms), 1)
    by_chance = np.square(counts.sum(0)).sum() / counts.sum()
    by_level = (np.square(counts).sum(1) / np.maximum(counts.sum(1), 1)).sum()
    return float((by_level - by_chance) / max(counts.sum() - by_chance, 1e-9))
