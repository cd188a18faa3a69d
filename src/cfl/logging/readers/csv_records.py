"""Splitting delimited text into fields with Arrow's parser.

That parser forgives a stray quote, wants rows of one width, and cannot name a line. `CsvSyntax`
makes up for each of these.
"""

import codecs
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from cfl.storage.arrow_input import in_arrow_memory

OPEN_FIELD = r'"[^"]*(?:""[^"]*)*'
QUOTED_FIELD = OPEN_FIELD + '"'


@dataclass(frozen=True)
class Records:
    """B rows of delimited text, brought to one width. A row that was too short ends in ""."""

    columns: list[pa.Array]
    surplus: pa.Array
    """The fields beyond that width, as one text for each row."""
    field_counts: NDArray[np.int64]

    def line_offsets(self, line_count: int) -> NDArray[np.int64]:
        """Return the line on which each row starts, from 0, in a text of so many lines."""
        lines_per_row = np.ones(len(self.field_counts), dtype=np.int64)
        if lines_per_row.sum() < line_count:
            lines_per_row += self._count("\n")
        if lines_per_row.sum() < line_count:
            lines_per_row += self._count("\r") - self._count("\r\n")
        return np.cumsum(lines_per_row) - lines_per_row

    def _count(self, text: str) -> NDArray[np.int64]:
        columns = [*self.columns, self.surplus]
        return np.sum([pc.count_substring(column, text) for column in columns], axis=0)


@dataclass(frozen=True)
class CsvSyntax:
    delimiter: str
    quoting: bool
    """Whether double quotes enclose fields. Otherwise they are plain text."""
    is_padded: bool
    """Whether the spaces at the start of a field are no part of it."""

    def has_whole_rows(self, text: str) -> bool:
        """Say whether every quoted field of a text is closed, and ends with its closing quote."""
        if not self.quoting or '"' not in text:
            return True
        return self._matches(text, last_field=self._field)

    def ends_inside_quotes(self, text: str) -> bool:
        """Say whether a text's only flaw is that its last field is still open."""
        return self._matches(text, last_field=self._padding + OPEN_FIELD)

    @property
    def _padding(self) -> str:
        return " *" if self.is_padded else ""

    @property
    def _separators(self) -> str:
        return rf"{re.escape(self.delimiter)}\r\n"

    @property
    def _field(self) -> str:
        space = " " if self.is_padded else ""
        unquoted = f'[^"{space}{self._separators}][^{self._separators}]*'
        return f"{self._padding}(?:{QUOTED_FIELD}|{unquoted})?"

    def _matches(self, text: str, last_field: str) -> bool:
        pattern = rf"\A(?:{self._field}[{self._separators}])*{last_field}\z"
        return pc.match_substring_regex(pa.scalar(text), pattern).as_py()

    def parse(self, text: str, width: int) -> Records:
        """Split a text of whole rows into `width` columns. An empty line is a row too."""
        if not self.delimiter.isascii():
            return self._parse_with_commas(text, width)
        if self.is_padded:
            text = self._without_padding(text)
        columns, ragged_rows = self._read(text, width)
        if not ragged_rows:
            size = len(columns[0])
            return Records(columns, pa.repeat("", size), np.full(size, width))

        # The rows of each other width are parsed together, and then put back in their places.
        by_width = defaultdict(list)
        for row in ragged_rows:
            by_width[row.actual_columns].append(row)
        is_regular = np.ones(len(columns[0]) + len(ragged_rows), dtype=bool)
        is_regular[[row.number - 1 for row in ragged_rows]] = False
        field_counts = np.full(len(is_regular), width)
        tables = [_with_width(columns, width)]
        places = [np.flatnonzero(is_regular)]
        for field_count, rows in by_width.items():
            columns, _ = self._read("".join(row.text + "\n" for row in rows), field_count)
            tables.append(_with_width(columns, width))
            places.append(np.array([row.number - 1 for row in rows]))
            field_counts[places[-1]] = field_count
        table = pa.concat_tables(tables).take(np.argsort(np.concatenate(places)))
        columns = [column.combine_chunks() for column in table.columns]
        return Records(columns[:width], columns[width], field_counts)

    def _without_padding(self, text: str) -> str:
        # A line of nothing but spaces stays as it is, or it could vanish from the count of lines.
        field_start = rf"{re.escape(self.delimiter)}|[\r\n](?! *(?:\n|\Z))"
        # A quoted field is matched whole, so that the spaces within it stay.
        quoted = QUOTED_FIELD if self.quoting else ""
        parts = re.split(f"({field_start}) *({quoted})?", "\n" + text)
        return "".join(part for part in parts if part).removeprefix("\n")

    def _read(self, text: str, width: int) -> tuple[list[pa.Array], list[csv.InvalidRow]]:
        """Return the columns of the rows that have this width, and the other rows."""
        ragged_rows = []

        def set_aside(row: csv.InvalidRow) -> str:
            ragged_rows.append(row)
            return "skip"

        names = [str(place) for place in range(width)]
        # Arrow drops one byte order mark, which must not be one that belongs to a field.
        data = codecs.BOM_UTF8 + text.encode()
        table = csv.read_csv(
            in_arrow_memory(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.quoting else False,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        return [column.combine_chunks() for column in table.columns], ragged_rows

    def _parse_with_commas(self, text: str, width: int) -> Records:
        """Arrow takes only ASCII delimiters. NUL, which no file has, marks the real commas."""
        text = text.replace(",", "\0").replace(self.delimiter, ",")
        records = replace(self, delimiter=",").parse(text, width)
        columns = [pc.replace_substring(column, ",", self.delimiter) for column in records.columns]
        return replace(records, columns=[pc.replace_substring(c, "\0", ",") for c in columns])


def _with_width(columns: list[pa.Array], width: int) -> pa.Table:
    """Return `width` columns, filled up with empty ones, and then the surplus joined into one."""
    empty = pa.repeat("", len(columns[0]))
    surplus = pc.binary_join_element_wise(empty, *columns[width:], " ")
    filled = columns[:width] + [empty] * (width - len(columns))
    return pa.table([*filled, surplus], names=[str(place) for place in range(width + 1)])
