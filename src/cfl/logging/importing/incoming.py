"""Reading and checking every row of the user's files, before anything is written."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfl.errors import CflError, first_line, warn
from cfl.logging.importers.columns import PATH_STEP
from cfl.logging.importers.protocol import Cells
from cfl.logging.importers.registry import importer_for
from cfl.logging.importing.cells import as_text
from cfl.logging.importing.kept import KeptColumn
from cfl.logging.importing.layout import Layout, Row
from cfl.logging.importing.requests import CANDIDATE_FIELDS, requests_of
from cfl.logging.schema import DETAILS, EDITOR, SCHEMA, SYSTEM
from cfl.records import RATER, Location
from cfl.runtime.progress import progress_bar
from cfl.storage.spool import Spool
from cfl.storage.text_files import WrongEncoding

CHUNK_ROWS = 16_384
CHUNK_CHARACTERS = 16 << 20
SPOOLED_BYTES = 16 << 20
FOOTER = re.compile(
    r"((grand |sub)?totals?|sum(me)?|mean|average|avg|gesamt\w*|mittelwert|moyenne)?\W*",
    re.IGNORECASE,
)
READ = [
    *map(SCHEMA.field, ("id", "x", "y", "reward", "log_propensity", RATER, EDITOR, SYSTEM)),
    pa.field("line", pa.int64()),
    pa.field("file", pa.int32()),
]


class Incoming:
    """The rows that were read, with kept columns still as text."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.kept = layout, list(map(KeptColumn, layout.kept))
        self.rows = self.filtered_out = 0
        self._chunks: Spool[pa.Table] = Spool(SPOOLED_BYTES)
        self._files: list[tuple[Location, str]] = []

    def read(self, path: Location, checksum: str) -> None:
        layout = self.layout
        try:
            table = importer_for(path, layout.format).read(path, layout.names, layout.dialect)
            self._files.append((path, table.unit))
            self._store(self._rows(table, path, checksum), table.carried, path)
        except WrongEncoding as error:
            raise CflError(f"{error} Or name its --encoding, such as utf-16 or cp1252.") from None

    def _rows(self, table: Cells, path: Location, checksum: str) -> Iterator[Row]:
        layout, comma = self.layout, table.decimal_comma_is_usual
        empty_paths = set(filter(PATH_STEP.search, layout.names))
        end: list[Any] = [None]
        for (number, values), following in pairwise(chain(table.rows, end)):
            cells = dict(zip(layout.names, values, strict=False))
            empty_paths = empty_paths and {name for name in empty_paths if cells[name] is None}
            if following is None and self._is_footer(cells):
                warn(f"{path}, {table.unit} {number} looks like a total, and is left out.")
                break
            try:
                if not all(one.holds(cells[one.column]) for one in layout.conditions):
                    self.filtered_out += 1
                    continue
                row = layout.row_of(cells, comma)
                for column in self.kept:
                    row[f"kept:{column.name}"] = text = as_text(cells[column.name])
                    column.add(text, comma)
            except ValueError as error:
                raise CflError(f"{path}, {table.unit} {number}: {error}.") from None
            # Without an id column, a row is known by its file's content and its place there.
            place = {
                "id": f"{checksum[:16]}-{number}",
                "line": number,
                "file": len(self._files) - 1,
            }
            yield dict(zip(table.carried, values[len(cells) :], strict=True)) | place | row
        for name in empty_paths:
            raise CflError(f"{path} has no value at {name!r} in any {table.unit}. Check the path.")

    def _is_footer(self, cells: dict[str, Any]) -> bool:
        roles = self.layout.roles
        if "y" not in roles or cells[roles["y"]] != "":
            return False
        return FOOTER.fullmatch(str(cells[roles["x"]]).strip()[:40]) is not None

    def _store(self, rows: Iterable[Row], carried: Iterable[str], path: Location) -> None:
        kept = (pa.field(f"kept:{name}", pa.string()) for name in self.layout.kept)
        listed = CANDIDATE_FIELDS if "shown" in self.layout.roles else []
        further = [*(kind.column for kind in self.layout.kinds), *carried]
        schema = pa.schema(dict.fromkeys([*READ, *listed, *kept, *map(SCHEMA.field, further)]))
        with progress_bar("reading", None, "row") as bar:
            for chunk in _in_chunks(rows):
                try:
                    self._chunks.append(pa.Table.from_pylist(chunk, schema))
                except (pa.ArrowException, TypeError, ValueError) as error:
                    raise CflError(
                        f"{path} has the columns of a log, with other types: {first_line(error)}"
                    ) from None
                self.rows += len(chunk)
                bar.update(len(chunk))

    def gather_requests(self) -> None:
        """Make one row, with its list, of the candidates that share an id."""
        candidates = pa.concat_tables(self._chunks, promote_options="default")
        self._chunks, self.rows = Spool(SPOOLED_BYTES), 0
        has_chances = "propensity" in self.layout.roles
        for chunk in requests_of(candidates, has_chances, self._place_of):
            self._chunks.append(chunk)
            self.rows += len(chunk)

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._chunks)

    @property
    def filled(self) -> set[str]:
        """The optional columns of a log that some row has a value in."""
        return {
            name
            for chunk in self
            for name in {*DETAILS}.intersection(chunk.column_names)
            if chunk[name].null_count < len(chunk)
        }

    @property
    def systems(self) -> set[str]:
        names = set()
        for chunk in self:
            names |= {*chunk[SYSTEM].unique().to_pylist()}
            if "candidates" in chunk.column_names:
                listed = pc.struct_field(pc.list_flatten(chunk["candidates"]), "system")
                names |= {*listed.unique().to_pylist()}
        return names - {None}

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


def _in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(row["x"]) + len(row["y"])
        if len(chunk) == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
