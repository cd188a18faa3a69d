"""One pass over logs, which gives the sums of every estimator and every group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.estimators.moments import ROWS, Moments
from cfl.evaluation.adjustment import Adjustment
from cfl.evaluation.filters import RowFilter, columns_of, passing
from cfl.evaluation.seen_rows import IDENTITY_COLUMNS, SeenRows
from cfl.evaluation.study.sampling import buckets_of
from cfl.evaluation.study.study import Study
from cfl.evaluation.targets import LINES, ShardTask, Target
from cfl.evaluation.terms import Terms
from cfl.feedback.rated_logs import ROW, RatedLogs, read_numbered
from cfl.logging.schema import TIME, VERSION
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.runtime.progress import tracked
from cfl.runtime.workers import Workers
from cfl.storage.folds import BUCKETS

MAX_GROUPS = 200
# A model weighs at most this many unrated rows, or as many as are rated if that is more.
UNRATED_ROWS = 5000
Groups = dict[str | None, Moments]
"""For each value of --by, and under None for all rows."""


@dataclass(frozen=True)
class Sums:
    rated: Groups = field(default_factory=dict)
    asked: Groups = field(default_factory=dict)
    """The same over unrated rows too, with a reward of 1 for being rated. Empty if all are."""
    left_out: int = 0
    """Rated rows that trained the target or the baseline."""

    def __add__(self, other: "Sums") -> "Sums":
        rated, asked = _added(self.rated, other.rated), _added(self.asked, other.asked)
        return Sums(rated, asked, self.left_out + other.left_out)


@dataclass(frozen=True)
class RowChoice:
    """Which rows count, and which of them belong together."""

    clusters: Sequence[str] = ()
    """The columns whose values are the independent units, besides the source."""
    rows_are_independent: bool = False
    by: str | None = None
    label: Callable[[pa.ChunkedArray], pa.Array] | None = None
    """Makes groups of the values of `by`, where they are not to be a group each."""
    seen: SeenRows = field(default_factory=SeenRows)
    filters: Sequence[RowFilter] = ()

    @classmethod
    def of(cls, study: Study, by: str | None = None, seen: SeenRows | None = None) -> "RowChoice":
        return cls(study.units, study.rows_are_independent, by, seen=seen or SeenRows())

    @property
    def columns(self) -> list[str]:
        identity = IDENTITY_COLUMNS if self.seen else ()
        return [*filter(None, [self.by]), *self.clusters, *identity, *columns_of(self.filters)]


@dataclass(frozen=True)
class JudgedRows:
    """The rows that a judgement rests on, and the model that predicts the ratings they lack."""

    logs: RatedLogs
    model: RewardModel | None = None
    choice: RowChoice = field(default_factory=RowChoice)
    workers: Workers = field(default_factory=Workers)
    adjustment: Adjustment | None = None
    """Without a model, it takes the requests' own ease out of the ratings."""

    def only(self, filters: Sequence[RowFilter]) -> "JudgedRows":
        return replace(self, choice=replace(self.choice, filters=[*self.choice.filters, *filters]))

    def unrated_share(self, target: Target) -> float:
        """The share of the unrated rows that is weighed for this target."""
        unrated = self.logs.rows - self.logs.rated
        if target.columns() or not unrated:
            return 1.0 if unrated else 0.0
        return self.logs.are_stochastic * min(max(UNRATED_ROWS, self.logs.rated) / unrated, 1.0)

    def sums(self, target: Target, unrated_share: float | None = None) -> Sums:
        """Under torchrun, the ranks share each shard's rows."""
        if self.choice.by not in (None, TIME, VERSION):
            self.logs.is_numeric(str(self.choice.by))
        if unrated_share is None:
            unrated_share = self.unrated_share(target)
        model = self.model if target.has_outputs else None
        threads = target.shares_threads(self.logs) and (not model or model.shares_threads)
        work = partial(_sum_shard, target, model, self.adjustment, self.choice, unrated_share)
        firsts = [first for _, _, first in self.logs.shards()]
        tasks = enumerate(zip(firsts, target.tasks(self.logs), strict=True))
        parts = self.workers.map(work, tasks, threads)
        return ranks.total(sum(tracked(parts, "evaluating", len(firsts), "shard"), Sums()))


