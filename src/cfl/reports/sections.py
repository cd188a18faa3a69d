"""Tables, paragraphs and next steps: the sections of a result.

Each is a string, its text for a terminal, and has the parts that a page lays out anew.
"""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from cfl.reports.escaping import printable

WIDTH = 100


class Table(str):
    headers: Sequence[str]
    cells: list[list[str]]


class NextStep(str):
    purpose: str
    commands: list[str]


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = ()) -> Table:
    """Lay out rows of any values. Under headers, all columns but the first are set right."""
    cells = [[_cell(value) for value in row] for row in rows]
    headers = list(map(printable, headers))
    alignment = ["left"] + ["right"] * (len(headers) - 1) if headers and cells else None
    style = "simple" if headers else "plain"
    text = Table(tabulate(cells, headers, style, disable_numparse=True, colalign=alignment))
    text.headers, text.cells = headers, cells
    return text


def paragraph(*sentences: str | None) -> str:
    """Join the sentences that are not empty or None, and wrap them."""
    text = printable(" ".join(filter(None, sentences)))
    return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)


def next_step(purpose: str, *commands: str) -> NextStep:
    """Lay out command lines under the words that say what they are for."""
    lines = list(map(printable, commands))
    text = NextStep("\n  ".join([f"{purpose}:", *lines]))
    text.purpose, text.commands = purpose, lines
    return text


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else printable(str(value))
