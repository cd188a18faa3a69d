"""A log's mean rating: in all, over time, and by each column that has a few common values."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.estimators.intervals import Interval, mean_reward
from cfl.estimators.moments import Moments
from cfl.evaluation.study.sampling import sample_tables
from cfl.evaluation.study.study import Study
from cfl.evaluation.summaries.periods import Periods
from cfl.evaluation.verdicts.assessment import VerdictCriteria
from cfl.evaluation.verdicts.judge import Judge
from cfl.evaluation.verdicts.no_verdict import too_few_clusters
from cfl.evaluation.weighting.targets import OnPolicy
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import VERSION

MAX_GROUPS, MAX_DISTINCT_RATINGS = 20, 7
# A column is shown if its commonest values have this share of its rows.
MIN_COVERED = 0.25
OTHERS = "(all other values)"


@dataclass(frozen=True)
class MeanRating:
    """The mean rating of some rows, such as those with one value of a column."""

    name: str
    rows: int
    mean: float
    interval: Interval | None
    """None where the sources or the raters are too few."""


@dataclass(frozen=True)
class Overview:
    whole: MeanRating
    shares: dict[float, float]
    """Of each reward, best first. Empty where there are more than a few different ones."""
    quartiles: tuple[float, float]


@dataclass(frozen=True)
class Groups:
    by_column: dict[str, list[MeanRating]]
    """Worst first."""
    left_out: list[str]
    """The columns whose values are too many."""


def overview_of(study: Study) -> Overview:
    sums = Judge.for_study(study).rows.sums(OnPolicy(), unrated_share=0)
    rewards = np.concatenate([t["reward"].drop_null() for t in study.logs.tables(["reward"])])
    values, counts = np.unique(rewards, return_counts=True)
    shares = {}
    if len(values) <= MAX_DISTINCT_RATINGS:
        shares = dict(
            zip(values[::-1].tolist(), (counts[::-1] / len(rewards)).tolist(), strict=True)
        )
    lower, upper = np.quantile(rewards, [0.25, 0.75]).tolist()
    return Overview(_mean(study, "", sums.rated[None]), shares, (lower, upper))


def means_by_column(study: Study, besides: str | None) -> Groups:
    """Return the groups of each kept column and of the model's versions, but for one column."""
    groups = Groups({}, [])
    for column in _common_columns(study.logs):
        counts = Counter[str]()
        for table in sample_tables(study.logs, [column]):
            counts.update(table[column].cast(pa.string()).drop_null().to_pylist())
        common = dict(counts.most_common(MAX_GROUPS))
        if column == besides or len(counts) < 2:
            continue
        if sum(common.values()) < MIN_COVERED * counts.total() or max(common.values()) == 1:
            groups.left_out.append(column)
            continue
        means = _groups(study, column, partial(_common_or_other, list(common)))
        groups.by_column[column] = sorted(means, key=lambda g: (g.name == OTHERS, g.mean))
    return groups


def means_over_time(study: Study, periods: Periods) -> list[MeanRating]:
    """Return the mean rating in each period, in order. Rows without a time are left out."""
    groups = _groups(study, periods.clock.column, periods.names)
    return sorted((group for group in groups if group.name), key=lambda group: group.name)


def _common_columns(logs: RatedLogs) -> list[str]:
    kept = [
        name for name in logs.newest.manifest.kept if all(name in log.manifest.kept for log in logs)
    ]
    return [VERSION, *kept] if all(VERSION in log.manifest.filled for log in logs) else kept


def _common_or_other(common: list[str], column: pa.ChunkedArray) -> pa.Array:
    texts = column.cast(pa.string())
    return pc.if_else(pc.or_(pc.is_in(texts, pa.array(common)), texts.is_null()), texts, OTHERS)


def _groups(
    study: Study, column: str, label: Callable[[pa.ChunkedArray], pa.Array]
) -> list[MeanRating]:
    rows = Judge.for_study(study).rows
    grouped = replace(rows, choice=replace(rows.choice, by=column, label=label))
    sums = grouped.sums(OnPolicy(), unrated_share=0).rated
    return [_mean(study, name, moments) for name, moments in sums.items() if name is not None]


def _mean(study: Study, name: str, moments: Moments) -> MeanRating:
    mean = mean_reward(moments)
    interval = None if too_few_clusters(moments, study.units) else VerdictCriteria().value(mean)
    return MeanRating(name, moments.rows, mean.value, interval)
