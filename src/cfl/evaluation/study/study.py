"""The study behind some logs: what a verdict on them must allow for."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cfl.estimators.intervals import ConfidenceLevel
from cfl.evaluation.study.alternatives import Alternatives, CandidateLists, DrawnEngines, ShownOnly
from cfl.evaluation.study.availability import EngineAvailability
from cfl.evaluation.study.clock import DAY, Clock, find_clock
from cfl.evaluation.study.column_roles import find_column_roles
from cfl.evaluation.study.filters import RowFilter
from cfl.evaluation.study.list_arrays import engine_codes
from cfl.evaluation.study.same_sources import SameSources, find_same_sources
from cfl.evaluation.study.sampling import sample_tables
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.registry import KINDS
from cfl.logging.schema import FAILED, SYSTEM
from cfl.logging.store import Log
from cfl.records import RATER
from cfl.texts import in_words

# Fewer sources, or users, than this can carry no verdict.
MIN_SOURCES = 20

INDEPENDENT = "none"
# A log whose newest row is younger than this is still being written, and looked at.
RECENT = 3 * DAY
ENGINES_NAMED = 3
FEW_ROWS = 25


@dataclass(frozen=True)
class StudyOptions:
    """What the user says of the study. None leaves it to be read from the log."""

    cluster: str | None = None
    sequential: bool | None = None
    confidence: float = 0.95


class Study:
    """How some logs were collected: their units, periods and engines, and whether they grow."""

    def __init__(
        self, logs: RatedLogs, options: StudyOptions, second_arm: int | None = None
    ) -> None:
        """Where the logs are the two arms of an A/B test, `second_arm` is its first row."""
        self.opened_logs, self.options = logs, options
        self.logs = logs.to_judge()
        """The same rows, with the ratings that a verdict rests on."""
        self.columns = find_column_roles(self.logs, second_arm)
        self.alternatives = _alternatives_in(self.logs)
        self.rows_are_independent = options.cluster == INDEPENDENT
        self.units = self._units()
        """The columns whose values are the independent units, besides the source."""
        self._compares_engines = second_arm is None and len(self.logs.systems) > 1

    def _units(self) -> list[str]:
        if self.rows_are_independent:
            return []
        units = self.columns.units
        if self.options.cluster:
            # This raises if a log lacks the column.
            self.logs.is_numeric(self.options.cluster)
            units = [self.options.cluster]
        return [*units, RATER] if self.logs.have_raters else units

    @cached_property
    def clock(self) -> Clock:
        return find_clock(self.logs, self.columns.time)

    @cached_property
    def same_sources(self) -> SameSources | None:
        """The design of a study in which the engines were rated on the same sources."""
        return find_same_sources(self.logs) if self._compares_engines else None

    @cached_property
    def availability(self) -> EngineAvailability | None:
        """When each engine ran. It is None unless the study compares several engines."""
        if not self._compares_engines:
            return None
        engines = self.logs.systems
        times, shown, offered = [], [], []
        for table in self.logs.tables([SYSTEM, self.clock.column, *self.alternatives.columns]):
            times.append(self.clock(table))
            shown.append(engine_codes(table[SYSTEM], engines).astype(np.int16))
            offered.append(self.alternatives.offered(table, engines))
        by_engine = dict(zip(engines, np.concatenate(offered).T, strict=True))
        return EngineAvailability(
            self.clock, self.same_sources, np.concatenate(times), np.concatenate(shown), by_engine
        )

    @property
    def present_engines(self) -> list[str]:
        """Those that can still be called. Those of an engines file are in its order."""
        if self.logs.newest.is_routed:
            return [
                engine["name"] for engine in (self.logs.newest.manifest.policy or {})["engines"]
            ]
        gone = self.availability.gone if self.availability else []
        return [name for name in self.logs.systems if name not in gone]

    @cached_property
    def logs_of_engines(self) -> RatedLogs:
        """The logs, as stochastic if the choice of an engine had no regard to the request."""
        return self.same_sources.as_randomised(self.logs) if self.same_sources else self.logs

    @cached_property
    def is_growing(self) -> bool:
        """Whether more rows will come, so that the verdict must hold at every look."""
        if self.options.sequential is not None:
            return self.options.sequential
        if any(map(_has_grown, self.logs)):
            return True
        if not self.clock.counts_seconds:
            return False
        newest = self.logs.with_logs([self.logs.newest])
        sample = sample_tables(newest, [self.clock.column], rows=2000, shards=2)
        times = np.concatenate([self.clock(table) for table in sample])
        return bool((times > time.time() - RECENT).any())

    @property
    def level(self) -> ConfidenceLevel:
        level = ConfidenceLevel(self.options.confidence, self.is_growing)
        # An engine that loses gets few ratings, and the verdict must come from those.
        return replace(level, mixture_rows=FEW_ROWS) if self.is_adaptive else level

    @property
    def is_adaptive(self) -> bool:
        """Whether the engines' shares followed the ratings."""
        is_served = any(log.manifest.written_by == "serve" for log in self.logs)
        return isinstance(self.alternatives, DrawnEngines) and is_served

    def as_today(self, engines: Sequence[str]) -> list[RowFilter]:
        """Select the rows on which a policy that calls these engines had what it has today."""
        return self.alternatives.as_today(self.availability, engines) if self.availability else []

    def where_offered(self, engines: Sequence[str]) -> list[RowFilter]:
        """Select the requests that could have gone to each of these engines."""
        return self.alternatives.with_all(self.availability, engines) if self.availability else []

    def in_latest_period(self) -> list[RowFilter]:
        """Select the rows since the engines' shares last changed."""
        return self.availability.in_latest_period() if self.availability else []

    def assumed(self, compared_within: Sequence[str] = ()) -> str:
        """Say all this in one sentence. `compared_within` names what the comparison allows for."""
        parts = []
        if self.logs.where:
            parts.append(f"only the rows with {in_words(self.logs.where)} count")
        if self.rows_are_independent:
            parts.append("all rows are independent")
        else:
            units = ["rater" if name == RATER else name for name in self.units]
            parts.append(f"rows with the same {in_words(['source', *units], 'or')} belong together")
        if self.logs.implying_kind:
            parts.append(f"the {self.logs.implying_kind.name} stand in for ratings")
        if any(FAILED in log.manifest.filled for log in self.logs):
            parts.append("a rated request that an engine failed counts as its worst rating")
        if self.same_sources:
            parts.append("the engines were rated on the same sources")
        if compared_within:
            parts.append(f"like is compared with like in {in_words(compared_within)}")
        spans = self.availability.describe_spans() if self.availability else []
        if len(spans) > ENGINES_NAMED:
            spans = [f"{len(spans)} engines ran for only part of the time"]
        growth = "the log is complete"
        if self.is_growing:
            growth = "the log is growing, so the verdict holds however often you look"
        return f"Assumed: {'; '.join([*parts, *spans, growth])}."


def _alternatives_in(logs: RatedLogs) -> Alternatives:
    if all(log.is_routed for log in logs):
        return DrawnEngines()
    return CandidateLists() if logs.has_candidates else ShownOnly()


def _has_grown(log: Log) -> bool:
    """Whether a server writes it, or its feedback came in instalments."""
    feedback = ["reward", "reference", *(kind.roles[0] for kind in KINDS)]
    instalments = [sum(bool(step.get(role)) for step in log.manifest.history) for role in feedback]
    return log.manifest.written_by == "serve" or max(instalments) > 1
