"""Prequential judging (Dawid 1984): each row judges a model that was fitted on earlier rows.

No rating has then shaped the model that it judges, and yet every rating can count. Cross-fitting
does not have the first property, since each fold's ratings shape the other folds' models.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.sampling import as_labels, buckets_by_value, sample_tables
from cfl.evaluation.study.study import MIN_SOURCES, Study
from cfl.policies.trained_on import IDENTITY_COLUMNS
from cfl.records import RATER
from cfl.storage.folds import BUCKETS


@dataclass(frozen=True)
class PrequentialOrder:
    """A hash orders the rows, so that no cut divides the rows of a user, or else of a source."""

    unit: str | None = None
    seen: SeenRows = field(default_factory=SeenRows)
    """These trained the incumbent or the start, so they can only teach, and come first."""

    @classmethod
    def for_study(cls, study: Study, seen: SeenRows) -> "PrequentialOrder":
        """Order the rows by the study's first unit that has enough values, or else by source."""
        logs = study.logs
        # A row's rating and its correction may name different people, and must share a place.
        has_one_kind = len(logs.screened_feedback) == (1 if logs.implying_kind else 0)
        for unit in study.units:
            if unit == RATER and not has_one_kind:
                continue
            tables = sample_tables(logs, [unit], shards=4)
            values = {value for table in tables for value in as_labels(table[unit])[1]}
            if len(values) >= MIN_SOURCES:
                return cls(unit, seen)
        return cls(None, seen)

    @property
    def columns(self) -> list[str]:
        columns = ["bucket", self.unit] if self.unit else ["bucket"]
        return [*columns, *IDENTITY_COLUMNS] if self.seen else columns

    def buckets(self, table: pa.Table) -> NDArray[np.int64]:
        """Return the bucket that gives each row its place, [B]."""
        sources = table["bucket"].to_numpy().astype(np.int64)
        return sources if self.unit is None else buckets_by_value(table[self.unit], sources)

    def __call__(self, table: pa.Table) -> NDArray[np.float64]:
        """Return each row's place in the order, [B]. It is in [0, 1), or -1 for a `seen` row."""
        return np.where(self.seen.in_table(table), -1.0, self.buckets(table) / BUCKETS)

    def before(self, place: float, table: pa.Table) -> NDArray[np.bool_]:
        return self(table) < place


@dataclass(frozen=True)
class OrderRange:
    """The rows from one place in that order up to another. A judge leaves out the seen ones."""

    order: PrequentialOrder
    start: float
    end: float

    @property
    def columns(self) -> list[str]:
        return self.order.columns

    def __call__(self, table: pa.Table) -> NDArray[np.bool_]:
        places = self.order.buckets(table) / BUCKETS
        return (places >= self.start) & (places < self.end)
