"""The study behind some logs: what a verdict on them must allow for."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cfl.estimators.intervals import ConfidenceLevel
from cfl.evaluation.filters import During, InList, RatedForAll, RowFilter
from cfl.evaluation.study.availability import ALWAYS, EngineAvailability
from cfl.evaluation.study.clock import DAY, Clock
from cfl.evaluation.study.columns import roles_of_columns
from cfl.evaluation.study.crossed import CrossedDesign
from cfl.evaluation.study.sampling import sample_of
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.registry import KINDS
from cfl.logging.store import Log
from cfl.records import RATER
from cfl.texts import in_words

INDEPENDENT = "none"
# A log whose newest row is younger than this is still being written, and looked at.
RECENT = 3 * DAY
ENGINES_NAMED = 3


@dataclass(frozen=True)
class StudyOptions:
    """What the user says of the study. None leaves it to be read from the log."""

    cluster: str | None = None
    sequential: bool | None = None
    confidence: float = 0.95


class Study:
    def __init__(self, logs: RatedLogs, given: StudyOptions, second_arm: int | None = None) -> None:
        """`second_arm` is the first row of the other side of an A/B test."""
        self.logs, self.given = logs.to_judge(), given
        self.columns = roles_of_columns(self.logs, second_arm)
        self._compares_engines = second_arm is None and len(self.logs.systems) > 1
        self.rows_are_independent = given.cluster == INDEPENDENT
        self.units = self._units()
        """The columns whose values are the independent units, besides the source."""

    def _units(self) -> list[str]:
        if self.rows_are_independent:
            return []
        units = self.columns.units
        if self.given.cluster:
            self.logs.is_numeric(self.given.cluster)
            units = [self.given.cluster]
        return [*units, *[RATER] * self.logs.have_raters]

    @cached_property
    def clock(self) -> Clock:
        return Clock.of(self.logs, self.columns.time)

    @cached_property
    def crossed(self) -> CrossedDesign | None:
        return CrossedDesign.of(self.logs) if self._compares_engines else None

    @cached_property
    def availability(self) -> EngineAvailability | None:
        if not self._compares_engines:
            return None
        return EngineAvailability.of(self.logs, self.clock, is_ordered=self.crossed is None)

    @cached_property
    def logs_of_engines(self) -> RatedLogs:
        """They are stochastic if the choice of an engine can have had no regard to the request."""
        return self.crossed.as_randomised(self.logs) if self.crossed else self.logs

    @cached_property
    def is_growing(self) -> bool:
        if self.given.sequential is not None:
            return self.given.sequential
        if any(map(_has_grown, self.logs)):
            return True
        if not self.clock.counts_seconds:
            return False
        newest = self.logs.read_as([self.logs.newest])
        sample = sample_of(newest, [self.clock.column], rows=2000, shards=2)
        times = np.concatenate([self.clock(table) for table in sample])
        return bool((times > time.time() - RECENT).any())

    @property
    def level(self) -> ConfidenceLevel:
        return ConfidenceLevel(self.given.confidence, self.is_growing)

    def while_running(self, engines: Sequence[str]) -> list[RowFilter]:
        """The rows from the time in which all these engines could be called."""
        if self.availability is None or not engines:
            return []
        if self.crossed:
            return [] if self.crossed.is_complete else [RatedForAll(self.crossed, engines)]
        span = self.availability.span_of(engines)
        return [] if span == ALWAYS else [During(self.clock, *span)]

    def as_today(self, engines: Sequence[str]) -> list[RowFilter]:
        """The rows on which a policy that calls these engines had what it has today."""
        if self.availability is None or not self.logs.has_candidates:
            return self.while_running(engines)
        since = self.availability.last_change_among(engines)
        return [] if since == -math.inf else [During(self.clock, since)]

    def where_offered(self, engines: Sequence[str]) -> list[RowFilter]:
        """The very requests that could have gone to each of these engines."""
        if self.availability is None or not self.logs.has_candidates:
            return self.while_running(engines)
        lacking = tuple(name for name in engines if name not in self.availability.in_every_list)
        return [InList(lacking)] if lacking else []

    def in_latest_period(self) -> list[RowFilter]:
        if self.availability is None or self.availability.latest_since == -math.inf:
            return []
        return [During(self.clock, self.availability.latest_since)]

    def assumed(self, compared_within: Sequence[str] = ()) -> str:
        """In one sentence. `compared_within` names what the comparison is adjusted for."""
        units = ["source", *("rater" if name == RATER else name for name in self.units)]
        parts = [f"rows with the same {in_words(units, 'or')} belong together"]
        if self.rows_are_independent:
            parts = ["all rows are independent"]
        if self.logs.where:
            parts.insert(0, f"only the rows with {in_words(self.logs.where)} count")
        if self.logs.stand_in:
            parts.append(f"the {self.logs.stand_in.name} stand in for ratings")
        if self.crossed:
            parts.append("the engines were rated on the same sources")
        if compared_within:
            parts.append(f"like is compared with like in {in_words(compared_within)}")
        parts += self._comings_and_goings()
        parts.append(
            "the log is growing, so the verdict holds however often you look"
            if self.is_growing
            else "the log is complete"
        )
        return f"Assumed: {'; '.join(parts)}."

    def _comings_and_goings(self) -> list[str]:
        found = []
        for name, (since, until) in self.availability.spans.items() if self.availability else ():
            ends = [f"from {self.clock.describe(since)}"] if math.isfinite(since) else []
            ends += [f"until {self.clock.describe(until)}"] if math.isfinite(until) else []
            if ends:
                found.append(f"{name} ran {' '.join(ends)}")
        if len(found) > ENGINES_NAMED:
            return [f"{len(found)} engines ran for only part of the time"]
        return found


def _has_grown(log: Log) -> bool:
    """Whether a server writes it, or its feedback came in instalments."""
    feedback = ["reward", "reference", *(kind.roles[0] for kind in KINDS)]
    instalments = [sum(bool(step.get(role)) for step in log.manifest.history) for role in feedback]
    return log.manifest.written_by == "serve" or max(instalments) > 1
