"""A pandas DataFrame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from cfl.logging.readers.columns import LocatedColumn, locate_all, select_cells
from cfl.logging.readers.protocol import Cells, Dialect, NumberedRow
from cfl.records import Location
from cfl.storage.in_memory import InMemoryTable

SUFFIXES = ()


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Read the named columns of a frame in memory. Its rows count from 0, as `iloc` does."""
    frame = cast(InMemoryTable, path).frame
    columns = locate_all(names, header(path, names, dialect), path)
    return Cells(_rows(frame, columns, f"{path}, row"), "row")


def header(path: Location, likely_names: Sequence[str], dialect: Dialect) -> list[str]:
    """Return the frame's columns."""
    return [str(title) for title in cast(InMemoryTable, path).frame.columns]


def _rows(frame: pd.DataFrame, columns: list[LocatedColumn], where: str) -> Iterator[NumberedRow]:
    frame = frame.iloc[:, [column.place for column in columns]].astype(object)
    frame = frame.where(frame.notna(), None)
    columns = [replace(column, place=place) for place, column in enumerate(columns)]
    for number, row in enumerate(frame.itertuples(index=False, name=None)):
        cells: list[Any] = [_as_plain(cell) for cell in row]
        yield number, select_cells(columns, cells, number, where)


def _as_plain(cell: Any) -> Any:
    """A frame that was read from Parquet has arrays in place of lists, at any depth."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [_as_plain(item) for item in cell]
    if isinstance(cell, dict):
        return {key: _as_plain(item) for key, item in cell.items()}
    return cell
