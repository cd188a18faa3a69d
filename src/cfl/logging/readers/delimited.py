"""CSV and TSV files, as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.errors import CflError, warn
from cfl.logging.readers.columns import (
    MAX_LINES_ABOVE_HEADER,
    count_named,
    locate_all,
    select_block,
)
from cfl.logging.readers.csv_records import OPEN_FIELD, QUOTED_FIELD, CsvSyntax, Records
from cfl.logging.readers.guards import without_guards
from cfl.logging.readers.protocol import Block, Cells, Dialect
from cfl.records import Location
from cfl.storage.text_files import MAX_LINE_CHARACTERS, bounded_lines, next_line, open_text
from cfl.texts import counted

SUFFIXES = ("csv", "tsv")
NO_NAME = re.compile(r"\s*|# .*")
SPREADSHEET_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#ERROR!")
DELIMITERS = ",;\t|"
# The sniffer's time grows faster than its input.
SNIFFED_CHARACTERS = 1000
MAX_HEADER_CHARACTERS = 100_000
BLOCK_CHARACTERS = 4 << 20
# A quote that is never closed must not draw the whole file into memory.
MAX_BLOCK_CHARACTERS = 4 * BLOCK_CHARACTERS


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Read the named columns of a CSV or TSV file. What `dialect` leaves open is detected."""
    file = DelimitedFile(path, names, dialect)
    return Cells(file.blocks(), decimal_comma_is_usual=file.syntax.delimiter == ";")


def header(path: Location, likely_names: Sequence[str], dialect: Dialect) -> list[str]:
    """Return the cells of the line that has most of these names."""
    return _find_header(path, likely_names, dialect)[2]


class DelimitedFile:
    """A file whose header and syntax have been found, and whose named columns can be read."""

    def __init__(self, path: Location, names: Sequence[str], dialect: Dialect) -> None:
        self.path = path
        self.encoding = dialect.encoding
        self._has_warned = False
        self.first_line, delimiter, self.header = _find_header(path, names, dialect)
        self.header_line = None if dialect.header else self.first_line
        self.header = list(dialect.header or self.header)
        # A row may stop before the columns that have no name, or a comment in place of one.
        named = [k for k, name in enumerate(self.header, 1) if not NO_NAME.fullmatch(name)]
        self._min_fields = max(named, default=0)
        self.columns = locate_all(names, self.header, path)
        quoting = dialect.quoting
        if quoting is None:
            quoting = delimiter != "\t" or self._tsv_is_quoted()
        self.syntax = CsvSyntax(delimiter, quoting, self._header_is_padded(delimiter))

    @contextmanager
    def _lines(self, first: int) -> Iterator[Iterator[str]]:
        with open_text(self.path, self.encoding, newline="") as stream:
            yield islice(bounded_lines(stream, self.path), first - 1, None)

    def _header_is_padded(self, delimiter: str) -> bool:
        """Say whether the header has a space after every delimiter, as a typed file may."""
        with self._lines(self.first_line) as lines:
            return all(cell.startswith(" ") for cell in next(lines).split(delimiter)[1:])

    def _tsv_is_quoted(self) -> bool:
        """Spreadsheets quote a TSV's fields, and most programs write their quotes as plain text.

        A file counts as quoted if a quoting writer could have written it and needed to.
        """
        shows_quoting = False
        with self._lines(self.first_line) as lines:
            for index, line in enumerate(lines):
                if '"' not in line:
                    continue
                fields = line.rstrip("\r\n").split("\t")
                if not self._min_fields <= len(fields) <= len(self.header):
                    return True
                for place, field in enumerate(fields, 1):
                    if not field.startswith('"'):
                        continue
                    if not re.fullmatch(QUOTED_FIELD, field):
                        return place == len(fields) and self._continues_below(field, lines)
                    shows_quoting |= index == 0 or '""' in field[1:-1]
        return shows_quoting

    def _continues_below(self, field: str, lines: Iterator[str]) -> bool:
        """Say whether a line's last field is open, and the next line is no row of its own."""
        following = next((line for line in lines if line.strip()), None)
        if following is None or not re.fullmatch(OPEN_FIELD, field):
            return False
        return following.count("\t") < len(self.header) - 1

    def blocks(self) -> Iterator[Block]:
        """Yield the named columns, with the line on which each row starts as its number."""
        first_line, guards = self.first_line, 0
        places = {column.place for column in self.columns}
        with open_text(self.path, self.encoding, newline="") as stream:
            for _ in range(first_line - 1):
                next_line(stream)
            while text := self._next_rows(stream, first_line):
                line_count = _count_lines(text)
                records = self.syntax.parse(text, len(self.header))
                numbers = first_line + records.line_offsets(line_count)
                is_data = self._is_data(records, numbers)
                cells = {}
                for place in places:
                    cells[place], count = without_guards(records.columns[place].filter(is_data))
                    guards += count
                    self._warn_of_errors(cells[place], numbers[is_data])
                yield select_block(self.columns, cells, numbers[is_data], f"{self.path}, line")
                first_line += line_count
        if guards:
            warn(
                f"In {counted(guards, 'cell')} of {self.path}, an apostrophe that only guards "
                "spreadsheets from a formula is left out."
            )

    def _warn_of_errors(self, column: pa.Array, numbers: NDArray[np.int64]) -> None:
        """A text is never refused, since it could be about spreadsheets."""
        if self._has_warned or not pc.starts_with(column, "#").true_count:
            return
        row = pc.index(pc.is_in(column, pa.array(SPREADSHEET_ERRORS)), True).as_py()
        if row >= 0:
            self._has_warned = True
            warn(
                f"{self.path}, line {numbers[row]} has {column[row]}, which a spreadsheet writes "
                "in place of a text that it took for a formula. Check the file."
            )

    def _next_rows(self, stream: TextIO, first_line: int) -> str:
        """Read the text of a block of whole rows."""
        text = stream.read(BLOCK_CHARACTERS) + next_line(stream)
        while not self.syntax.has_whole_rows(text):
            more = ""
            if self.syntax.ends_inside_quotes(text):
                more = _read_to_closing_quote(stream, MAX_BLOCK_CHARACTERS - len(text))
            if not more:
                raise self._quoting_error(first_line)
            text += more
        if "\0" in text or _may_have_long_line(text):
            # Reading line by line is slow, but it raises the error with the line's number.
            list(bounded_lines(io.StringIO(text, newline=""), self.path, first_line))
        return text

    def _quoting_error(self, first_line: int) -> CflError:
        """Read the file again from this line with Python's parser, which can say what is wrong."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        syntax, line = self.syntax, first_line
        with self._lines(first_line) as lines:
            reader = csv.reader(
                lines, delimiter=syntax.delimiter, skipinitialspace=syntax.is_padded, strict=True
            )
            try:
                for _ in reader:
                    line = first_line + reader.line_num
            except csv.Error as error:
                return CflError(
                    f"{self.path}, line {line}: {error}. A quote may be left open; if quotes are "
                    "plain text in this file, add --no-quoting."
                )
        return CflError(f"{self.path} has a row too long to read, at or below line {first_line}.")

    def _is_data(self, records: Records, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Say which rows are neither empty nor the header, and refuse any of the wrong width."""
        width = len(self.header)
        has_surplus = ~_is_empty(records.surplus)
        is_empty = ~has_surplus
        # Files that were joined end to end repeat their header, each with its byte order mark.
        is_header = records.field_counts == width
        for column, name in zip(records.columns, self.header, strict=True):
            if is_empty.any():
                is_empty &= _is_empty(column)
            if is_header.any():
                is_header &= np.logical_or(_equals(column, name), _equals(column, "\ufeff" + name))
        is_data = ~is_empty & ~is_header & (numbers != self.header_line)

        is_wrong = is_data & (has_surplus | (records.field_counts < self._min_fields))
        if is_wrong.any():
            row = is_wrong.argmax()
            raise CflError(
                f"{self.path}, line {numbers[row]}: {records.field_counts[row]} fields, where the "
                f"header has {width}. Quote any text that holds {self.syntax.delimiter!r} or a "
                "line break, or check --delimiter."
            )
        return is_data


