"""What is known of a request before any output, cut into levels: its period, length and strata."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.evaluation.study.list_arrays import Values
from cfl.evaluation.study.sampling import as_labels, as_texts
from cfl.evaluation.study.study import Study

Codes = NDArray[np.intp]
MOST_LEVELS, ROWS_A_LEVEL, ROWS_A_PERIOD = 60, 5, 20
MEASURE_LEVELS = 5
PERIOD = "period"
# Sources of up to this many characters are all alike in length.
SHORT = 16


@dataclass(frozen=True)
class Bins:
    """Ranges of a number that each row has. Rows without one have a level of their own."""

    name: str
    column: str
    measure: Callable[[pa.Table], Values]
    starts: Values

    @property
    def count(self) -> int:
        return len(self.starts) + 2

    def levels(self, table: pa.Table) -> Codes:
        values = self.measure(table)
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.starts, values, "right"))


@dataclass(frozen=True)
class Categories:
    """The common values of a column. Rare and missing ones share a level."""

    name: str
    values: Sequence[str]

    @property
    def column(self) -> str:
        return self.name

    @property
    def count(self) -> int:
        return len(self.values) + 1

    def levels(self, table: pa.Table) -> Codes:
        codes = pc.index_in(table[self.name].cast(pa.string()), pa.array(self.values, pa.string()))
        return 1 + codes.fill_null(-1).to_numpy().astype(np.intp)


Factor = Bins | Categories


def find_factors(
    study: Study, tables: Sequence[pa.Table], arms: Codes, strata: Sequence[str]
) -> list[Factor]:
    """Cut the period, the source's length and these columns to suit some rows and their arms."""
    categories = [_categories(name, tables) for name in strata]
    return [_periods(study, tables), _length_bins(tables, arms), *categories]


def bins_of_column(name: str, tables: Sequence[pa.Table]) -> Bins:
    """Cut a column of numbers into a few levels with about equally many rows."""
    measure = partial(_numbers, name)
    values = np.concatenate([measure(table) for table in tables])
    return Bins(name, name, measure, _quantiles(values, MEASURE_LEVELS))


def _periods(study: Study, tables: Sequence[pa.Table]) -> Bins:
    clock = study.clock
    times = np.concatenate([clock(table) for table in tables])
    starts = clock.period_starts(times, int(np.clip(len(times) // ROWS_A_PERIOD, 1, MOST_LEVELS)))
    changes = study.availability.changes if study.availability else []
    return Bins(PERIOD, clock.column, clock, np.union1d(starts, changes))


def _length_bins(tables: Sequence[pa.Table], arms: Codes) -> Bins:
    lengths = pd.Series(np.concatenate([_lengths(table) for table in tables]))
    count = int(np.clip(np.sqrt(len(lengths)) / 3, 1, MOST_LEVELS))
    # Ratings fall steeply among the longest sources, which are also those that time out.
    tail = [rows for rows in len(lengths) / count / 2 ** np.arange(1, 5) if rows >= ROWS_A_PERIOD]
    finer = [lengths.quantile(1 - rows / len(lengths), "lower") for rows in tail]
    # Beyond one arm's longest or shortest source, there is nothing to compare with.
    ends = [lengths.groupby(arms).max().min() + 1, lengths.groupby(arms).min().max()]
    starts = np.union1d(_quantiles(lengths.to_numpy(), count), [*finer, *filter(np.isfinite, ends)])
    return Bins("source length", "x", _lengths, starts)


def _categories(name: str, tables: Sequence[pa.Table]) -> Categories:
    codes, values = as_labels(as_texts(tables, name))
    counts = pd.Series(codes[codes >= 0]).value_counts().head(MOST_LEVELS)
    return Categories(name, [values[code] for code in counts.index[counts >= ROWS_A_LEVEL]])


def _quantiles(values: Values, count: int) -> Values:
    values = values[np.isfinite(values)]
    if not len(values):
        return values
    starts = np.quantile(values, np.arange(1, count) / count, method="lower")
    # A value that fills several quantiles gets a level to itself.
    common = starts[:-1][np.diff(starts) == 0]
    return np.union1d(starts, np.nextafter(common, np.inf))


def _lengths(table: pa.Table) -> Values:
    return pc.utf8_length(table["x"]).to_numpy().clip(min=SHORT).astype(float)


def _numbers(column: str, table: pa.Table) -> Values:
    return table[column].to_numpy()