def _sum_shard(
    target: Target,
    model: RewardModel | None,
    adjustment: Adjustment | None,
    choice: RowChoice,
    unrated_share: float,
    numbered: tuple[int, tuple[int, ShardTask]],
) -> Sums:
    number, (first_row, task) = numbered
    columns = None if model else target.columns()
    if columns is not None:
        columns = [*columns, *choice.columns, *(adjustment.columns if adjustment else ())]
    table = read_numbered(task.log, task.shard, first_row, columns)
    if task.lines is not None:
        table = table.append_column(LINES, pa.array(task.lines, pa.string()))
    random = np.random.default_rng(number)
    rated = table["reward"].is_valid().to_numpy()
    wanted = np.zeros(len(table), dtype=bool)
    wanted[ranks.share(len(table))] = True
    wanted &= passing(choice.filters, table)
    seen = np.zeros(len(table), dtype=bool)
    if choice.seen:
        seen[wanted] = choice.seen.in_table(table.select(IDENTITY_COLUMNS).filter(wanted))
    buckets = _buckets(table, choice, int(random.integers(BUCKETS)))
    labels = None
    if choice.by:
        values = choice.label(table[choice.by]) if choice.label else table[choice.by]
        labels = values.cast("string").fill_null("").to_numpy(zero_copy_only=False)

    def grouped(parts: Sequence[tuple[NDArray[np.bool_], Terms | None]]) -> Groups:
        if not (blocks := [terms for _, terms in parts if terms is not None]):
            return {}
        rows = np.concatenate([np.flatnonzero(chosen) for chosen, _ in parts])
        terms = replace(Terms.joined(blocks), bucket=torch.from_numpy(buckets[:, rows]))
        whole: Groups = {None: terms.moments()}
        if labels is None:
            return whole
        codes, names = pd.factorize(labels[rows])
        _check_groups(len(names))
        if choice.by in choice.clusters:
            # A verdict on one user is about that user, whose rows are then its units.
            terms.bucket[ROWS + 1 + choice.clusters.index(choice.by)] = terms.bucket[ROWS]
        groups = {name: terms.take(np.flatnonzero(codes == k)) for k, name in enumerate(names)}
        return whole | {name: some.moments() for name, some in groups.items()}

    def terms_of(rows: NDArray[np.bool_], model: RewardModel | None) -> Terms | None:
        some = table if rows.all() else table.filter(rows)
        if not len(some):
            return None
        # A model would take the row's number for a kept column.
        given = some if columns and ROW in columns else some.drop_columns(ROW)
        terms = Terms.joined(list(target.terms(task, given, model)))
        if adjustment is None or terms.prediction is not None:
            return terms
        ease = torch.tensor(adjustment.ease(some))
        return replace(terms, prediction=ease, direct=ease)

    judged = wanted & ~seen & rated
    terms = terms_of(judged, model)
    sums = Sums(grouped([(judged, terms)]), {}, int((seen & rated).sum()))
    if not unrated_share:
        return sums
    others = wanted & ~seen & ~rated & (random.random(len(table)) < unrated_share)
    others &= target.covers(table)
    answered = [(judged, _as_answer(terms, 1)), (others, _as_answer(terms_of(others, None), 0))]
    return replace(sums, asked=grouped(answered))


def _as_answer(terms: Terms | None, answer: int) -> Terms | None:
    if terms is None:
        return None
    return Terms(torch.full_like(terms.reward, answer), terms.log_weight, terms.bucket)


def _buckets(table: pa.Table, choice: RowChoice, offset: int) -> NDArray[np.int64]:
    """[K, B]. A row without a value in a cluster's column is a cluster by itself."""
    own = (offset + np.arange(len(table))) % BUCKETS
    sources = own if choice.rows_are_independent else table["bucket"].to_numpy()
    return np.stack([sources, own, *(buckets_of(table[name], own) for name in choice.clusters)])


def _added(left: Groups, right: Groups) -> Groups:
    _check_groups(len(left | right) - 1)
    return left | right | {name: left[name] + right[name] for name in left if name in right}


def _check_groups(count: int) -> None:
    if count > MAX_GROUPS:
        raise CflError(f"The --by column has more than the limit of {MAX_GROUPS} values.")
