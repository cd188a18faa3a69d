"""Feedback from a server, as lines of JSON, and what it changes in the rows."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.logging.feedback.merging import (
    FEEDBACK_COLUMNS,
    VALUE_COLUMNS,
    Contradiction,
    FeedbackValue,
    Row,
    as_table,
    credit_column,
    merge,
    set_aside,
)
from cfl.logging.manifest import Shard
from cfl.logging.schema import TIME, with_rows
from cfl.logging.store import Log

REPLACES = "replace"


def feedback_fields(id: str, values: Iterable[FeedbackValue], replaces: bool) -> dict[str, Any]:
    """Give the JSON object in which a journal, and then a late file, stores feedback on a row."""
    fields: dict[str, Any] = {"id": id, REPLACES: replaces}
    for feedback in values:
        fields[feedback.column] = feedback.value
        fields[credit_column(feedback.column)] = feedback.by
        fields[TIME] = feedback.time
    return fields


def read_late_lines(log: Log) -> Iterator[str]:
    """Yield the lines of the log's files of late feedback, oldest first."""
    for file in log.manifest.late:
        # Only a line feed ends a line: a correction may hold U+2028.
        yield from log.read_late(file).decode().split("\n")[:-1]


@dataclass(frozen=True)
class Patch:
    """New feedback columns for some rows of a table."""

    rows: NDArray[np.intp]
    values: pa.Table
    newly_rated: int

    def applied_to(self, table: pa.Table) -> pa.Table:
        return with_rows(table, self.rows, self.values)


class LateFeedback:
    """Lines of feedback. Each row's are used once, for the table that contains the row."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._by_id: dict[str, list[str]] = {}
        for line in lines:
            self._by_id.setdefault(json.loads(line)["id"], []).append(line)
        self._ids = pa.array(self._by_id, pa.string())

    def unused_lines(self) -> list[str]:
        return [line for lines in self._by_id.values() for line in lines]

    def patch(self, table: pa.Table) -> Patch:
        indices = self._indices_in(table)
        before = table.select(["id", *FEEDBACK_COLUMNS]).take(indices)
        rows = before.to_pylist()
        for row in rows:
            for line in self._by_id.pop(row["id"], ()):
                _merge_into(row, json.loads(line))
        values = as_table(rows, FEEDBACK_COLUMNS)
        return Patch(indices, values, before["reward"].null_count - values["reward"].null_count)

    def patches(self, log: Log) -> Iterator[tuple[Shard, Patch]]:
        # Most feedback is about the newest rows.
        for shard in reversed(log.manifest.shards):
            if self._by_id and len(self._indices_in(log.read_shard(shard, ["id"]))):
                yield shard, self.patch(log.read_shard(shard, ["id", *FEEDBACK_COLUMNS]))

    def _indices_in(self, table: pa.Table) -> NDArray[np.intp]:
        return np.flatnonzero(pc.is_in(table["id"], self._ids).to_numpy())


def _merge_into(row: Row, fields: dict[str, Any]) -> None:
    for column in VALUE_COLUMNS:
        if fields.get(column) is None:
            continue
        by = fields.get(credit_column(column))
        feedback = FeedbackValue(column, fields[column], by, fields.get(TIME, 0))
        try:
            merge(row, feedback, "last" if fields.get(REPLACES) else "refuse")
        except Contradiction:
            # Its journal did not know of the row's value, as after a restore. Both are stored.
            set_aside(row, feedback)
