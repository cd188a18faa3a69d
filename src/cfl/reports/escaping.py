"""A user's text, made safe to show."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@")
# Control characters, halves of surrogate pairs, and the overrides that turn letters around.
HIDDEN = r"\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202d\u202e"
ON_PAGE = re.compile(f"[{HIDDEN}]")
# A terminal has no cell to keep a text's breaks and directions from those of its neighbours.
IN_TERMINAL = re.compile(rf"[{HIDDEN}\t\n\u2028-\u202c\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out a text's control characters, so that a terminal shows them and never obeys them."""
    return IN_TERMINAL.sub(_spelled_out, text)


def readable(text: str) -> str:
    """As `printable`, for a page or a sheet, which can lay out breaks and directions."""
    return ON_PAGE.sub(_spelled_out, text.replace("\r\n", "\n"))


def _spelled_out(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()


def csv_bytes(rows: Iterable[Iterable[Any]], encoding: str = "utf-8") -> bytes:
    """Write rows as CSV in which a spreadsheet runs no text, and reads none as a number or date."""
    stream = io.StringIO()
    csv.writer(stream).writerows(map(_spreadsheet_cell, row) for row in rows)
    return stream.getvalue().encode(encoding)


def _spreadsheet_cell(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = readable(cell)
    is_formula = text.lstrip().startswith(FORMULA_STARTS)
    is_numeric = re.fullmatch(r"[\d\W]*\d\W*", text[:40])
    return f"'{text}" if is_formula or is_numeric else text
