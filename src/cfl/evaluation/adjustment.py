"""Comparing like with like: what a request's period, length and strata say before any output.

Two least-squares fits predict from them which arm a request got, and its rating. A comparison is
right if either fit is. With overlap weights (Li, Morgan and Zaslavsky 2018), a request counts as
far as it could as well have gone to the other arm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from cfl.evaluation.filters import RowFilter, columns_of, passing
from cfl.evaluation.study.availability import engine_codes
from cfl.evaluation.study.sampling import labels_of, sample_of
from cfl.evaluation.study.study import Study
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import SYSTEM

Values = NDArray[np.float64]
MOST_LEVELS, ROWS_A_LEVEL, ROWS_A_PERIOD = 60, 5, 20
MEASURE_LEVELS = 5
PERIOD = "period"
# In standard errors.
UNBALANCED = 3.0
# Sources of up to this many characters are all alike in length.
SHORT = 16
# A column that tells the arm this surely is a label of the arm, such as its price.
TELLS_ARM = 0.9


@dataclass(frozen=True)
class Bins:
    """Of a number for each row. Rows without one have a level of their own."""

    name: str
    column: str
    measure: Callable[[pa.Table], Values]
    starts: Values

    @property
    def count(self) -> int:
        return len(self.starts) + 2

    def levels(self, table: pa.Table) -> NDArray[np.intp]:
        values = self.measure(table)
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.starts, values, "right"))


@dataclass(frozen=True)
class Categories:
    """Rare and missing values share a level."""

    name: str
    values: Sequence[str]

    @property
    def column(self) -> str:
        return self.name

    @property
    def count(self) -> int:
        return len(self.values) + 1

    def levels(self, table: pa.Table) -> NDArray[np.intp]:
        places = pc.index_in(table[self.name].cast(pa.string()), pa.array(self.values, pa.string()))
        return 1 + places.fill_null(-1).to_numpy().astype(np.intp)


Factor = Bins | Categories


@dataclass(frozen=True)
class Adjustment:
    factors: Sequence[Factor]
    on_arms: Values
    """[P, A]: what each level adds to each arm's chance."""
    on_rating: Values
    """[P]: what it adds to the rating, whichever the arm."""
    inflation: float
    """Of standard errors, since a fit makes its own rows' residuals too small."""
    most_uneven: str | None
    """The factor that differs most between the arms."""
    head_start: float = 0.0
    """What the first arm's requests, by their length and strata, are rated above the others'.
    It is 0 unless that is more than chance."""

    @classmethod
    def fit(
        cls,
        factors: Sequence[Factor],
        tables: Sequence[pa.Table],
        arms: NDArray[np.intp],
        count: int,
    ) -> "Adjustment":
        """From rated rows, and which of `count` arms each of them got."""
        if not len(arms):
            return cls([], np.ones((1, count)), np.zeros(1), 1.0, None)
        levels = [np.concatenate([factor.levels(table) for table in tables]) for factor in factors]
        varied = [(f, own) for f, own in zip(factors, levels, strict=True) if np.ptp(own) > 0]
        factors, levels = [factor for factor, _ in varied], [own for _, own in varied]
        design, got = _design(factors, levels, len(arms)), _one_hot(arms, count)
        rewards = np.concatenate([table["reward"].to_numpy() for table in tables])
        on_arms = _least_squares(design, got)
        on_rating = _least_squares(hstack([design, got], "csr"), rewards)[: design.shape[1]]
        on_rating[0] -= (design @ on_rating).mean()
        fitted = sum(len(np.unique(own)) - 1 for own in levels)
        unevenness = {f.name: _explained(own, arms) for f, own in varied}
        return cls(
            factors,
            on_arms,
            on_rating,
            float(np.sqrt(len(arms) / max(len(arms) - fitted, 1))),
            max(unevenness, key=unevenness.__getitem__, default=None),
            _head_start(factors, levels, on_rating, arms == 0),
        )

    @property
    def columns(self) -> list[str]:
        return [factor.column for factor in self.factors]

    @property
    def names(self) -> list[str]:
        return [factor.name for factor in self.factors]

    def chances(self, table: pa.Table) -> Values:
        """[B, A]: each arm's share of such requests."""
        chances = self._design(table) @ self.on_arms
        return np.where(chances < 1e-6, 0.0, np.minimum(chances, 1.0))

    def ease(self, table: pa.Table) -> Values:
        """[B]: how far above the log's mean such requests are rated."""
        return self._design(table) @ self.on_rating

    def _design(self, table: pa.Table) -> csr_array:
        return _design(self.factors, [one.levels(table) for one in self.factors], len(table))


