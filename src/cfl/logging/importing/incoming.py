"""Reading and checking every row of the user's files, before anything is written."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.errors import CflError, first_line
from cfl.logging.forgotten import ForgottenIds
from cfl.logging.importing.blocks import blocks_of, rows_of
from cfl.logging.importing.columnwise import BadCell, as_list, meanings
from cfl.logging.importing.kept import KeptColumn
from cfl.logging.importing.layout import Layout, Row
from cfl.logging.importing.requests import requests_of
from cfl.logging.readers.columns import loose
from cfl.logging.readers.protocol import Block, Cells
from cfl.logging.readers.registry import importer_for
from cfl.logging.schema import (
    DETAILS,
    EDITOR,
    MAX_SYSTEMS,
    SCHEMA,
    SYSTEM,
    systems_in,
    with_columns,
)
from cfl.logging.store import Log
from cfl.records import RATER, Location
from cfl.runtime.progress import progress_bar
from cfl.runtime.threads import in_threads
from cfl.storage.spool import Spool
from cfl.storage.text_files import WrongEncoding

SPOOLED_BYTES = 16 << 20
READ = [
    *map(SCHEMA.field, ("id", "x", "y", "reward", "log_propensity", RATER, EDITOR, SYSTEM)),
    pa.field("line", pa.int64()),
    pa.field("file", pa.int32()),
]


class IncomingRows:
    """The rows that were read, with kept columns still as text."""

    def __init__(self, layout: Layout, log: Log | None) -> None:
        """`log` is the one that they are to join."""
        self.layout, self.kept = layout, list(map(KeptColumn, layout.kept))
        self.time = time.time_ns() // 1000
        self.filtered_out = self.forgotten = 0
        self._forgotten_ids = ForgottenIds(log) if log else None
        self._files: list[tuple[Location, str]] = []
        self._engines = list(log.manifest.systems) if log else []
        self._clear()

    def _respelled(self, names: pa.ChunkedArray) -> pa.Array:
        """Names that differ only in case or punctuation get the spelling that was known first."""
        distinct, spellings = names.drop_null().unique(), []
        known, first = set(self._engines), {loose(name): name for name in reversed(self._engines)}
        for name in distinct.to_pylist():
            spellings.append(name if name in known else first.setdefault(loose(name), name))
        self._engines = list(dict.fromkeys([*self._engines, *spellings]))
        return pa.array(spellings, pa.string()).take(pc.index_in(names, distinct))

    def _clear(self) -> None:
        self._chunks: Spool[pa.Table] = Spool(SPOOLED_BYTES)
        self.rows, self.explored = 0, False
        self.filled: set[str] = set()
        """The optional columns of a log that some row has a value in."""
        self.systems: set[str] = set()

    def read(self, path: Location, checksum: str) -> None:
        layout = self.layout
        try:
            table = importer_for(path, layout.format).read(path, layout.names, layout.dialect)
            self._files.append((path, table.unit))
            convert = partial(self._converted, table, path, checksum)
            with progress_bar("reading", None, "row") as bar:
                for read, chunk in in_threads(convert, blocks_of(table, layout, path)):
                    self.filtered_out += read - len(chunk)
                    chunk = self._without_forgotten(chunk)
                    for column in self.kept:
                        texts = chunk[f"kept:{column.name}"].combine_chunks()
                        column.add(texts, table.decimal_comma_is_usual)
                    if "system" in layout.roles and len(self._engines) <= MAX_SYSTEMS:
                        chunk = with_columns(chunk, {SYSTEM: self._respelled(chunk[SYSTEM])})
                    self._append(chunk)
                    bar.update(read)
        except WrongEncoding as error:
            raise CflError(f"{error} Or name its --encoding, such as utf-16 or cp1252.") from None

    def _without_forgotten(self, chunk: pa.Table) -> pa.Table:
        if self._forgotten_ids is None or not (unwanted := self._forgotten_ids.among(chunk)).any():
            return chunk
        self.forgotten += int(unwanted.sum())
        return chunk.filter(~unwanted)

    def _converted(
        self, table: Cells, path: Location, checksum: str, block: Block
    ) -> tuple[int, pa.Table]:
        """The number of its rows, and those that the conditions leave."""
        layout, read = self.layout, len(block.numbers)
        try:
            for one in layout.conditions:
                holds = meanings(
                    one.holds, pa.bool_(), block.columns[layout.names.index(one.column)]
                )
                block = rows_of(block, np.flatnonzero(holds))
            cells = dict(zip(layout.names, block.columns, strict=False))
            found = layout.columns_of(cells, table.decimal_comma_is_usual)
            carried = {
                name: pa.array(as_list(column), SCHEMA.field(name).type)
                for name, column in zip(table.carried, block.columns[len(cells) :], strict=True)
            }
        except BadCell as error:
            raise CflError(f"{path}, {table.unit} {block.numbers[error.row]}: {error}.") from None
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise CflError(
                f"{path} has the columns of a log, with other types: {first_line(error)}"
            ) from None
        size, lines = len(block.numbers), pa.array(block.numbers, pa.int64())
        found |= {"line": lines, "file": pa.repeat(pa.scalar(len(self._files) - 1, "int32"), size)}
        if "id" not in found:
            # Without an id column, a row is known by its file's content and its place there.
            found["id"] = pc.binary_join_element_wise(checksum[:16], lines.cast("string"), "-")
        absent = {item.name: pa.nulls(size, item.type) for item in READ}
        return read, pa.table(absent | carried | found)

    def _append(self, chunk: pa.Table) -> None:
        if not len(chunk):
            return
        self._chunks.append(chunk)
        self.rows += len(chunk)
        self.explored |= bool(chunk["log_propensity"].to_numpy().any())
        present = {*DETAILS}.intersection(chunk.column_names)
        self.filled |= {name for name in present if chunk[name].null_count < len(chunk)}
        self.systems |= systems_in(chunk)

    def gather_requests(self) -> None:
        """Make one row, with its list, of the candidates that share an id."""
        candidates = pa.concat_tables(self._chunks, promote_options="default")
        self._clear()
        for chunk in requests_of(candidates, "propensity" in self.layout.roles, self._place_of):
            self._append(chunk)

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._chunks)

    def describe_row(self, position: int) -> str:
        """Where in the user's files the row at this position stands."""
        for chunk in self:
            if position < len(chunk):
                break
            position -= len(chunk)
        return self._place_of(chunk.slice(position, 1).to_pylist()[0])

    def _place_of(self, row: Row) -> str:
        path, unit = self._files[row["file"]]
        return f"{path}, {unit} {row['line']} (id {row['id'][:60]!r})"
