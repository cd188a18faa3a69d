"""The sums of one shard's rows for one target. This is the work that a thread or a worker gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.estimators.moments import ROWS, Moments
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.adjustment import Adjustment
from cfl.evaluation.study.filters import RowFilter, columns_read_by, passing
from cfl.evaluation.study.list_arrays import Mask
from cfl.evaluation.study.sampling import buckets_by_value
from cfl.evaluation.weighting.targets import LINES, ShardTask, Target
from cfl.evaluation.weighting.terms import Terms
from cfl.feedback.rated_logs import ROW, read_numbered
from cfl.policies.trained_on import IDENTITY_COLUMNS
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.storage.folds import BUCKETS

MAX_GROUPS = 200
Groups = dict[str | None, Moments]
"""For each value of --by, and under None for all rows."""


@dataclass(frozen=True)
class Sums:
    rated: Groups = field(default_factory=dict)
    requests: Groups = field(default_factory=dict)
    """The same over unrated rows too, with a reward of 1 for being rated. Empty if all are."""
    left_out: int = 0
    """Rated rows that trained the target or the baseline."""

    def __add__(self, other: "Sums") -> "Sums":
        rated, requests = _added(self.rated, other.rated), _added(self.requests, other.requests)
        return Sums(rated, requests, self.left_out + other.left_out)


@dataclass(frozen=True)
class RowChoice:
    """Which rows count, and which of them belong together."""

    clusters: Sequence[str]
    """The columns whose values are the independent units, besides the source."""
    rows_are_independent: bool
    seen: SeenRows
    by: str | None = None
    label: Callable[[pa.ChunkedArray], pa.Array] | None = None
    """Makes groups of the values of `by`, where they are not to be a group each."""
    filters: Sequence[RowFilter] = ()

    @property
    def columns(self) -> list[str]:
        by = [self.by] if self.by else []
        identity = IDENTITY_COLUMNS if self.seen else ()
        return [*by, *self.clusters, *identity, *columns_read_by(self.filters)]

    def buckets(self, table: pa.Table, offset: int) -> NDArray[np.int64]:
        """Return each row's bucket by source, by row and by each cluster, as [K, B].

        A row without a value in a cluster's column is a cluster by itself.
        """
        by_row = (offset + np.arange(len(table))) % BUCKETS
        by_source = by_row if self.rows_are_independent else table["bucket"].to_numpy()
        by_cluster = [buckets_by_value(table[name], by_row) for name in self.clusters]
        return np.stack([by_source, by_row, *by_cluster])

    def grouped(self, terms: Terms, table: pa.Table, rows: NDArray[np.intp]) -> Groups:
        """Sum the terms of these rows of a table, in all and for each group."""
        groups: Groups = {None: terms.moments()}
        if not self.by:
            return groups
        values = self.label(table[self.by]) if self.label else table[self.by]
        labels = values.cast("string").fill_null("").to_numpy(zero_copy_only=False)
        codes, names = pd.factorize(labels[rows])
        _check_groups(len(names))
        if self.by in self.clusters:
            # A verdict on one user is about that user, whose rows are then its units.
            terms.bucket[ROWS + 1 + self.clusters.index(self.by)] = terms.bucket[ROWS]
        for code, name in enumerate(names):
            groups[name] = terms.take(np.flatnonzero(codes == code)).moments()
        return groups


@dataclass(frozen=True)
class SumShard:
    """Takes a shard's task, and gives the `Sums` of this rank's share of its rows."""

    target: Target
    model: RewardModel | None
    adjustment: Adjustment | None
    choice: RowChoice
    unrated_share: float

    def __call__(self, task: ShardTask) -> Sums:
        table, random = self._read(task), np.random.default_rng(task.number)
        is_rated = table["reward"].is_valid().to_numpy()
        is_wanted, is_seen = self._wanted_and_seen(table)
        buckets = self.choice.buckets(table, int(random.integers(BUCKETS)))

        def grouped(rows: NDArray[np.intp], blocks: Sequence[Terms]) -> Groups:
            if not blocks:
                return {}
            terms = replace(Terms.joined(blocks), bucket=torch.from_numpy(buckets[:, rows]))
            return self.choice.grouped(terms, table, rows)

        judged = is_wanted & ~is_seen & is_rated
        blocks = self._terms(task, table, judged, self.model)
        rated, left_out = grouped(np.flatnonzero(judged), blocks), int((is_seen & is_rated).sum())
        if not self.unrated_share:
            return Sums(rated, {}, left_out)
        unrated = is_wanted & ~is_seen & ~is_rated & self.target.covers(table)
        unrated &= random.random(len(table)) < self.unrated_share
        requests = [terms.with_reward(1) for terms in blocks]
        requests += [terms.with_reward(0) for terms in self._terms(task, table, unrated, None)]
        rows = np.concatenate([np.flatnonzero(judged), np.flatnonzero(unrated)])
        return Sums(rated, grouped(rows, requests), left_out)

    def _columns(self) -> list[str] | None:
        columns = None if self.model else self.target.columns()
        if columns is None:
            return None
        adjusted = self.adjustment.columns if self.adjustment else []
        return [*columns, *self.choice.columns, *adjusted]

    def _read(self, task: ShardTask) -> pa.Table:
        table = read_numbered(task.log, task.shard, task.first_row, self._columns())
        if task.lines is None:
            return table
        return table.append_column(LINES, pa.array(task.lines, pa.string()))

    def _wanted_and_seen(self, table: pa.Table) -> tuple[Mask, Mask]:
        """This rank's rows that pass the filters, and those of them that trained a policy."""
        is_wanted, is_seen = np.zeros((2, len(table)), dtype=bool)
        is_wanted[ranks.share(len(table))] = True
        is_wanted &= passing(self.choice.filters, table)
        if self.choice.seen:
            identities = table.select(IDENTITY_COLUMNS).filter(is_wanted)
            is_seen[is_wanted] = self.choice.seen.in_table(identities)
        return is_wanted, is_seen

    def _terms(
        self, task: ShardTask, table: pa.Table, rows: Mask, model: RewardModel | None
    ) -> list[Terms]:
        """The terms of these rows as one block, or no block where there are no rows."""
        if not rows.any():
            return []
        table = table if rows.all() else table.filter(rows)
        # A model would take the row's number for a kept column.
        for_target = table if ROW in (self._columns() or ()) else table.drop_columns(ROW)
        terms = Terms.joined(list(self.target.terms(task, for_target, model)))
        if self.adjustment and terms.prediction is None:
            ease = torch.tensor(self.adjustment.ease(table))
            terms = replace(terms, prediction=ease, direct=ease)
        return [terms]


def _added(left: Groups, right: Groups) -> Groups:
    _check_groups(len(left | right) - 1)
    return left | right | {name: left[name] + right[name] for name in left if name in right}


def _check_groups(count: int) -> None:
    if count > MAX_GROUPS:
        raise CflError(f"The --by column has more than the limit of {MAX_GROUPS} values.")
