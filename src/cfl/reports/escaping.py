"""A user's text, made safe to show."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@")
# No-break spaces, and the joiners that some scripts need.
HARMLESS = "\u00a0\u202f\u200c\u200d"


def printable(text: str) -> str:
    """Spell out a text's control characters, so that a terminal shows them and never obeys them."""
    return "".join(
        character
        if character.isprintable() or character in HARMLESS
        else character.encode("unicode_escape").decode()
        for character in text
    )


def csv_bytes(rows: Iterable[Iterable[Any]], encoding: str = "utf-8") -> bytes:
    """Write rows as CSV in which a spreadsheet runs no text, and reads none as a number or date."""
    stream = io.StringIO()
    csv.writer(stream).writerows(map(_spreadsheet_cell, row) for row in rows)
    return stream.getvalue().encode(encoding)


def _spreadsheet_cell(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = "\n".join(map(printable, re.split(r"\r?\n", cell)))
    is_formula = text.lstrip().startswith(FORMULA_STARTS)
    is_numeric = re.fullmatch(r"[\d\W]*\d\W*", text[:40])
    return f"'{text}" if is_formula or is_numeric else text
