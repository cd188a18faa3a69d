"""Stretches of delimited text that are regular enough for Arrow's parser.

That parser is quick, but it forgives a stray quote and cannot name a line. So it gets only
stretches in which every record is well formed and as wide as the header.
"""

from collections.abc import Sequence
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from cfl.storage.arrow_input import in_arrow_memory
from cfl.storage.text_files import MAX_LINE_CHARACTERS, next_line

DELIMITERS = ",;\t|"
STRETCH_CHARACTERS = 4 << 20
# The pattern of a record grows with its width.
MAX_COLUMNS = 500


def next_stretch(stream: TextIO) -> str:
    """Whole lines, and whole records too unless a quote stands alone."""
    parts = [stream.read(STRETCH_CHARACTERS), next_line(stream)]
    quotes, room = sum(part.count('"') for part in parts), MAX_LINE_CHARACTERS
    while quotes % 2 and room > 0 and (line := next_line(stream)):
        parts.append(line)
        quotes, room = quotes + line.count('"'), room - len(line)
    return "".join(parts)


def columns_of(text: str, width: int, delimiter: str, quoting: bool) -> list[pa.Array] | None:
    """None unless the stretch is regular."""
    # Arrow would drop a byte order mark.
    if width > MAX_COLUMNS or delimiter not in DELIMITERS or text.startswith("\ufeff"):
        return None
    plain = rf"[^{delimiter}\r\n\0]"
    quoted = rf'"(?:[^"\r\0]|""|\r\n)*"|[^"{delimiter}\r\n\0]{plain}*'
    field = f"(?:{quoted})?" if quoting else f"{plain}*"
    data = (text if text.endswith("\n") else text + "\n").encode()
    records = rf"\A(?:{field}(?:[{delimiter}]{field}){{{width - 1}}}\r?\n)*\z"
    if not pc.match_substring_regex(pa.scalar(data), records).as_py():
        return None
    names = list(map(str, range(width)))
    table = csv.read_csv(
        in_arrow_memory(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=delimiter, quote_char=quoting and '"', ignore_empty_lines=False),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    columns = [column.combine_chunks() for column in table.columns]
    longest = sum(2 * pc.max(pc.binary_length(column)).as_py() + 3 for column in columns)
    return columns if longest <= MAX_LINE_CHARACTERS else None


def lines_taken(columns: Sequence[pa.Array], text: str) -> NDArray[np.int64]:
    """By each record of a regular stretch."""
    taken = np.ones(len(columns[0]), dtype=np.int64)
    if text.count("\n", 0, -1) >= len(taken):
        for column in columns:
            taken += pc.count_substring(column, "\n").to_numpy()
    return taken


def doubtful_rows(columns: Sequence[pa.Array], header: Sequence[str]) -> list[int]:
    """The first, and those that may be blank or repeat the header."""
    rows = np.arange(len(columns[0]))
    for column, name in zip(columns, header, strict=True):
        cells = column.take(rows)
        is_blank = pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells))
        rows = rows[pc.or_(is_blank, pc.ends_with(cells, name)).to_numpy(zero_copy_only=False)]
    return [0, *rows.tolist()]
