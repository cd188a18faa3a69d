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
from cfl.estimators.moments import Moments
from cfl.evaluation.held_out import is_held_out
from cfl.evaluation.seen_rows import IDENTITY_COLUMNS, SeenRows
from cfl.evaluation.targets import LINES, Piece, Target
from cfl.evaluation.terms import Terms
from cfl.logging.rated_logs import RatedLogs
from cfl.logging.schema import TIME, VERSION
from cfl.logging.store import Split
from cfl.records import RATER
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.runtime.progress import tracked
from cfl.runtime.workers import Workers
from cfl.storage.folds import BUCKETS, source_buckets

MAX_GROUPS = 200
INDEPENDENT = "none"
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
class Arm:
    """The rows that one version wrote while the traffic was split."""

    version: str
    split: Split

    def among(self, table: pa.Table) -> NDArray[np.bool_]:
        seconds = table[TIME].cast("int64").to_numpy() / 1e6
        is_during = (seconds >= self.split.since) & (seconds < (self.split.until or np.inf))
        return is_during & (table[VERSION].to_numpy() == self.version)


@dataclass(frozen=True)
class RowChoice:
    """Which rows count, and which of them belong together."""

    by: str | None = None
    cluster: str | None = None
    """A kept column, or INDEPENDENT."""
    has_raters: bool = False
    held_out_only: bool = False
    seen: SeenRows = field(default_factory=SeenRows)
    arm: Arm | None = None
    label: Callable[[pa.ChunkedArray], pa.Array] | None = None
    """Makes groups of the values of `by`, where they are not to be a group each."""

    @property
    def clusters(self) -> list[str]:
        """The columns whose values are the independent units, besides the source."""
        if self.cluster == INDEPENDENT:
            return []
        return [*filter(None, [self.cluster]), *[RATER] * self.has_raters]


@dataclass(frozen=True)
class Evidence:
    """The rows that a judgement rests on, and the model that predicts the ratings they lack."""

    logs: RatedLogs
    model: RewardModel | None = None
    choice: RowChoice = field(default_factory=RowChoice)
    workers: Workers = field(default_factory=Workers)

    def unrated_share(self, target: Target) -> float:
        """The share of the unrated rows that is weighed for this target."""
        unrated = self.logs.rows - self.logs.rated
        if target.columns() or not unrated:
            return 1.0 if unrated else 0.0
        return self.logs.are_stochastic * min(max(UNRATED_ROWS, self.logs.rated) / unrated, 1.0)

    def sums(self, target: Target) -> Sums:
        """Under torchrun, the ranks share each shard's rows."""
        for column in {self.choice.by, *self.choice.clusters} - {None, RATER, TIME, VERSION}:
            self.logs.is_numeric(str(column))
        threads = target.shares_threads(self.logs) and (not self.model or self.model.shares_threads)
        work = partial(_sum_shard, target, self.model, self.choice, self.unrated_share(target))
        shards = sum(len(log.manifest.shards) for log in self.logs)
        parts = self.workers.map(work, enumerate(target.pieces(self.logs)), threads)
        return ranks.total(sum(tracked(parts, "evaluating", shards, "shard"), Sums()))


def _sum_shard(
    target: Target,
    model: RewardModel | None,
    choice: RowChoice,
    unrated_share: float,
    task: tuple[int, Piece],
) -> Sums:
    number, piece = task
    table, random = _read(target, choice, piece), np.random.default_rng(number)
    rated = table["reward"].is_valid().to_numpy()
    wanted = np.zeros(len(table), dtype=bool)
    wanted[ranks.share(len(table))] = True
    if choice.held_out_only:
        wanted &= is_held_out(table["bucket"].to_numpy())
    if choice.arm:
        wanted &= choice.arm.among(table)
    seen = np.zeros(len(table), dtype=bool)
    if choice.seen:
        seen = wanted & choice.seen.among(*(table[n].to_pylist() for n in IDENTITY_COLUMNS))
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
        codes, names = pd.factorize(labels[rows]) if labels is not None else (rows, [])
        _check_groups(len(names))
        groups = {name: terms.take(np.flatnonzero(codes == k)) for k, name in enumerate(names)}
        return {name: some.moments() for name, some in {None: terms, **groups}.items()}

    def terms_of(rows: NDArray[np.bool_], model: RewardModel | None) -> Terms | None:
        some = table if rows.all() else table.filter(rows)
        return Terms.joined(list(target.terms(piece, some, model))) if len(some) else None

    judged = wanted & ~seen & rated
    sums = Sums(
        grouped([(judged, terms := terms_of(judged, model))]), {}, int((seen & rated).sum())
    )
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


def _read(target: Target, choice: RowChoice, piece: Piece) -> pa.Table:
    if columns := target.columns():
        further = [choice.by, *choice.clusters, *IDENTITY_COLUMNS * bool(choice.seen)]
        further += [TIME, VERSION] * bool(choice.arm)
        columns = list(dict.fromkeys([*columns, *filter(None, further)]))
    table = piece.log.read_shard(piece.shard, columns)
    if piece.lines is None:
        return table
    return table.append_column(LINES, pa.array(piece.lines, pa.string()))


def _buckets(table: pa.Table, choice: RowChoice, offset: int) -> NDArray[np.int64]:
    """[K, B]. A row without a value in a cluster's column is a cluster by itself."""
    own = (offset + np.arange(len(table))) % BUCKETS
    groupings = [own if choice.cluster == INDEPENDENT else table["bucket"].to_numpy(), own]
    for column in choice.clusters:
        codes, values = pd.factorize(table[column].cast("string").to_pandas())
        groupings.append(np.where(codes < 0, own, source_buckets([*values, ""])[codes]))
    return np.stack(groupings)


def _added(left: Groups, right: Groups) -> Groups:
    _check_groups(len(left | right) - 1)
    return left | right | {name: left[name] + right[name] for name in left if name in right}


def _check_groups(count: int) -> None:
    if count > MAX_GROUPS:
        raise CflError(f"The --by column has more than the limit of {MAX_GROUPS} values.")
