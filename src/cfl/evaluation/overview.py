"""A log's mean rating over time, and by each column that has a few values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cfl.estimators.intervals import Interval, mean_reward
from cfl.evaluation.doubts import too_few_clusters
from cfl.evaluation.study.clock import NAMES_OF_TIMES, as_times
from cfl.evaluation.sums import JudgedRows
from cfl.evaluation.targets import OnPolicy
from cfl.evaluation.verdict import VerdictCriteria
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
class Group:
    name: str
    rows: int
    mean: float
    interval: Interval | None
    """None where the sources or the raters are too few."""


@dataclass(frozen=True)
class Trend:
    column: str
    period: str
    groups: list[Group]


def by_column(evidence: JudgedRows, besides: str | None) -> dict[str, list[Group]]:
    """Worst first."""
    found = {}
    for column in (name for name in _columns(evidence.logs, VERSION) if name != besides):
        values: set[object] = set()
        for some in _values(evidence.logs, column):
            if len(values := values | {*some[: MAX_GROUPS + 1].to_pylist()}) > MAX_GROUPS:
                break
        if 1 < len(values) <= MAX_GROUPS:
            found[column] = sorted(_groups(evidence, by=column), key=lambda group: group.mean)
    return found


def over_time(evidence: JudgedRows) -> Trend | None:
    """By the first column that holds times."""
    for column in _columns(evidence.logs, TIME):
        with suppress(ValueError):
            ends = pd.Series(list(_ends(evidence.logs, column)))
            span = (ends.max() - ends.min()).total_seconds() if len(ends) else 0
            fitting = (k for k, (_, size, _) in PERIODS.items() if span <= MAX_PERIODS * size)
            if len(ends) and (period := next(fitting, None)):
                if period in ("minute", "hour") and (ends == ends.dt.normalize()).all():
                    period = "day"
                groups = _groups(evidence, by=column, label=partial(_periods, period))
                dated = sorted((one for one in groups if one.name), key=lambda one: one.name)
                if dated:
                    return Trend(column, period, dated)
    return None


def _columns(logs: RatedLogs, own: str) -> list[str]:
    """Those that all the logs have: one of cfl's own, and the kept ones."""
    each = [[own] * (own in log.manifest.filled) + [*log.manifest.kept] for log in logs]
    return [name for name in each[0] if all(name in names for names in each)]


def _values(logs: RatedLogs, column: str) -> Iterator[pa.Array]:
    return (table[column].drop_null().unique() for log in logs for table in log.tables([column]))


def _ends(logs: RatedLogs, column: str) -> Iterator[datetime]:
    for values in _values(logs, column):
        if pa.types.is_floating(values.type) and not NAMES_OF_TIMES.search(column):
            return
        if len(times := as_times(values).dropna()):
            yield from (times.min(), times.max())


def _periods(period: str, column: pa.ChunkedArray) -> pa.Array:
    code, _, form = PERIODS[period]
    starts = as_times(values := column.unique()).dt.to_period(code).dt.start_time
    return pa.array(starts.dt.strftime(form), pa.string()).take(pc.index_in(column, values))


def _groups(evidence: JudgedRows, **grouping: Any) -> list[Group]:
    sums = replace(evidence, choice=replace(evidence.choice, **grouping)).sums(OnPolicy())
    groups = []
    for name, moments in sums.rated.items():
        if name is not None:
            mean, are_few = (
                mean_reward(moments),
                too_few_clusters(moments, evidence.choice.clusters),
            )
            interval = None if are_few else VerdictCriteria().value(mean)
            groups.append(Group(name, moments.rows, mean.value, interval))
    return groups