def _find_header(
    path: Location, names: Sequence[str], dialect: Dialect
) -> tuple[int, str, list[str]]:
    """Return the number, delimiter and cells of the first line that has the most `names`."""
    best, best_rank = None, (-1, False)
    with open_text(path, dialect.encoding, newline="") as stream:
        lines = islice(bounded_lines(stream, path), MAX_LINES_ABOVE_HEADER + 1)
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            delimiter = dialect.delimiter or _sniff_delimiter(line)
            start = line[:MAX_HEADER_CHARACTERS]
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))
            named = count_named(names, cells)
            rank = (named, len(cells) > 1)
            if rank > best_rank:
                best, best_rank = (number, delimiter, cells), rank
            if named == len(names) or dialect.header:
                break
    if best is None:
        raise CflError(f"{path} is empty.")
    return best


def _sniff_delimiter(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line[:SNIFFED_CHARACTERS], DELIMITERS).delimiter
    except csv.Error:
        return ","


def _read_to_closing_quote(stream: TextIO, max_characters: int) -> str:
    """Read lines up to the first with an odd number of quotes, which may close an open field."""
    lines = []
    while max_characters > 0 and (line := next_line(stream)):
        lines.append(line)
        max_characters -= len(line)
        if line.count('"') % 2:
            break
    return "".join(lines)


def _may_have_long_line(text: str) -> bool:
    """A line over the limit would cover one whole window of half that length."""
    window = MAX_LINE_CHARACTERS // 2
    starts = range(0, len(text) - window + 1, window)
    return any(text.find("\n", start, start + window) < 0 for start in starts)


def _count_lines(text: str) -> int:
    line_breaks = text.count("\n")
    if "\r" in text:
        line_breaks += text.count("\r") - text.count("\r\n")
    return line_breaks if text.endswith(("\n", "\r")) else line_breaks + 1


def _equals(column: pa.Array, text: str) -> NDArray[np.bool_]:
    return pc.equal(column, text).to_numpy(zero_copy_only=False)


def _is_empty(column: pa.Array) -> NDArray[np.bool_]:
    return _equals(column, "") | pc.utf8_is_space(column).to_numpy(zero_copy_only=False)