def adjust_arms(
    study: Study, arms: Sequence[tuple[RatedLogs, Sequence[RowFilter]]], is_randomised: bool
) -> Adjustment:
    """For an A/B test. Unless cfl split the traffic itself, the arms may differ in their strata."""
    strata = [] if is_randomised else _strata(study)
    samples = [_rated_sample(study, logs, filters, strata) for logs, filters in arms]
    tables = [table for sample in samples for table in sample]
    got = np.repeat(np.arange(len(arms)), [sum(map(len, sample)) for sample in samples])
    factors = [*_usual_factors(study, tables, got), *(_categories(name, tables) for name in strata)]
    return Adjustment.fit(factors, tables, got, len(arms))


def adjust_engines(study: Study) -> Adjustment:
    """Without propensities, any kept column may have decided which engine a request got."""
    logs = study.logs_of_engines
    strata = [] if logs.are_stochastic else _strata(study)
    measures = [] if logs.are_stochastic else study.columns.measures
    tables = _rated_sample(study, logs, (), [SYSTEM, *strata, *measures])
    got = np.concatenate([engine_codes(table[SYSTEM], logs.systems) for table in tables]).clip(0)
    factors = [*_usual_factors(study, tables, got), *(_categories(name, tables) for name in strata)]
    for name in measures:
        factor = _quantiles(name, name, partial(_numbers, name), tables, MEASURE_LEVELS)
        if _explained(np.concatenate([factor.levels(table) for table in tables]), got) < TELLS_ARM:
            factors.append(factor)
    return Adjustment.fit(factors, tables, got, len(logs.systems))


def _strata(study: Study) -> list[str]:
    return [name for name in study.columns.strata if name not in study.units]


def _rated_sample(
    study: Study, logs: RatedLogs, filters: Sequence[RowFilter], more: Sequence[str]
) -> list[pa.Table]:
    columns = ["reward", "x", study.clock.column, *more, *columns_of(filters)]
    return sample_of(
        logs, columns, lambda table: passing(filters, table) & table["reward"].is_valid().to_numpy()
    )


