"""CSV and TSV files, as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging.readers.columns import (
    MAX_LINES_ABOVE_HEADER,
    count_named,
    locate_all,
    pick,
)
from cfl.logging.readers.protocol import Block, Cells, Dialect
from cfl.logging.readers.regular_csv import (
    DELIMITERS,
    columns_of,
    doubtful_rows,
    lines_taken,
    next_stretch,
)
from cfl.records import Location
from cfl.storage.text_files import MAX_LINE_CHARACTERS, bounded_lines, next_line, open_text

SUFFIXES = ("csv", "tsv")
MAX_FIELD_CHARACTERS = MAX_LINE_CHARACTERS
# The sniffer's time grows faster than its input.
SNIFFED_CHARACTERS = 1000
QUOTED_FIELD = re.compile(r'"(?:[^"]|"")*"')
Row = tuple[int, list[Any]]


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    file = DelimitedFile(path, names, dialect)
    return Cells(file, decimal_comma_is_usual=file.delimiter == ";")


class DelimitedFile:
    def __init__(self, path: Location, names: Sequence[str], dialect: Dialect) -> None:
        self.path, self.encoding = path, dialect.encoding
        self.lines_above, self.delimiter, self.header = self._find_header(names, dialect.delimiter)
        self.columns = locate_all(names, self.header, path)
        self.quoting = dialect.quoting
        if self.quoting is None:
            self.quoting = self.delimiter != "\t" or self._tsv_is_quoted()

    @contextmanager
    def _lines(self, skip: int = 0) -> Iterator[Iterator[str]]:
        with open_text(self.path, self.encoding, newline="") as stream:
            yield islice(bounded_lines(stream, self.path), skip, None)

    def _find_header(self, names: Sequence[str], given: str | None) -> tuple[int, str, list[str]]:
        """The first line that names the most of the wanted columns; titles may stand above it."""
        found = []
        with self._lines() as lines:
            for index, line in enumerate(islice(lines, MAX_LINES_ABOVE_HEADER + 1)):
                if line.strip():
                    delimiter = given or _sniff(line)
                    cells = next(
                        csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
                    )
                    named = count_named(names, cells)
                    found.append(((named, len(cells) > 1), (index, delimiter, cells)))
                    if named == len(names):
                        break
        if not found:
            raise CflError(f"{self.path} is empty.")
        return max(found, key=lambda entry: entry[0])[1]

    def _tsv_is_quoted(self) -> bool:
        """Spreadsheets quote a TSV's fields, and most programs write their quotes as plain text.

        A file counts as quoted if a quoting writer could have written it and needed to.
        """
        shows_quoting = False
        with self._lines(self.lines_above) as lines:
            for number, line in enumerate(lines):
                if '"' not in line:
                    continue
                fields = line.rstrip("\r\n").split("\t")
                if len(fields) != len(self.header):
                    return True
                for field in (field for field in fields if field.startswith('"')):
                    if not QUOTED_FIELD.fullmatch(field):
                        # An open quote at the end of the line may run on into the next.
                        return field is fields[-1] and self._runs_on(field, lines)
                    shows_quoting |= number == 0 or '""' in field[1:-1]
        return shows_quoting

    def _runs_on(self, field: str, lines: Iterator[str]) -> bool:
        is_open = QUOTED_FIELD.fullmatch(field + '"') is not None
        following = next((line for line in lines if line.strip()), None)
        return is_open and following is not None and following.count("\t") < len(self.header) - 1

    def __iter__(self) -> Iterator[Row | Block]:
        """The line on which each row starts, and its wanted cells."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
        line, pads = self.lines_above + 1, self._pads_cells()
        is_plain = not (pads or any(column.within for column in self.columns))
        dialect = len(self.header), self.delimiter, bool(self.quoting)
        with open_text(self.path, self.encoding, newline="") as stream:
            for _ in range(self.lines_above):
                next_line(stream)
            while text := next_stretch(stream):
                if is_plain and (columns := columns_of(text, *dialect)):
                    line = yield from self._at_once(columns, lines_taken(columns, text), line)
                else:
                    line = yield from self._one_by_one(text, stream, line, pads)

    def _at_once(
        self, columns: list[pa.Array], taken: NDArray[np.int64], first: int
    ) -> Generator[Block, None, int]:
        """Returns the number of the next line."""
        lines, kept = first + np.cumsum(taken) - taken, np.ones(len(taken), dtype=bool)
        for row in doubtful_rows(columns, self.header):
            kept[row] = self._is_data([column[row].as_py() for column in columns], lines[row])
        yield Block(lines[kept], [columns[one.place].filter(kept) for one in self.columns])
        return first + int(taken.sum())

    def _one_by_one(
        self, text: str, rest: TextIO, first: int, pads: bool
    ) -> Generator[Row, None, int]:
        """Likewise. The stretch's last record may run on into the rest."""
        stretch = io.StringIO(text, newline="")
        line, end = first, first + sum(1 for _ in stretch)
        stretch.seek(0)
        reader = csv.reader(
            chain(bounded_lines(stretch, self.path, first), bounded_lines(rest, self.path, end)),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE,
            skipinitialspace=pads,
            strict=True,
        )
        try:
            while line < end:
                if self._is_data(cells := next(reader), line):
                    yield line, pick(self.columns, cells, self.path, "line", line)
                line = first + reader.line_num
        except csv.Error as error:
            raise CflError(
                f"{self.path}, line {line}: {error}. A quote may be left open; if quotes are "
                "plain text in this file, add --no-quoting."
            ) from None
        return line

    def _pads_cells(self) -> bool:
        """Whether the header has a space after every delimiter, as a typed file may."""
        with self._lines(self.lines_above) as lines:
            return all(cell.startswith(" ") for cell in next(lines).split(self.delimiter)[1:])

    def _is_data(self, cells: list[str], line: int) -> bool:
        if not any(cell.strip() for cell in cells):
            return False
        # Files that were joined end to end repeat their header.
        if line == self.lines_above + 1 or [c.lstrip("\ufeff") for c in cells] == self.header:
            return False
        width = len(self.header)
        needed = max((i + 1 for i, name in enumerate(self.header) if name.strip()), default=0)
        if len(cells) < needed or any(cell.strip() for cell in cells[width:]):
            raise CflError(
                f"{self.path}, line {line}: {len(cells)} fields, where the header has {width}. "
                f"Quote any text that holds {self.delimiter!r} or a line break, or check "
                "--delimiter."
            )
        return True


def _sniff(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line[:SNIFFED_CHARACTERS], DELIMITERS).delimiter
    except csv.Error:
        return ","
