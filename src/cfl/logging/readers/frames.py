"""A pandas DataFrame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from cfl.logging.readers.columns import locate_all, pick
from cfl.logging.readers.protocol import Cells, Dialect
from cfl.records import Location
from cfl.storage.in_memory import InMemoryTable

SUFFIXES = ()


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Rows count from 0, as `iloc` does."""
    frame = cast(InMemoryTable, path).frame
    located = locate_all(names, list(map(str, frame.columns)), path)
    wanted = frame.iloc[:, [one.place for one in located]].astype(object)
    wanted = wanted.where(wanted.notna(), None)
    columns = [replace(one, place=place) for place, one in enumerate(located)]
    rows = (
        [cell.tolist() if hasattr(cell, "tolist") else cell for cell in row]
        for row in wanted.itertuples(index=False, name=None)
    )
    return Cells(((k, pick(columns, row, path, "row", k)) for k, row in enumerate(rows)), "row")
