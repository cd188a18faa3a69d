"""Finding the named columns among a file's own, whatever their letter case and spacing."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import jmespath

from cfl.errors import CflError, first_line
from cfl.records import Location

NAMES_SHOWN = 20
MAX_LINES_ABOVE_HEADER = 50
PATH_STEP = re.compile(r"[.\[]")


@dataclass(frozen=True)
class Column:
    """A place in the header, and perhaps a JMESPath expression into the cells there."""

    place: int
    within: Any = None

    def of(self, cells: Sequence[Any]) -> Any:
        cell = cells[self.place]
        if self.within is None:
            return cell
        return self.within.search(json.loads(cell or "null") if isinstance(cell, str) else cell)


def loose(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.strip().casefold())


def splits(name: str) -> list[tuple[str, str]]:
    """Each way to read a name as a column and a path within it, the longest column first."""
    ends = [len(name), *reversed([step.start() for step in PATH_STEP.finditer(name)])]
    return [(name[:end], name[end:]) for end in ends]


def count_named(names: Sequence[str], cells: Sequence[str]) -> int:
    present = set(map(loose, cells))
    return sum(any(loose(head) in present for head, _ in splits(name)) for name in names)


def locate(name: str, header: Sequence[str], path: Location) -> Column | None:
    for (head, rest), form in product(splits(name), (lambda text: text, loose)):
        found = [place for place, column in enumerate(header) if form(column) == form(head)]
        if len(found) > 1:
            raise CflError(f"{path} has {len(found)} columns called {head!r}. Rename all but one.")
        if found:
            return Column(found[0], _compiled(name, rest) if rest else None)
    return None


def _compiled(name: str, rest: str) -> Any:
    try:
        return jmespath.compile(f"@{rest}")
    except jmespath.exceptions.JMESPathError:
        raise CflError(
            f"{name!r} is neither a column nor a path such as data.scores[0].value. Put a key "
            "with spaces or hyphens in double quotes."
        ) from None


def no_such_columns(missing: Sequence[str], header: Sequence[str], path: Location) -> CflError:
    shown = ", ".join(repr(column[:40]) for column in header[:NAMES_SHOWN])
    more = ", ..." if len(header) > NAMES_SHOWN else ""
    return CflError(
        f"{path} has no column {' or '.join(map(repr, missing))}. Its columns are {shown}{more}."
    )


def locate_all(names: Sequence[str], header: Sequence[str], path: Location) -> list[Column]:
    columns = {name: locate(name, header, path) for name in names}
    if missing := [name for name, column in columns.items() if column is None]:
        raise no_such_columns(missing, header, path)
    return [column for name in names if (column := columns[name]) is not None]


def pick(
    columns: Sequence[Column | None], cells: Sequence[Any], path: Location, unit: str, number: int
) -> list[Any]:
    try:
        return [column and column.of(cells) for column in columns]
    except (ValueError, RecursionError) as error:
        raise CflError(
            f"{path}, {unit} {number}: a path leads into a cell that is not JSON: "
            f"{first_line(error)}"
        ) from None
