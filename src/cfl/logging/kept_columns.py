"""The user's own columns: which names they may have, and what a served row may bring."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cfl.errors import CflError
from cfl.logging.cells import is_blank
from cfl.logging.schema import SCHEMA
from cfl.records import MAX_SYSTEMS
from cfl.texts import EXACT, field_number, field_text, loose_name

MAX_FIELDS, MAX_NAME = 32, 64
RESERVED = frozenset(map(loose_name, SCHEMA.names))
# Arrow adds columns of these names when pandas reads a folder, and fails if a file has one.
ADDED_BY_ARROW = ("__filename", "__fragment_index", "__batch_index", "__last_in_fragment")


def is_reserved(name: str) -> bool:
    """Say whether a kept column of this name would clash with one of cfl's or of Arrow's."""
    return loose_name(name) in RESERVED or name in ADDED_BY_ARROW


def kind_of_value(value: Any) -> str:
    """Give the kind, `number` or `text`, of a new column that starts with this value."""
    is_number = not isinstance(value, str) and field_number(value) is not None
    return "number" if is_number and abs(value) <= EXACT else "text"


def union_of_columns(kept: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Give the kinds of the columns of both. Where they differ, `text` fits either's values."""
    joined = dict(kept)
    for name, kind in more.items():
        joined[name] = kind if joined.get(name, kind) == kind else "text"
    return joined


@dataclass
class ServedColumns:
    """The kept columns and the engines of a served log, with the rows that wait in its journal."""

    kept: dict[str, str] = field(default_factory=dict)
    systems: list[str] = field(default_factory=list)
    has_rows: bool = False

    def admit(self, fields: Mapping[str, Any], systems: Collection[str | None]) -> dict[str, Any]:
        """Check a request's fields and engines, add any new ones, and give the fields as stored."""
        self._admit_systems(set(systems))
        return self.convert(fields)

    def convert(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        # NaN, which is not equal to itself, is no value either.
        return {
            name: self._convert(name, value)
            for name, value in fields.items()
            if value is not None and value == value
        }

    def include(self, kept: Mapping[str, str], systems: Sequence[str], has_rows: bool) -> None:
        """Add what the log's files have. Their kinds take precedence."""
        self.kept |= kept
        self.systems = sorted({*self.systems, *systems})
        self.has_rows |= has_rows

    def _admit_systems(self, named: set[str | None]) -> None:
        if named != {None} and not all(name and isinstance(name, str) for name in named):
            raise CflError("Name the system of every candidate, or of none.")
        if self.has_rows and bool(self.systems) == (None in named):
            did = "named" if self.systems else "did not name"
            raise CflError(f"This log's earlier requests {did} their candidates' systems.")
        self.systems = sorted(filter(None, {*self.systems, *named}))
        self.has_rows = True
        if len(self.systems) > MAX_SYSTEMS:
            raise CflError(f"A log has a limit of {MAX_SYSTEMS} systems.")

    def _convert(self, name: str, value: Any) -> str | float | None:
        if name not in self.kept:
            self._check_new(name)
            self.kept[name] = kind_of_value(value)
        if self.kept[name] == "text":
            return field_text(value)
        number = field_number(value)
        if number is None and not is_blank(value):
            raise CflError(f"The field {name!r} holds numbers in this log, not {value!r:.40}.")
        return number

    def _check_new(self, name: str) -> None:
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME):
            raise CflError(f"A field's name has 1 to {MAX_NAME} printable characters.")
        if is_reserved(name):
            raise CflError(f"A log keeps {name!r} for its own use. Give the field another name.")
        if loose_name(name) in map(loose_name, self.kept):
            raise CflError(f"The log spells {name!r} differently. It has {', '.join(self.kept)}.")
        if len(self.kept) >= MAX_FIELDS:
            raise CflError(f"A served log has a limit of {MAX_FIELDS} kept fields.")
