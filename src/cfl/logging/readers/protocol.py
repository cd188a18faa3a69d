"""What a reader of one format is given, and what it gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.records import Location

NumberedRow = tuple[int, Sequence[Any]]
"""A row's number in its file, and its cells in the order in which they were asked for."""


@dataclass(frozen=True)
class Dialect:
    """What the user said of the files; None leaves it to be found."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    quoting: bool | None = None
    header: Sequence[str] = ()
    """The columns of a delimited file that does not name them."""


@dataclass(frozen=True)
class Block:
    """Rows that a format can give as whole columns, which is much the quicker way."""

    numbers: NDArray[np.int64]
    columns: Sequence[pa.Array | list[Any]]


@dataclass(frozen=True)
class Cells:
    """The named columns of one file, as a stream of single rows or of blocks."""

    rows: Iterable[NumberedRow] | Iterable[Block]
    unit: str = "line"
    """What the rows' numbers count, for error messages."""
    decimal_comma_is_usual: bool = False
    """Whether 1,234 is a little over one in this file."""
    carried: Sequence[str] = ()
    """Columns of a log's own schema, whose cells follow the named ones."""


class FileReader(Protocol):
    """A module that reads one format."""

    SUFFIXES: Sequence[str]

    def read(self, path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
        """Stream the named columns of a file."""


class TableReader(FileReader, Protocol):
    """One whose files name all their columns in one place."""

    def header(self, path: Location, likely_names: Sequence[str], dialect: Dialect) -> list[str]:
        """Return a file's columns. Some of `likely_names` tell its header from a title."""
