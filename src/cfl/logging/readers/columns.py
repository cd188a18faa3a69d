"""Finding the named columns among a file's own, whatever their letter case and spacing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import jmespath
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.chats.literals import parse_literal
from cfl.errors import CflError, first_line
from cfl.logging.readers.protocol import Block
from cfl.records import Location
from cfl.texts import loose_name

NAMES_SHOWN = 20
MAX_LINES_ABOVE_HEADER = 50
PATH_STEP = re.compile(r"[.\[|]")
# A function around a column and its path, such as avg(scores[].value).
CALL = re.compile(r"(\w+)\((.+)\)")


class _Functions(jmespath.functions.Functions):
    def call_function(self, name: str, arguments: list[Any]) -> Any:
        """A JSON array's decimals are not floats, and a row may lack what the others have."""
        if arguments[:1] == [None] and name not in ("not_null", "type"):
            return None
        return super().call_function(name, list(map(_with_floats, arguments)))


def _with_floats(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value


WITH_DECIMALS = jmespath.Options(custom_functions=_Functions())


@dataclass(frozen=True)
class LocatedColumn:
    """A place in the header, and perhaps a compiled JMESPath expression into the cells there."""

    place: int
    expression: Any = None

    def value_in(self, cell: Any, where: str, number: int) -> Any:
        """Follow the path into a cell. An error names the row as `where` and then its number."""
        if self.expression is None:
            return cell
        try:
            if isinstance(cell, str):
                cell = parse_literal(cell or "null")
        except ValueError as error:
            raise CflError(
                f"{where} {number}: a path leads into a cell that is not JSON: {first_line(error)}"
            ) from None
        try:
            return self.expression.search(cell, WITH_DECIMALS)
        except (jmespath.exceptions.JMESPathError, TypeError, ValueError, RecursionError) as error:
            raise CflError(f"{where} {number}: a path fails: {first_line(error)}") from None


def _column_and_path_splits(name: str) -> list[tuple[str, str]]:
    """Return each way to read a name as a column and a path within it, the longest column first."""
    ends = [step.start() for step in PATH_STEP.finditer(name)] + [len(name)]
    splits = [(name[:end].rstrip() if name[end:] else name, name[end:]) for end in reversed(ends)]
    if call := CALL.fullmatch(name):
        inner = _column_and_path_splits(call[2])
        splits += [(column, f"{path} | {call[1]}(@)") for column, path in inner]
    return splits


def count_named(names: Sequence[str], cells: Sequence[str]) -> int:
    """Count the names that a row would have a column for, if it were the header."""
    present = {loose_name(cell) for cell in cells}
    count = 0
    for name in names:
        count += any(loose_name(column) in present for column, _ in _column_and_path_splits(name))
    return count


def locate(name: str, header: Sequence[str], path: Location) -> LocatedColumn | None:
    """Find the column that a name means, or return None. An exact match beats a loose one."""
    for column, json_path in _column_and_path_splits(name):
        places = [place for place, title in enumerate(header) if title == column]
        if not places:
            places = [
                place
                for place, title in enumerate(header)
                if loose_name(title) == loose_name(column)
            ]
        if len(places) > 1:
            raise CflError(
                f"{path} has {len(places)} columns called {column!r}. Rename all but one."
            )
        if places:
            return LocatedColumn(places[0], _compile_path(json_path, name) if json_path else None)
    return None


def _compile_path(json_path: str, name: str) -> Any:
    try:
        return jmespath.compile(f"@{json_path}")
    except jmespath.exceptions.JMESPathError:
        raise CflError(
            f"{name!r} is neither a column nor a path such as data.scores[0].value. Put a key "
            "with spaces or hyphens in double quotes."
        ) from None


def no_such_columns(missing: Sequence[str], header: Sequence[str], path: Location) -> CflError:
    """Return the error for names that a file lacks, which lists the columns that it has."""
    shown = ", ".join(repr(column[:40]) for column in header[:NAMES_SHOWN])
    more = ", ..." if len(header) > NAMES_SHOWN else ""
    return CflError(
        f"{path} has no column {' or '.join(map(repr, missing))}. Its columns are {shown}{more}."
    )


def locate_all(names: Sequence[str], header: Sequence[str], path: Location) -> list[LocatedColumn]:
    """Find the column of each name in a file's header, or raise an error for those it lacks."""
    columns = [locate(name, header, path) for name in names]
    missing = [name for name, column in zip(names, columns, strict=True) if column is None]
    if missing:
        raise no_such_columns(missing, header, path)
    return [column for column in columns if column is not None]


def select_cells(
    columns: Sequence[LocatedColumn | None], row: Sequence[Any], number: int, where: str
) -> list[Any]:
    """Return a row's value in each column, and None for a column that is None.

    An error names the row as `where` and then its number, as in "a.csv, line" and 3.
    """
    return [
        None if column is None else column.value_in(row[column.place], where, number)
        for column in columns
    ]


def select_block(
    columns: Sequence[LocatedColumn],
    arrays: Mapping[int, pa.Array],
    numbers: NDArray[np.int64],
    where: str,
) -> Block:
    """Do as `select_cells` does for many rows, whose arrays are given by their header place."""
    nested_places = {column.place for column in columns if column.expression is not None}
    nested_cells = {place: arrays[place].to_pylist() for place in nested_places}
    selected = []
    for column in columns:
        if column.expression is None:
            selected.append(arrays[column.place])
        else:
            rows = zip(nested_cells[column.place], numbers.tolist(), strict=True)
            selected.append([column.value_in(cell, where, number) for cell, number in rows])
    return Block(numbers, selected)
