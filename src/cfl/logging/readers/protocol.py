"""What an importer is given, and what it gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.records import Location


@dataclass(frozen=True)
class Dialect:
    """What the user said of the files; None leaves it to be found."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    quoting: bool | None = None


@dataclass(frozen=True)
class Block:
    """Rows that a format can give as whole columns, which is much the quicker way."""

    numbers: NDArray[np.int64]
    columns: Sequence[pa.Array | list[Any]]


@dataclass(frozen=True)
class Cells:
    rows: Iterable[tuple[int, Sequence[Any]] | Block]
    """Each row's number, and its cells in the order that they were asked for."""
    unit: str = "line"
    """What those numbers count, for error messages."""
    decimal_comma_is_usual: bool = False
    carried: Sequence[str] = ()
    """Columns of a log's own schema, whose cells follow the named ones."""


class FileReader(Protocol):
    SUFFIXES: Sequence[str]

    def read(self, path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
        """Stream the named columns of a file."""
