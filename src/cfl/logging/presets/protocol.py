"""What a preset is given, and what it gives."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

from cfl.logging.cells import as_output, as_source
from cfl.logging.store import Log


class Place(NamedTuple):
    file: int
    number: int
    """Of the line, row or item in that file."""


@dataclass(frozen=True)
class Record:
    """One row or object of an export."""

    place: Place
    fields: Mapping[str, Any]

    @cached_property
    def _by_plain_name(self) -> dict[str, Any]:
        return {plain_name(name): value for name, value in self.fields.items()}

    def get(self, *names: str) -> Any:
        """Return the first of these fields that has a value, in snake case or camel case."""
        values = (self._by_plain_name.get(plain_name(name)) for name in names)
        return next((value for value in values if value is not None and value != ""), None)

    def has(self, *names: str) -> bool:
        """Say whether it has any of these fields, even an empty one."""
        return any(plain_name(name) in self._by_plain_name for name in names)


class Offer(NamedTuple):
    """A column that can play a role, which is an option of `cfl import` such as `x` or `keep`."""

    role: str
    column: str
    rank: int = 0
    """It is taken only where no column of a lower rank has any value."""
    reward_range: tuple[float, float] | None = None


class Row(NamedTuple):
    """A row to import, as flat columns."""

    place: Place
    columns: Mapping[str, Any]
    offers: Sequence[Offer]
    is_join: bool = False
    """Whether it is only feedback on a row that the log has."""


class LeftOut(NamedTuple):
    """A record that cannot be a row. The user is told how many there were, and why."""

    place: Place
    reason: str


class BadRecord(Exception):
    """A record that stops the import."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(cause)
        self.place = place


@dataclass(frozen=True)
class Export:
    records: Iterable[Record]
    """Those of all the files. They can be read several times."""
    given: Mapping[str, Any]
    """The column of each role that the user named."""
    log: Log | None


class Preset(Protocol):
    """A module that reads one tool's export."""

    LIKELY_COLUMNS: Sequence[str]
    """They tell a table's header from a title above it."""

    def rows(self, export: Export) -> Iterator[Row | LeftOut]:
        """Turn the records into rows, or raise `BadRecord`."""


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def nested(value: Any, *keys: str) -> Any:
    """Follow keys into nested objects, and return None where one is absent or null."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def objects_in(value: Any) -> list[dict[str, Any]]:
    """Return the objects of a list, and none for anything else."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def if_text_only(row: Row, source: Any, output: Any) -> Row | LeftOut:
    """A chat tool's export also has images, tool calls and failures, which no option could skip."""
    try:
        item = as_source(source)
        if item and as_output(output, item.text):
            return row
    except ValueError as error:
        return LeftOut(row.place, str(error))
    return LeftOut(row.place, "the input or the output is empty")
