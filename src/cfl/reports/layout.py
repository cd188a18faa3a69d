"""Cells, tables and paragraphs for a terminal."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from tabulate import tabulate

from cfl.reports.escaping import printable

WIDTH = 100


def plain(value: Any) -> Any:
    if is_dataclass(value):
        wanted = (item for item in fields(value) if item.metadata.get("json", True))
        return {item.name: plain(getattr(value, item.name)) for item in wanted}
    if isinstance(value, dict):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else printable(str(value))


class Table(str):
    """Each kind of section is its terminal text, and keeps its parts for a page."""

    headers: Sequence[str]
    cells: list[list[str]]


class Paragraph(str):
    pass


class NextStep(str):
    purpose: str
    commands: list[str]


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = ()) -> Table:
    cells = [[cell(value) for value in row] for row in rows]
    align = ["left", *["right"] * (len(headers) - 1)] if headers and cells else None
    form = "simple" if headers else "plain"
    headers = list(map(printable, headers))
    text = Table(tabulate(cells, headers, form, disable_numparse=True, colalign=align))
    text.headers, text.cells = headers, cells
    return text


def paragraph(*sentences: str | None) -> Paragraph:
    text = printable(" ".join(filter(None, sentences)))
    return Paragraph(textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False))


def next_step(purpose: str, *commands: str) -> NextStep:
    lines = list(map(printable, commands))
    text = NextStep("\n  ".join([f"{purpose}:", *lines]))
    text.purpose, text.commands = purpose, lines
    return text
