"""Reading and checking every row of the user's files, before anything is written."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.errors import CflError, first_line
from cfl.logging.columnwise import BadCell, as_list, convert_cells
from cfl.logging.forgotten import ForgottenIds
from cfl.logging.importing.blocks import blocks_of, take_block_rows
from cfl.logging.importing.candidate_rows import gather_requests
from cfl.logging.importing.kept_kinds import KeptColumn
from cfl.logging.importing.layout import KEPT_PREFIX, Layout
from cfl.logging.readers.protocol import Block, Cells
from cfl.logging.schema import (
    EDITOR,
    OPTIONAL_COLUMNS,
    SCHEMA,
    SYSTEM,
    TURNS,
    systems_in,
    with_columns,
)
from cfl.logging.store import Log
from cfl.records import MAX_SYSTEMS, RATER, Location
from cfl.runtime.progress import progress_bar
from cfl.runtime.threads import in_threads
from cfl.storage.spool import Spool
from cfl.storage.text_files import WrongEncoding, file_digest
from cfl.texts import loose_name

SPOOLED_BYTES = 16 << 20


class IncomingRows:
    """The rows that were read, as a series of tables that move to a temporary file.

    They have a log's columns, with kept ones still as text, and each row's `file` and `line`.
    """

    def __init__(self, layout: Layout, log: Log | None) -> None:
        """`log` is the one that they are to join, if it exists."""
        self.layout = layout
        self.kept = [KeptColumn(name) for name in layout.kept]
        self.time = time.time_ns() // 1000
        self.checksums: list[str] = []
        self.read_count = self.filtered_out = self.forgotten = 0
        self.empty_counts, self.first_empty = Counter[str](), dict[str, str]()
        """By role: how many texts are empty, and where the first stands."""
        self._forgotten_ids = ForgottenIds(log) if log else None
        self._files: list[str] = []
        """How a message starts that names a row of each file, such as "a.csv, line"."""
        self._engines = list(log.manifest.systems) if log else []
        self._clear()

    def _clear(self) -> None:
        self._tables: Spool[pa.Table] = Spool(SPOOLED_BYTES)
        self.rows = 0
        self.explored = False
        """Whether some row has a propensity below 1."""
        self.filled: set[str] = set()
        """The optional columns of a log that some row has a value in."""
        self.systems: set[str] = set()

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._tables)

    def read(self, path: Location) -> None:
        """Add the rows of one file, or raise an error that names a bad one."""
        layout = self.layout
        self.checksums.append(file_digest(path))
        try:
            file = layout.reader_for(path).read(path, layout.names, layout.dialect)
            self._files.append(f"{path}, {file.unit}")
            convert = partial(self._convert, file, path)
            with progress_bar("reading", None, "row") as bar:
                for read_count, table in in_threads(convert, blocks_of(file, layout, path)):
                    self.read_count += read_count
                    self.filtered_out += read_count - len(table)
                    self._note_empty_texts(table)
                    table = self._without_forgotten(table)
                    for column in self.kept:
                        texts = table[KEPT_PREFIX + column.name].combine_chunks()
                        column.add(texts, file.decimal_comma_is_usual)
                    if "system" in layout.roles and len(self._engines) <= MAX_SYSTEMS:
                        table = with_columns(table, {SYSTEM: self._respell_engines(table[SYSTEM])})
                    self._append(table)
                    bar.update(read_count)
        except WrongEncoding as error:
            raise CflError(f"{error} Or name its --encoding, such as utf-16 or cp1252.") from None

    def _convert(self, file: Cells, path: Location, block: Block) -> tuple[int, pa.Table]:
        """Return the number of a block's rows, and a table of those that meet the conditions."""
        layout, read_count = self.layout, len(block.numbers)
        try:
            for condition in layout.conditions:
                tested = block.columns[layout.names.index(condition.column)]
                is_met = convert_cells(condition.is_met_by, pa.bool_(), tested)
                block = take_block_rows(block, np.flatnonzero(is_met))
            cells = dict(zip(layout.names, block.columns, strict=False))
            converted = layout.convert(cells, file.decimal_comma_is_usual)
            carried = {
                name: pa.array(as_list(column), SCHEMA.field(name).type)
                for name, column in zip(file.carried, block.columns[len(cells) :], strict=True)
            }
        except BadCell as error:
            raise CflError(f"{path}, {file.unit} {block.numbers[error.row]}: {error}.") from None
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise CflError(
                f"{path} has the columns of a log, with other types: {first_line(error)}"
            ) from None

        size, lines = len(block.numbers), pa.array(block.numbers, pa.int64())
        columns = {
            name: pa.nulls(size, SCHEMA.field(name).type) for name in (RATER, EDITOR, SYSTEM)
        }
        columns |= carried | converted
        if TURNS in carried:
            columns[TURNS] = carried[TURNS]
        columns["line"] = lines
        columns["file"] = pa.repeat(pa.scalar(len(self._files) - 1, pa.int32()), size)
        if "id" not in columns:
            # Without an id column, a row is known by its file's content and its place there.
            checksum = self.checksums[-1][:16]
            columns["id"] = pc.binary_join_element_wise(checksum, lines.cast(pa.string()), "-")
        return read_count, pa.table(columns)

    def _note_empty_texts(self, table: pa.Table) -> None:
        """An engine may well write nothing, but an export may also have lost the text."""
        # Of a request's candidates, one row alone need have the source.
        roles = self.layout.roles
        for role in ["y"] if "shown" in roles else ["x", "y"]:
            if role in roles:
                lines = table["line"].filter(pc.equal(pc.binary_length(table[role]), 0))
                if len(lines):
                    self.first_empty.setdefault(role, f"{self._files[-1]} {lines[0]}")
                    self.empty_counts[role] += len(lines)

    def _without_forgotten(self, table: pa.Table) -> pa.Table:
        if self._forgotten_ids is None:
            return table
        is_forgotten = self._forgotten_ids.contains(table)
        self.forgotten += int(is_forgotten.sum())
        return table.filter(~is_forgotten) if is_forgotten.any() else table

    def _respell_engines(self, names: pa.ChunkedArray) -> pa.Array:
        """Give names that differ only in case or punctuation the spelling that was known first."""
        known = set(self._engines)
        first_spellings = {loose_name(name): name for name in reversed(self._engines)}
        distinct = names.drop_null().unique()
        spellings = [
            name if name in known else first_spellings.setdefault(loose_name(name), name)
            for name in distinct.to_pylist()
        ]
        self._engines = list(dict.fromkeys(self._engines + spellings))
        return pa.array(spellings, pa.string()).take(pc.index_in(names, distinct))

    def _append(self, table: pa.Table) -> None:
        if not len(table):
            return
        self._tables.append(table)
        self.rows += len(table)
        self.explored |= bool(table["log_propensity"].to_numpy().any())
        details = set(OPTIONAL_COLUMNS) & set(table.column_names)
        self.filled |= {name for name in details if table[name].null_count < len(table)}
        self.systems |= systems_in(table)

    def gather_candidates(self) -> None:
        """Make one row, with its list, of the candidates that share an id."""
        candidates = self._tables
        self._clear()
        for table in gather_requests(candidates, "propensity" in self.layout.roles, self._describe):
            self._append(table)

    def describe_row(self, position: int) -> str:
        """Say where in the user's files the row at this position stands, for an error message."""
        for table in self:
            if position < len(table):
                break
            position -= len(table)
        return self._describe(table.slice(position, 1).to_pylist()[0])

    def _describe(self, row: Mapping[str, Any]) -> str:
        return f"{self._files[row['file']]} {row['line']} (id {row['id'][:60]!r})"