def _usual_factors(
    study: Study, tables: Sequence[pa.Table], arms: NDArray[np.intp]
) -> list[Factor]:
    """The period and the source's length, which no output can have changed."""
    rows, clock = sum(map(len, tables)), study.clock
    times = np.concatenate([clock(table) for table in tables])
    starts = clock.period_starts(times, int(np.clip(rows // ROWS_A_PERIOD, 1, MOST_LEVELS)))
    starts = np.union1d(starts, study.availability.changes if study.availability else [])
    return [Bins(PERIOD, clock.column, clock, starts), _length_bins(tables, arms)]


def _length_bins(tables: Sequence[pa.Table], arms: NDArray[np.intp]) -> Bins:
    """Ratings fall steeply among the longest sources, which are also those that time out."""
    lengths = pd.Series(np.concatenate([_lengths(table) for table in tables]))
    count = int(np.clip(np.sqrt(len(lengths)) / 3, 1, MOST_LEVELS))
    bins = _quantiles("source length", "x", _lengths, tables, count)
    tail = [rows for rows in len(lengths) / count / 2 ** np.arange(1, 5) if rows >= ROWS_A_PERIOD]
    finer = [lengths.quantile(1 - rows / len(lengths), "lower") for rows in tail]
    # Beyond one arm's longest or shortest source, there is nothing to compare with.
    ends = [lengths.groupby(arms).max().min() + 1, lengths.groupby(arms).min().max()]
    return replace(bins, starts=np.union1d(bins.starts, [*finer, *filter(np.isfinite, ends)]))


def _categories(name: str, tables: Sequence[pa.Table]) -> Categories:
    column = pa.chunked_array([table[name].cast(pa.string()).combine_chunks() for table in tables])
    codes, values = labels_of(column)
    counts = pd.Series(codes[codes >= 0]).value_counts().head(MOST_LEVELS)
    return Categories(name, [values[code] for code in counts.index[counts >= ROWS_A_LEVEL]])


def _quantiles(
    name: str,
    column: str,
    measure: Callable[[pa.Table], Values],
    tables: Sequence[pa.Table],
    count: int,
) -> Bins:
    values = np.concatenate([measure(table) for table in tables])
    values = values[np.isfinite(values)]
    if not len(values):
        return Bins(name, column, measure, values)
    starts = np.quantile(values, np.arange(1, count) / count, method="lower")
    # A value that fills several quantiles gets a level to itself.
    common = starts[:-1][np.diff(starts) == 0]
    return Bins(name, column, measure, np.union1d(starts, np.nextafter(common, np.inf)))


def _head_start(
    factors: Sequence[Factor],
    levels: Sequence[NDArray[np.intp]],
    on_rating: Values,
    is_first: NDArray[np.bool_],
) -> float:
    """The periods do not count: an arm's share may change by plan."""
    ease, start = np.zeros(len(is_first)), 1
    for factor, own in zip(factors, levels, strict=True):
        if factor.name != PERIOD:
            ease += on_rating[start + own]
        start += factor.count
    if is_first.all() or not is_first.any():
        return 0.0
    lead = float(ease[is_first].mean() - ease[~is_first].mean())
    error = ease.std() * np.sqrt(1 / is_first.sum() + 1 / (~is_first).sum())
    return lead if abs(lead) > UNBALANCED * error else 0.0


def _lengths(table: pa.Table) -> Values:
    return pc.utf8_length(table["x"]).to_numpy().clip(min=SHORT).astype(float)


def _numbers(column: str, table: pa.Table) -> Values:
    return table[column].to_numpy()


def _one_hot(levels: NDArray[np.intp], count: int) -> csr_array:
    rows = len(levels)
    return csr_array((np.ones(rows), levels, np.arange(rows + 1)), shape=(rows, count))


def _design(factors: Sequence[Factor], levels: Sequence[NDArray[np.intp]], rows: int) -> csr_array:
    """[B, P]: a constant, and then a column for each level of each factor."""
    parts = (_one_hot(own, factor.count) for factor, own in zip(factors, levels, strict=True))
    return hstack([_one_hot(np.zeros(rows, dtype=np.intp), 1), *parts], "csr")


def _least_squares(design: csr_array, targets: csr_array | Values) -> Values:
    products = design.T @ targets
    dense = products if isinstance(products, np.ndarray) else products.toarray()
    return np.linalg.pinv((design.T @ design).toarray(), 1e-10, hermitian=True) @ dense


def _explained(levels: NDArray[np.intp], arms: NDArray[np.intp]) -> float:
    """The share of the doubt about a row's arm that its level removes (Goodman and Kruskal's τ)."""
    counts = np.zeros((levels.max() + 1, arms.max() + 1))
    np.add.at(counts, (levels, arms), 1)
    by_chance = np.square(counts.sum(0)).sum() / counts.sum()
    by_level = (np.square(counts).sum(1) / np.maximum(counts.sum(1), 1)).sum()
    return float((by_level - by_chance) / max(counts.sum() - by_chance, 1e-9))
