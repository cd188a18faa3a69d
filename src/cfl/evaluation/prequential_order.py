"""Prequential judging (Dawid 1984): each row judges a model that was fitted before its turn.

No rating has then shaped the model that it judges, and yet every rating can count. Cross-fitting
does not have the first property, since each fold's ratings shape the other folds' models.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.doubts import MIN_SOURCES
from cfl.evaluation.seen_rows import IDENTITY_COLUMNS, SeenRows
from cfl.evaluation.study.sampling import buckets_of, labels_of, sample_of
from cfl.evaluation.study.study import Study
from cfl.records import RATER
from cfl.storage.folds import BUCKETS


@dataclass(frozen=True)
class PrequentialOrder:
    """A hash orders the rows, so that a user or else a source is on one side of every cut."""

    unit: str | None = None
    seen: SeenRows = field(default_factory=SeenRows)
    """These trained the incumbent or the start, so they can only teach, and come first."""

    @classmethod
    def of(cls, study: Study, seen: SeenRows) -> "PrequentialOrder":
        logs = study.logs
        # A row's rating and its correction may name different people, and must share a turn.
        has_one_kind = len(logs.screened_feedback) == bool(logs.stand_in)
        for unit in (name for name in study.units if name != RATER or has_one_kind):
            labels = (labels_of(table[unit])[1] for table in sample_of(logs, [unit], shards=4))
            if len({label for some in labels for label in some}) >= MIN_SOURCES:
                return cls(unit, seen)
        return cls(None, seen)

    @property
    def columns(self) -> list[str]:
        return ["bucket", *filter(None, [self.unit]), *(IDENTITY_COLUMNS if self.seen else ())]

    def buckets(self, table: pa.Table) -> NDArray[np.int64]:
        sources = table["bucket"].to_numpy().astype(np.int64)
        return sources if self.unit is None else buckets_of(table[self.unit], sources)

    def __call__(self, table: pa.Table) -> NDArray[np.float64]:
        """Each row's place in the order, in [0, 1), or -1 if it is `seen`."""
        return np.where(self.seen.in_table(table), -1.0, self.buckets(table) / BUCKETS)

    def before(self, place: float, table: pa.Table) -> NDArray[np.bool_]:
        return self(table) < place


@dataclass(frozen=True)
class OrderRange:
    """The rows from one place in that order up to another. A judge leaves out the seen ones."""

    turns: PrequentialOrder
    start: float
    end: float

    @property
    def columns(self) -> list[str]:
        return self.turns.columns

    def __call__(self, table: pa.Table) -> NDArray[np.bool_]:
        places = self.turns.buckets(table) / BUCKETS
        return (places >= self.start) & (places < self.end)
