"""The logs that a command learns from or judges on, taken together."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from cfl.errors import CflError
from cfl.logging.feedback.base import Kind
from cfl.logging.feedback.comparisons import comparisons_in
from cfl.logging.feedback.registry import KINDS, kinds_in
from cfl.logging.feedback.stand_in import ImpliedRatings
from cfl.logging.feedback.survey import Survey
from cfl.logging.scale import Scale
from cfl.logging.schema import Rows
from cfl.logging.store import Log, only_rated
from cfl.records import RATER, Location
from cfl.rewards.base import MIN_RATINGS, Compared
from cfl.storage.formats import digest


class RatedLogs:
    """Where they have next to no ratings, their commonest other feedback stands in for those."""

    stand_in: Kind | None

    def __init__(self, locations: Location | Sequence[Location]) -> None:
        is_one = isinstance(locations, str | os.PathLike)
        self.logs = [
            Log(one).pin() for one in cast(Sequence[Location], [locations] if is_one else locations)
        ]
        for index, log in enumerate(self.logs):
            if not (log.rated or kinds_in(log)):
                raise CflError(f"{log} has no rated rows. Join its ratings first, with cfl import.")
            _check_distinct(log, self.logs[:index])
        self.ratings_given, self.stand_in = self.rated, None
        if self.rated < MIN_RATINGS and self.surveys:
            largest = max(self.surveys, key=lambda survey: survey.tally.used)
            if largest.tally.used > self.rated:
                self.stand_in = largest.kind
                self.logs = [ImpliedRatings(log, largest) for log in self.logs]
        if not self.rated:
            raise CflError(
                f"{self.newest} has no ratings, and all of its other feedback looks like junk. "
                "Check the columns that were imported."
            )

    @cached_property
    def surveys(self) -> list[Survey]:
        """One for each kind of feedback that the logs have, besides ratings."""
        present = {kind for log in self for kind in kinds_in(log)}
        return [Survey(kind(), self.logs) for kind in KINDS if kind in present]

    def comparisons(self, limit: int, seed: int) -> Iterator[Compared]:
        for survey in self.surveys:
            for block in survey.all_blocks(limit, seed):
                yield from comparisons_in(block, self.has_candidates)

    def __iter__(self) -> Iterator[Log]:
        return iter(self.logs)

    def open_other(self, location: Location) -> "RatedLogs":
        """A further log, which may share no rows with these."""
        other = RatedLogs(location)
        _check_distinct(other.newest, self.logs)
        if type(other.stand_in) is not type(self.stand_in):
            ours, theirs = (
                one.stand_in.name if one.stand_in else "ratings" for one in (self, other)
            )
            raise CflError(
                f"{self.newest} has {ours} and {other.newest} has {theirs}, which cannot be "
                "compared."
            )
        return other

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
        """Empty unless every log names its engines."""
        named = [log.manifest.systems for log in self]
        return sorted({name for names in named for name in names}) if all(named) else []

    @property
    def scale(self) -> Scale:
        if self.stand_in:
            return self.stand_in.scale
        return Scale.of(log.manifest for log in self if log.rated)

    @property
    def have_raters(self) -> bool:
        return any(RATER in log.manifest.filled for log in self)

    def is_numeric(self, column: str) -> bool:
        """Raises if a log lacks the column."""
        return {log.kind_of(column) for log in self} == {"number"}

    def sample(self, share: float, seed: int) -> Iterator[Rows]:
        random = np.random.default_rng(seed)
        for log in self:
            for shard in log.manifest.shards:
                table = only_rated(log.read_shard(shard))
                yield from log.blocks_of(shard, table.filter(random.random(len(table)) < share))


def _check_distinct(log: Log, others: Sequence[Log]) -> None:
    seen = {shard.sha256 for other in others for shard in other.manifest.shards}
    if any(shard.sha256 in seen for shard in log.manifest.shards):
        raise CflError(f"{log} repeats rows of another log given. Give each log once.")
