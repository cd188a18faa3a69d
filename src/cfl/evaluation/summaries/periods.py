"""Cutting a log's time into periods for a chart, and the engines' traffic in each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from cfl.evaluation.study.clock import DAY, Clock
from cfl.evaluation.study.study import Study
from cfl.logging.schema import SYSTEM

MAX_PERIODS = 90
# pandas's code for each period, its length in seconds, and how its start is written.
PERIODS = {
    "second": ("s", 1, "%Y-%m-%d %H:%M:%S"),
    "minute": ("min", 60, "%Y-%m-%d %H:%M"),
    "hour": ("h", 3600, "%Y-%m-%d %H:%M"),
    "day": ("D", DAY, "%Y-%m-%d"),
    "week": ("W", 7 * DAY, "%Y-%m-%d"),
    "month": ("M", 28 * DAY, "%Y-%m"),
    "year": ("Y", 365 * DAY, "%Y"),
}
# A time is a slip, such as 1970, if it lies so many times further out than nearly all others span.
FAR_OFF = 10


@dataclass(frozen=True)
class Periods:
    clock: Clock
    unit: str
    first: float
    last: float
    """A row outside these two times belongs to no period."""

    def names(self, column: pa.ChunkedArray) -> pa.Array:
        """Name the start of each row's period, or give null."""
        code, _, form = PERIODS[self.unit]
        seconds = self.clock(pa.table({self.clock.column: column}))
        seconds = np.where((seconds >= self.first) & (seconds <= self.last), seconds, np.nan)
        places, starts = pd.factorize(pd.to_datetime(seconds, unit="s").to_period(code))
        names = pa.array(starts.start_time.strftime(form), pa.string())
        return names.take(pa.array(places, mask=places < 0))


def find_periods(study: Study) -> Periods | None:
    """Choose the shortest period of which the log spans few enough, if it has times."""
    clock = study.clock
    if not clock.counts_seconds:
        return None
    times = np.concatenate([clock(table) for table in study.logs.tables([clock.column])])
    times = times[np.isfinite(times)]
    if not len(times):
        return None
    early, late = np.quantile(times, [0.02, 0.98], method="nearest")
    reach = FAR_OFF * max(late - early, DAY)
    times = times[(times >= early - reach) & (times <= late + reach)]
    are_dates = not (times % DAY).any()
    for unit, (_, seconds, _) in PERIODS.items():
        if np.ptp(times) <= MAX_PERIODS * seconds and (seconds >= DAY or not are_dates):
            return Periods(clock, unit, times.min(), times.max())
    return None


def shares_over_time(study: Study, periods: Periods) -> pd.DataFrame:
    """Give each engine's share of the requests, with a row for each period and a column for it."""
    counts = []
    for table in study.logs.tables([SYSTEM, periods.clock.column]):
        shown = pa.table(
            {"period": periods.names(table[periods.clock.column]), SYSTEM: table[SYSTEM]}
        )
        counts.append(shown.drop_null().group_by(["period", SYSTEM]).aggregate([([], "count_all")]))
    frame = pa.concat_tables(counts).to_pandas()
    totals = frame.pivot_table("count_all", "period", SYSTEM, "sum", fill_value=0)
    return totals.div(totals.sum(axis=1), axis=0)
