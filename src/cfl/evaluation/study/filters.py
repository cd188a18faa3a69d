"""Ways to choose the rows that count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from cfl.evaluation.study.clock import Clock
from cfl.evaluation.study.list_arrays import LoggedLists, Mask, chances_of_engines, engine_codes
from cfl.evaluation.study.same_sources import SameSources
from cfl.logging.manifest import ABSplit
from cfl.logging.schema import CHANCES, SYSTEM, TIME, VERSION


class RowFilter(Protocol):
    @property
    def columns(self) -> Sequence[str]:
        """What it reads of a table."""

    def __call__(self, table: pa.Table) -> Mask:
        """Return whether each row counts, [B]."""


def columns_read_by(filters: Sequence[RowFilter]) -> list[str]:
    return [name for row_filter in filters for name in row_filter.columns]


def passing(filters: Sequence[RowFilter], table: pa.Table) -> Mask:
    """Return whether each row passes all the filters, [B]."""
    wanted = np.ones(len(table), dtype=bool)
    for row_filter in filters:
        wanted &= row_filter(table)
    return wanted


@dataclass(frozen=True)
class During:
    """The rows from one time to another, both included."""

    clock: Clock
    since: float
    until: float = np.inf

    @property
    def columns(self) -> list[str]:
        return [self.clock.column]

    def __call__(self, table: pa.Table) -> Mask:
        times = self.clock(table)
        return (times >= self.since) & (times <= self.until)


@dataclass(frozen=True)
class ServedArm:
    """The rows that one version wrote while a server split the traffic."""

    version: str
    split: ABSplit
    columns = (TIME, VERSION)

    def __call__(self, table: pa.Table) -> Mask:
        is_during = During(Clock(TIME), self.split.since, self.split.until or np.inf)(table)
        return is_during & (table[VERSION].to_numpy() == self.version)


@dataclass(frozen=True)
class CouldBeDrawn:
    """The requests with which each of these engines had a chance."""

    engines: Sequence[str]
    columns = (CHANCES,)

    def __call__(self, table: pa.Table) -> Mask:
        return np.all(chances_of_engines(table, self.engines) > 0, axis=1)


@dataclass(frozen=True)
class ShownBy:
    engine: str
    columns = (SYSTEM,)

    def __call__(self, table: pa.Table) -> Mask:
        return engine_codes(table[SYSTEM], [self.engine]) == 0


@dataclass(frozen=True)
class InList:
    """The requests that had an output of each of these engines."""

    engines: Sequence[str]
    columns = ("candidates",)

    def __call__(self, table: pa.Table) -> Mask:
        return np.all(LoggedLists(table).offer(self.engines), axis=1)


@dataclass(frozen=True, eq=False)
class RatedForAll:
    """The sources that went to each of these engines."""

    same_sources: SameSources
    engines: Sequence[str]
    columns = ("x",)

    def __call__(self, table: pa.Table) -> Mask:
        return np.all(self.same_sources.chances(table, self.engines) > 0, axis=1)
