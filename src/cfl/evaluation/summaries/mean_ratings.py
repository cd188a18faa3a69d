"""A log's mean rating over time, and by each column that has a few values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cfl.estimators.intervals import Interval, mean_reward
from cfl.evaluation.study.clock import DAY, NAMES_OF_TIMES, as_times
from cfl.evaluation.study.study import Study
from cfl.evaluation.verdicts.assessment import VerdictCriteria
from cfl.evaluation.verdicts.judge import Judge
from cfl.evaluation.verdicts.no_verdict import too_few_clusters
from cfl.evaluation.weighting.targets import OnPolicy
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import TIME, VERSION

MAX_GROUPS, MAX_PERIODS = 20, 90
# pandas's code for each period, its length in seconds, and how its start is written.
PERIODS = {
    "minute": ("min", 60, "%Y-%m-%d %H:%M"),
    "hour": ("h", 3600, "%Y-%m-%d %H:%M"),
    "day": ("D", 86_400, "%Y-%m-%d"),
    "week": ("W", 7 * 86_400, "%Y-%m-%d"),
    "month": ("M", 28 * 86_400, "%Y-%m"),
    "year": ("Y", 365 * 86_400, "%Y"),
}


@dataclass(frozen=True)
class MeanRating:
    """The mean rating of the rows with one value of a column, or of one period."""

    name: str
    rows: int
    mean: float
    interval: Interval | None
    """None where the sources or the raters are too few."""


@dataclass(frozen=True)
class Trend:
    column: str
    period: str
    groups: list[MeanRating]


def means_by_column(study: Study, besides: str | None) -> dict[str, list[MeanRating]]:
    """Return the groups, worst first, of each column that has a few values, but for one column."""
    return {
        column: sorted(_groups(study, column), key=lambda group: group.mean)
        for column in _common_columns(study.logs, VERSION)
        if column != besides and _has_a_few_values(study.logs, column)
    }


def means_over_time(study: Study) -> Trend | None:
    """Return the mean rating in each period, by the first column that holds times."""
    for column in _common_columns(study.logs, TIME):
        try:
            period = _fitting_period(study.logs, column)
            if period is None:
                continue
            groups = _groups(study, column, partial(_name_periods, period))
        except ValueError:
            # One of its values is no time.
            continue
        if dated := [group for group in groups if group.name]:
            return Trend(column, period, sorted(dated, key=lambda group: group.name))
    return None


def _common_columns(logs: RatedLogs, built_in: str) -> list[str]:
    """One of cfl's own columns and the kept ones, as far as all the logs have them."""
    kept = [
        name
        for name in logs.logs[0].manifest.kept
        if all(name in log.manifest.kept for log in logs)
    ]
    return [built_in, *kept] if all(built_in in log.manifest.filled for log in logs) else kept


def _values_by_shard(logs: RatedLogs, column: str) -> Iterator[pa.Array]:
    return (table[column].drop_null().unique() for log in logs for table in log.tables([column]))


def _has_a_few_values(logs: RatedLogs, column: str) -> bool:
    distinct: set[object] = set()
    for values in _values_by_shard(logs, column):
        distinct.update(values[: MAX_GROUPS + 1].to_pylist())
        if len(distinct) > MAX_GROUPS:
            return False
    return len(distinct) > 1


def _fitting_period(logs: RatedLogs, column: str) -> str | None:
    """The shortest period of which the column's times span few enough."""
    ends = pd.Series(list(_first_and_last_times(logs, column)))
    if ends.empty:
        return None
    span = (ends.max() - ends.min()).total_seconds()
    are_dates = (ends == ends.dt.normalize()).all()
    for period, (_, seconds, _) in PERIODS.items():
        if span <= MAX_PERIODS * seconds and (seconds >= DAY or not are_dates):
            return period
    return None


def _first_and_last_times(logs: RatedLogs, column: str) -> Iterator[datetime]:
    for values in _values_by_shard(logs, column):
        if pa.types.is_floating(values.type) and not NAMES_OF_TIMES.search(column):
            return
        times = as_times(values).dropna()
        if len(times):
            yield from (times.min(), times.max())


def _name_periods(period: str, column: pa.ChunkedArray) -> pa.Array:
    code, _, form = PERIODS[period]
    values = column.unique()
    starts = as_times(values).dt.to_period(code).dt.start_time
    return pa.array(starts.dt.strftime(form), pa.string()).take(pc.index_in(column, values))


def _groups(
    study: Study, column: str, label: Callable[[pa.ChunkedArray], pa.Array] | None = None
) -> list[MeanRating]:
    rows = Judge.for_study(study).rows
    sums = replace(rows, choice=replace(rows.choice, by=column, label=label)).sums(OnPolicy())
    groups = []
    for name, moments in sums.rated.items():
        if name is None:
            continue
        mean = mean_reward(moments)
        interval = None if too_few_clusters(moments, study.units) else VerdictCriteria().value(mean)
        groups.append(MeanRating(name, moments.rows, mean.value, interval))
    return groups
