"""A journal's entries, and the rows and feedback that they stand for."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from cfl.errors import CflError
from cfl.logging.feedback.merging import FEEDBACK_COLUMNS, as_table
from cfl.logging.kept_columns import kind_of_value, union_of_columns
from cfl.logging.manifest import Manifest
from cfl.logging.scale import served_signature
from cfl.logging.schema import (
    SCHEMA,
    SYSTEM,
    schema_with,
    systems_in,
    with_all_columns,
    with_columns,
)
from cfl.runtime.progress import chunks
from cfl.storage.folds import source_buckets
from cfl.texts import field_text

EntryKind = Literal["row", "feedback", "columns"]
UNREADABLE = "unreadable"
# Arrow converts this many at a time, during which no request is answered.
CONVERTED_AT_ONCE = 128
CONVERSION_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    OverflowError,
    pa.ArrowException,
)


@dataclass(frozen=True)
class JournalEntry:
    number: int
    kind: str
    body: str
    """One line of JSON, whose keys are the log's columns."""


def as_body(fields: dict[str, Any]) -> str:
    """Give an entry's body, and refuse what no file could store before it is acknowledged."""
    body = json.dumps(fields, ensure_ascii=False, allow_nan=False)
    try:
        body.encode()
    except UnicodeError:
        raise CflError("A text holds half of a surrogate pair, which is no character.") from None
    return body


class ParsedEntries:
    """Some entries as a table of `rows` and lines of `feedback`.

    The number of one that cannot be read goes to `unreadable`, and it blocks no other.
    """

    def __init__(self, entries: Sequence[JournalEntry], kept: dict[str, str]) -> None:
        self.kept = kept
        self.unreadable: list[int] = []
        # Converting rows can add kept columns, so the tables get one schema only afterwards.
        tables = list(self._convert(entries, "row", self._as_rows))
        tables = [with_all_columns(table, self.kept) for table in tables]
        self.rows = pa.concat_tables(tables) if tables else schema_with(self.kept).empty_table()
        self._feedback_tables = list(self._convert(entries, "feedback", _as_feedback))
        self._engine_tables = list(self._convert(entries, "columns", _as_engines))
        bad = set(self.unreadable)
        self.feedback = [e.body for e in entries if e.kind == "feedback" and e.number not in bad]

    def _convert(
        self,
        entries: Sequence[JournalEntry],
        kind: EntryKind,
        convert: Callable[[list[Any]], pa.Table],
    ) -> Iterator[pa.Table]:
        for chunk in chunks((entry for entry in entries if entry.kind == kind), CONVERTED_AT_ONCE):
            try:
                table = convert([json.loads(entry.body) for entry in chunk])
            except CONVERSION_ERRORS:
                if len(chunk) == 1:
                    self.unreadable.append(chunk[0].number)
                    continue
                for entry in chunk:
                    yield from self._convert([entry], kind, convert)
            else:
                yield table

    def _as_rows(self, rows: list[dict[str, Any]]) -> pa.Table:
        kept, built_in = self.kept, set(SCHEMA.names)
        cells = [
            (row, name)
            for row in rows
            for name in row
            if name not in built_in and row[name] is not None
        ]
        for name, kind in dict.fromkeys((name, kind_of_value(row[name])) for row, name in cells):
            kept = union_of_columns(kept, {name: kind})
        for row, name in cells:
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

    def add_to(self, manifest: Manifest) -> Manifest:
        """Give the manifest with the columns, engines and reward scale of these entries."""
        filled = {
            name
            for table in (self.rows, *self._feedback_tables)
            for name in {*table.column_names} & {*SCHEMA.names}
            if table[name].null_count < len(table)
        }
        # A router's rows name only the engine that was called.
        engines = {
            name for table in (self.rows, *self._engine_tables) for name in systems_in(table)
        }
        return replace(
            manifest,
            kept=union_of_columns(manifest.kept, self.kept),
            systems=sorted({*manifest.systems, *engines}),
            filled=sorted(
                {*manifest.filled} | {name for name in filled if name.startswith("cfl_")}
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
