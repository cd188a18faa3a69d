"""Excel and OpenDocument workbooks."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import fsspec
from python_calamine import CalamineError, CalamineWorkbook, CellError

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
# A lookup that found nothing, such as that of a rating. It counts as null.
NO_MATCH = "#N/A"
Sheets = dict[str, list[list[Any]]]


class HeaderRow(NamedTuple):
    """A row that may be the header, with the number of wanted columns that it names."""

    named: int
    sheet: str
    number: int
    cells: list[str]


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Read the named columns from the one sheet that has them."""
    sheets = _read_sheets(path)
    headers = _possible_headers(sheets, names, path)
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
            if not any(texts) or texts == header.cells:
                continue
            for column in columns:
                cell = row[column.place]
                if isinstance(cell, CellError) and cell.value != NO_MATCH:
                    raise CflError(
                        f"{where} {number}: {header.cells[column.place]!r} holds the error "
                        f"{cell.value}. A text that starts with -, + or = was perhaps taken for a "
                        "formula. Put the value back, or delete the row."
                    )
            yield number, select_cells(columns, [_as_typed(c) for c in row], number, where)

    return Cells(data_rows(), "row")


def header(path: Location, likely_names: Sequence[str], dialect: Dialect) -> list[str]:
    """Return the cells of the row that has most of these names."""
    headers = _possible_headers(_read_sheets(path), likely_names, path)
    return max(headers, key=lambda row: row.named).cells


def _possible_headers(sheets: Sheets, names: Sequence[str], path: Location) -> list[HeaderRow]:
    headers = []
    for sheet, rows in sheets.items():
        for number, row in enumerate(rows[: MAX_LINES_ABOVE_HEADER + 1], 1):
            cells = [str(cell) for cell in row]
            headers.append(HeaderRow(count_named(names, cells), sheet, number, cells))
    if not headers:
        raise CflError(f"{path} is empty.")
    return headers


def _read_sheets(path: Location) -> Sheets:
    try:
        with fsspec.open(os.fspath(path), "rb", expand=False) as stream:
            book = CalamineWorkbook.from_filelike(stream)
            return {
                title: book.get_sheet_by_name(title).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for title in book.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise CflError(f"{path} cannot be read as a workbook: {first_line(error)}") from None


def _as_typed(cell: Any) -> Any:
    if isinstance(cell, CellError):
        return None
    # A workbook stores every number as a float.
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
