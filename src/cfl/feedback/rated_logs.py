"""The logs that a command learns from or judges on, taken together."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.feedback.base import FeedbackKind
from cfl.feedback.comparisons import comparisons_in
from cfl.feedback.evidence import as_evidence
from cfl.feedback.implied_ratings import (
    ImpliedRatings,
    has_only_wrong_outputs,
    with_implied_approvals,
)
from cfl.feedback.registry import KINDS
from cfl.feedback.screened import ScreenedFeedback
from cfl.logging.copies import check_distinct
from cfl.logging.current import open_log
from cfl.logging.feedback.kinds import kinds_in
from cfl.logging.manifest import Shard
from cfl.logging.scale import Scale, scales_differ
from cfl.logging.schema import Rows
from cfl.logging.store import Log
from cfl.logging.views import WithoutFeedback
from cfl.logging.where import select_rows
from cfl.records import RATER, Location
from cfl.rewards.base import MIN_RATINGS, GradedLists
from cfl.runtime.seeds import derive_seed
from cfl.storage.formats import digest
from cfl.texts import in_words

# The column that counts the rows of all the logs, in the order in which they were given.
ROW = "cfl_row"


class RatedLogs:
    """Logs, oldest first, cut down to the rows that meet `where`.

    If they have next to no ratings, they are read with those that their commonest other feedback
    implies.
    """

    implying_kind: FeedbackKind | None
    """The kind of feedback that the ratings then come from."""

    def __init__(
        self, locations: Log | Location | Sequence[Location], where: Sequence[str] = ()
    ) -> None:
        if isinstance(locations, Log):
            opened = [locations]
        elif isinstance(locations, str | os.PathLike):
            opened = [open_log(locations)]
        else:
            opened = [open_log(location) for location in locations]
        self.where = where
        self.logs = [select_rows(as_evidence(log), where) for log in opened]
        for index, log in enumerate(self.logs):
            if where and not (log.rated or kinds_in(log)):
                raise CflError(f"{log} has no rated rows where {in_words(where)}.")
            if not (log.rated or kinds_in(log)):
                raise CflError(f"{log} has no rated rows. Join its ratings first, with cfl import.")
            check_distinct(log, self.logs[:index])
        self.as_stored = self.logs
        """Without the ratings that other feedback implies."""
        self.ratings_given = self.rated
        self.implying_kind = None
        if self.rated < MIN_RATINGS and self.screened_feedback:
            largest = max(self.screened_feedback, key=lambda screened: screened.counts.used)
            if largest.counts.used > self.rated:
                self.implying_kind = largest.kind
                self.logs = [ImpliedRatings(log, largest) for log in self.logs]
        if not self.rated:
            raise CflError(
                f"{self.newest} has no ratings, and all of its other feedback looks like junk. "
                "Check the columns that were imported."
            )

    @cached_property
    def screened_feedback(self) -> list[ScreenedFeedback]:
        """One for each kind of feedback that the logs have, besides ratings."""
        present = {kind.column for log in self.as_stored for kind in kinds_in(log)}
        return [
            ScreenedFeedback(kind(), self.as_stored) for kind in KINDS if kind.column in present
        ]

    def _screened_of_kind(self, kind: FeedbackKind) -> ScreenedFeedback:
        return next(s for s in self.screened_feedback if s.kind.column == kind.column)

    def comparisons(self, limit: int, seed: int) -> Iterator[GradedLists]:
        """Yield graded lists and pairs from about `limit` rows of each other kind of feedback."""
        for screened in self.screened_feedback:
            for batch in screened.all_batches(limit, seed):
                yield from comparisons_in(batch, self.has_candidates)

    def __iter__(self) -> Iterator[Log]:
        return iter(self.logs)

    def with_logs(self, logs: Sequence[Log]) -> "RatedLogs":
        """Return a copy that reads only some of these logs, or views of them."""
        other = copy.copy(self)
        other.logs = list(logs)
        return other

    def rated_by(self, screened: ScreenedFeedback) -> "RatedLogs":
        """Return a copy with the ratings that this feedback implies, in the form for a verdict."""
        if screened.kind is self.implying_kind:
            implied = cast(list[ImpliedRatings], self.logs)
        else:
            implied = [ImpliedRatings(log, screened) for log in self.as_stored]
        if screened.kind.can_judge:
            implied = with_implied_approvals(implied)
        other = self.with_logs(implied)
        other.implying_kind = screened.kind
        return other

    def to_judge(self) -> "RatedLogs":
        """Return the logs with the ratings that a verdict rests on."""
        if self.implying_kind is None:
            return self
        return self.rated_by(self._screened_of_kind(self.implying_kind))

    @property
    def have_only_wrong_outputs(self) -> bool:
        """Whether the ratings come from corrections or marks, and the right outputs are missing."""
        if not (self.implying_kind and self.implying_kind.can_judge):
            return False
        return any(isinstance(log, ImpliedRatings) and has_only_wrong_outputs(log) for log in self)

    def with_feedback_of(self, wanted: Callable[[pa.Table], NDArray[np.bool_]]) -> "RatedLogs":
        """Return a copy in which only the rows that `wanted` marks in a table have any feedback."""
        columns = ["reward"] + [kind.column for kind in KINDS]
        views = []
        for log in self:
            shards = log.manifest.shards
            masks = {shard.name: pa.array(wanted(log.read_shard(shard))) for shard in shards}
            views.append(WithoutFeedback(log, masks, columns))
        other = self.with_logs(views)
        other.screened_feedback = [screened.for_views(views) for screened in self.screened_feedback]
        return other

    def open_other(self, location: Location) -> "RatedLogs":
        """Open a further log, which must share no rows with these and have their kind of rating."""
        other = RatedLogs(location, self.where)
        check_distinct(other.as_stored[0], self.as_stored, compares_rows=False)
        if type(other.implying_kind) is not type(self.implying_kind):
            ours = self.implying_kind.name if self.implying_kind else "ratings"
            theirs = other.implying_kind.name if other.implying_kind else "ratings"
            raise CflError(
                f"{self.newest} has {ours} and {other.newest} has {theirs}, which cannot be "
                "compared."
            )
        return other

    def followed_by(self, location: Location) -> "RatedLogs":
        """Return these logs and then another, whose ratings are to be compared with theirs."""
        other = self.open_other(location)
        for log in self:
            if difference := scales_differ(log.manifest.reward, other.newest.manifest.reward):
                raise CflError(
                    f"{log} and {other.newest} cannot be compared, since {difference}. Have both "
                    "rated in one way, and import them with the same options."
                )
        both = self.with_logs([*self, *other])
        both.as_stored = [*self.as_stored, *other.as_stored]
        # The copy has the cached feedback of these logs alone.
        vars(both).pop("screened_feedback", None)
        if self.implying_kind is None:
            return both
        # One screen and one scale must serve all the logs.
        screened = both._screened_of_kind(self.implying_kind)
        both.logs = [ImpliedRatings(log, screened) for log in both.as_stored]
        both.implying_kind = screened.kind
        return both

    @property
    def where_text(self) -> str:
        """The conditions in words, for the end of a title."""
        return f", where {in_words(self.where)}" if self.where else ""

    @property
    def newest(self) -> Log:
        return self.logs[-1]

    @property
    def newest_rated(self) -> Log:
        return next(log for log in reversed(self.logs) if log.rated)

    @property
    def rows(self) -> int:
        return sum(log.rows for log in self)

    @property
    def rated(self) -> int:
        return sum(log.rated for log in self)

    @property
    def fingerprint(self) -> str:
        return digest([log.fingerprint for log in self])

    @property
    def are_stochastic(self) -> bool:
        return all(log.is_stochastic for log in self)

    @property
    def has_candidates(self) -> bool:
        return all(log.has_candidates for log in self)

    @property
    def systems(self) -> list[str]:
        """The names of the engines, or none unless every log names its own."""
        if not all(log.manifest.systems for log in self):
            return []
        return sorted({name for log in self for name in log.manifest.systems})

    @property
    def scale(self) -> Scale:
        if self.implying_kind:
            return self.implying_kind.scale
        return Scale.of_logs(log.manifest for log in self if log.rated)

    @property
    def have_raters(self) -> bool:
        return any(RATER in log.manifest.filled for log in self)

    def is_numeric(self, column: str) -> bool:
        """Say whether a kept column has numbers in every log. Raises if a log lacks it."""
        return {log.kind_of(column) for log in self} == {"number"}

    def shards(self) -> Iterator[tuple[Log, Shard, int]]:
        """Yield each shard as (its log, the shard, the number of its first row)."""
        first = 0
        for log in self:
            for shard in log.manifest.shards:
                yield log, shard, first
                first += shard.rows

    def tables(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """Yield these columns, or all, of each shard, with the column ROW too."""
        for log, shard, first in self.shards():
            yield read_numbered(log, shard, first, columns)

    def sample(self, share: float, seed: int) -> Iterator[Rows]:
        """Yield a random share of the rated rows, in batches."""
        return (rows for read in self.sample_readers(share, seed) for rows in read())

    def sample_readers(self, share: float, seed: int) -> Iterator[Callable[[], Iterator[Rows]]]:
        blocks = (block for log in self for block in log.rated_blocks())
        for index, block in enumerate(blocks):
            yield partial(block.read, share, derive_seed(seed, index))

    @property
    def block_count(self) -> int:
        return sum(log.block_count for log in self)


def read_numbered(log: Log, shard: Shard, first: int, columns: Sequence[str] | None) -> pa.Table:
    """Read some columns of a shard, or all, with ROW counted from `first`."""
    if columns is not None:
        columns = [name for name in dict.fromkeys(columns) if name != ROW]
    table = log.read_shard(shard, columns)
    return table.append_column(ROW, pa.array(np.arange(first, first + shard.rows)))
