"""Excel and OpenDocument workbooks."""

import os
from collections.abc import Sequence
from typing import Any

import fsspec
from python_calamine import CalamineError, CalamineWorkbook

from cfl.errors import CflError, first_line
from cfl.logging.readers.columns import MAX_LINES_ABOVE_HEADER, count_named, locate_all, pick
from cfl.logging.readers.protocol import Cells, Dialect
from cfl.records import Location

SUFFIXES = ("xlsx", "xlsm", "xlsb", "xls", "ods")


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """From the one sheet that has the columns."""
    sheets = _sheets(path)
    headers = [
        (count_named(names, header := list(map(str, row))), title, above, header)
        for title, rows in sheets.items()
        for above, row in enumerate(rows[: MAX_LINES_ABOVE_HEADER + 1])
    ]
    if not headers:
        raise CflError(f"{path} is empty.")
    _, title, above, header = max(headers, key=lambda entry: entry[0])
    columns = locate_all(names, header, path)
    if len(titles := {entry[1] for entry in headers if entry[0] == len(names)}) > 1:
        raise CflError(
            f"{path} has these columns in several sheets: {', '.join(sorted(titles))}. Save the "
            "one that you want as a file of its own."
        )
    rows = (
        (number, pick(columns, list(map(_as_typed, row)), path, "row", number))
        for number, row in enumerate(sheets[title][above + 1 :], above + 2)
        if any(texts := [str(cell) for cell in row]) and texts != header
    )
    return Cells(rows, "row")


def _sheets(path: Location) -> dict[str, list[list[Any]]]:
    try:
        with fsspec.open(os.fspath(path), "rb", expand=False) as stream:
            book = CalamineWorkbook.from_filelike(stream)
            return {
                title: book.get_sheet_by_name(title).to_python(skip_empty_area=False)
                for title in book.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise CflError(f"{path} cannot be read as a workbook: {first_line(error)}") from None


def _as_typed(cell: Any) -> Any:
    """A workbook stores every number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
