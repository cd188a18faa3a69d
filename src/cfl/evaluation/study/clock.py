"""When each row was shown: by a column of times or, without one, by the order of the rows."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.evaluation.study.sampling import as_labels, sample_tables
from cfl.feedback.rated_logs import ROW, RatedLogs
from cfl.logging.cells import is_blank
from cfl.logging.conditions import as_time

# An id of ten digits looks like seconds since 1970, so a number needs such a name too.
NAMES_OF_TIMES = re.compile(r"time|date|created|stamp|_at$|^ts$", re.IGNORECASE)
NAMES_OF_PERIODS = re.compile(r"(^|[_ -])(day|week|month|period|date)$", re.IGNORECASE)
# A column holds times if this share of so many of its values can be read as such.
TIMES_SHARE, TRIED_VALUES = 0.9, 400
HOUR, DAY = 3600.0, 86_400.0


def holds_times(name: str, values: pa.ChunkedArray) -> bool:
    """Tell from a column's name and values whether it holds dates, or names periods."""
    if NAMES_OF_PERIODS.search(name):
        return True
    if pa.types.is_floating(values.type) and not NAMES_OF_TIMES.search(name):
        return False
    tried = values.drop_null().unique()[:TRIED_VALUES].to_pylist()
    texts = [_as_text(value) for value in tried if not is_blank(value)]
    if not any(map(_is_time, texts[:5])):
        return False
    return sum(map(_is_time, texts)) >= TIMES_SHARE * len(texts)


def _as_text(value: str | float | None) -> str:
    return f"{value:.0f}" if isinstance(value, float) else (value or "").strip()


def _is_time(text: str) -> bool:
    try:
        return as_time(text) is not None
    except ValueError:
        # It is a date, whichever of its numbers is the day.
        return True


def _seconds(value: str | float | None) -> float:
    with suppress(ValueError):
        if time := as_time(_as_text(value)):
            return time.timestamp()
    return np.nan


@dataclass(frozen=True)
class Clock:
    """Gives each row a number that grows with time."""

    column: str = ROW
    counts_seconds: bool = False
    """Since 1970. Otherwise it only orders the rows."""
    periods: list[str] = field(default_factory=list)
    """Names that are not known to be dates, in the order in which the log has them."""

    @property
    def has_times(self) -> bool:
        return self.column != ROW

    def __call__(self, table: pa.Table) -> NDArray[np.float64]:
        """Return each row's time, or NaN, as [B]."""
        column = table[self.column]
        if pa.types.is_timestamp(column.type):
            return column.cast(pa.int64()).to_numpy() / 1e6
        if self.periods:
            column = pc.index_in(column.cast(pa.string()), pa.array(self.periods))
        elif self.counts_seconds:
            distinct = column.unique()
            seconds = pa.array(list(map(_seconds, distinct.to_pylist())), pa.float64())
            column = seconds.take(pc.index_in(column, distinct))
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def period_starts(self, times: NDArray[np.float64], most: int) -> NDArray[np.float64]:
        """Cut these times into at `most` so many periods, and return each start but the first.

        The periods are made of whole days or, in a short log, hours.
        """
        times = times[np.isfinite(times)]
        if not (self.has_times and len(times)):
            return np.zeros(0)
        if self.counts_seconds:
            if np.ptp(times) < HOUR:
                return np.zeros(0)
            length = DAY if np.ptp(times) > 3 * DAY else HOUR
            times = times // length * length
        starts = np.unique(times)
        if len(starts) > most:
            starts = np.unique(np.quantile(times, np.arange(most) / most, method="lower"))
        return starts[1:]

    def describe(self, time: float) -> str:
        if self.counts_seconds:
            moment = pd.Timestamp(time, unit="s")
            return moment.strftime("%Y-%m-%d" if time % DAY == 0 else "%Y-%m-%d %H:%M")
        if self.periods:
            return self.periods[int(time)]
        return f"{self.column} {time:g}" if self.has_times else f"row {time + 1:,.0f}"


def find_clock(logs: RatedLogs, column: str | None) -> Clock:
    """Read a column of times as dates, numbers or names of periods. None counts the rows."""
    if column is None:
        return Clock()
    if column not in logs.newest.manifest.kept:
        return Clock(column, counts_seconds=True)
    tables = sample_tables(logs, [column], rows=TRIED_VALUES, shards=4)
    values = [value for table in tables for value in table[column].to_pylist()]
    seconds = [_seconds(value) for value in values if not is_blank(value)]
    if seconds and np.isfinite(seconds).mean() >= TIMES_SHARE:
        return Clock(column, counts_seconds=True)
    if logs.is_numeric(column):
        return Clock(column)
    names = (name for table in logs.tables([column]) for name in as_labels(table[column])[1])
    return Clock(column, periods=list(dict.fromkeys(names)))
