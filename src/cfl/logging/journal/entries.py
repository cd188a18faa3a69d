"""A journal's entries, and the rows and feedback that they stand for."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from cfl.errors import CflError
from cfl.logging.feedback.merging import FEEDBACK_COLUMNS, as_table
from cfl.logging.kept_columns import kind_of_value, widened
from cfl.logging.scale import served_signature
from cfl.logging.schema import (
    SCHEMA,
    SYSTEM,
    schema_with,
    systems_in,
    with_all_columns,
    with_columns,
)
from cfl.logging.store import Manifest
from cfl.runtime.progress import chunks
from cfl.storage.folds import source_buckets
from cfl.texts import field_text

EntryKind = Literal["row", "feedback", "columns"]
UNREADABLE = "unreadable"
# Arrow converts this many at a time, during which no request is answered.
AT_ONCE = 128
FAULTS = (ValueError, TypeError, KeyError, AttributeError, OverflowError, pa.ArrowException)


@dataclass(frozen=True)
class Entry:
    number: int
    kind: str
    body: str
    """One line of JSON, whose keys are the log's columns."""


def as_body(fields: dict[str, Any]) -> str:
    """Refuses what no file could store, before it is acknowledged."""
    body = json.dumps(fields, ensure_ascii=False, allow_nan=False)
    try:
        body.encode()
    except UnicodeError:
        raise CflError("A text holds half of a surrogate pair, which is no character.") from None
    return body


class Batch:
    """Some entries, read. One that cannot be read is counted, and holds up no other."""

    def __init__(self, entries: Sequence[Entry], kept: dict[str, str]) -> None:
        self.kept = kept
        self.unreadable: list[int] = []
        tables = list(self._converted(entries, "row", self._as_rows))
        whole = [with_all_columns(table, self.kept) for table in tables]
        self.rows = pa.concat_tables(whole) if whole else schema_with(self.kept).empty_table()
        self._given = list(self._converted(entries, "feedback", _as_feedback))
        self._engines = list(self._converted(entries, "columns", _as_engines))
        bad = set(self.unreadable)
        self.feedback = [e.body for e in entries if e.kind == "feedback" and e.number not in bad]

    def _converted(
        self, entries: Sequence[Entry], kind: EntryKind, convert: Callable[[list[Any]], pa.Table]
    ) -> Iterator[pa.Table]:
        for some in chunks((entry for entry in entries if entry.kind == kind), AT_ONCE):
            try:
                table = convert([json.loads(entry.body) for entry in some])
            except FAULTS:
                if len(some) == 1:
                    self.unreadable.append(some[0].number)
                    continue
                for entry in some:
                    yield from self._converted([entry], kind, convert)
            else:
                yield table

    def _as_rows(self, rows: list[dict[str, Any]]) -> pa.Table:
        kept, fixed = self.kept, set(SCHEMA.names)
        fields = [
            (row, name)
            for row in rows
            for name in row
            if name not in fixed and row[name] is not None
        ]
        for name, kind in dict.fromkeys((name, kind_of_value(row[name])) for row, name in fields):
            kept = widened(kept, {name: kind})
        for row, name in fields:
            if kept[name] == "text":
                row[name] = field_text(row[name])
        table = pa.Table.from_pylist(rows, schema_with(kept))
        _check_filled(table, "id", "x", "y", "log_propensity")
        derived = {
            "propensity": pa.array(np.exp(table["log_propensity"].to_numpy())),
            "bucket": pa.array(source_buckets(row["x"] for row in rows), pa.int16()),
        }
        self.kept = kept
        return with_columns(table, derived)

    def described(self, manifest: Manifest) -> Manifest:
        """The manifest of a log that has these entries too."""
        filled = {
            name
            for table in (self.rows, *self._given)
            for name in {*table.column_names} & {*SCHEMA.names}
            if table[name].null_count < len(table)
        }
        # A router's rows name only the engine that was called.
        named = {name for table in (self.rows, *self._engines) for name in systems_in(table)}
        return replace(
            manifest,
            kept=widened(manifest.kept, self.kept),
            systems=sorted({*manifest.systems, *named}),
            filled=sorted(
                {*manifest.filled, *(name for name in filled if name.startswith("cfl_"))}
            ),
            reward=served_signature(manifest) if "reward" in filled else manifest.reward,
        )


def _as_feedback(bodies: list[dict[str, Any]]) -> pa.Table:
    table = as_table(bodies, ["id", *FEEDBACK_COLUMNS])
    _check_filled(table, "id")
    return table


def _as_engines(bodies: list[dict[str, Any]]) -> pa.Table:
    names = [name for body in bodies for name in body["systems"]]
    return pa.table({SYSTEM: pa.array(names, pa.string())})


def _check_filled(table: pa.Table, *columns: str) -> None:
    if any(table[name].null_count for name in columns):
        raise ValueError("a value is missing")
