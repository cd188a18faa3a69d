"""Excel and OpenDocument workbooks."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import fsspec
from python_calamine import CalamineError, CalamineWorkbook

from cfl.errors import CflError, first_line
from cfl.logging.readers.columns import (
    MAX_LINES_ABOVE_HEADER,
    count_named,
    locate_all,
    select_cells,
)
from cfl.logging.readers.protocol import Cells, Dialect, NumberedRow
from cfl.records import Location

SUFFIXES = ("xlsx", "xlsm", "xlsb", "xls", "ods")


class HeaderRow(NamedTuple):
    """A row that may be the header, with the number of wanted columns that it names."""

    named: int
    sheet: str
    number: int
    cells: list[str]


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Read the named columns from the one sheet that has them."""
    sheets = _read_sheets(path)
    headers = []
    for sheet, rows in sheets.items():
        for number, row in enumerate(rows[: MAX_LINES_ABOVE_HEADER + 1], 1):
            cells = [str(cell) for cell in row]
            headers.append(HeaderRow(count_named(names, cells), sheet, number, cells))
    if not headers:
        raise CflError(f"{path} is empty.")
    header = max(headers, key=lambda row: row.named)
    columns = locate_all(names, header.cells, path)
    complete_sheets = sorted({row.sheet for row in headers if row.named == len(names)})
    if len(complete_sheets) > 1:
        raise CflError(
            f"{path} has these columns in several sheets: {', '.join(complete_sheets)}. Save the "
            "one that you want as a file of its own."
        )

    def data_rows() -> Iterator[NumberedRow]:
        where = f"{path}, row"
        for number, row in enumerate(sheets[header.sheet][header.number :], header.number + 1):
            texts = [str(cell) for cell in row]
            if any(texts) and texts != header.cells:
                yield number, select_cells(columns, [_as_typed(c) for c in row], number, where)

    return Cells(data_rows(), "row")


def _read_sheets(path: Location) -> dict[str, list[list[Any]]]:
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
