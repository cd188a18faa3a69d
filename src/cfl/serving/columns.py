"""What a served log's rows may bring: kept fields, and the names of engines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from cfl.errors import CflError
from cfl.logging.importers.columns import loose
from cfl.logging.schema import MAX_SYSTEMS, SCHEMA
from cfl.records import Candidate

MAX_FIELDS, MAX_NAME = 32, 64
RESERVED = frozenset(map(loose, SCHEMA.names))
# A float holds no larger whole number exactly.
EXACT = 2**53


@dataclass
class Columns:
    kept: dict[str, str] = field(default_factory=dict)
    systems: list[str] = field(default_factory=list)
    has_rows: bool = False

    def admit(self, fields: Mapping[str, Any], candidates: Sequence[Candidate]) -> dict[str, Any]:
        """The fields as they are stored. New ones, and new engines, are added."""
        named = {candidate.system for candidate in candidates}
        if named != {None} and not all(name and isinstance(name, str) for name in named):
            raise CflError("Name the system of every candidate, or of none.")
        if self.has_rows and bool(self.systems) == (None in named):
            did = "named" if self.systems else "did not name"
            raise CflError(f"This log's earlier requests {did} their candidates' systems.")
        self.systems, self.has_rows = sorted(filter(None, {*self.systems, *named})), True
        if len(self.systems) > MAX_SYSTEMS:
            raise CflError(f"A log has a limit of {MAX_SYSTEMS} systems.")
        return {
            name: self._stored(name, value)
            for name, value in fields.items()
            if value is not None and value == value
        }

    def _stored(self, name: str, value: Any) -> str | float:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        is_number = is_number and abs(value) <= EXACT and math.isfinite(value)
        if name not in self.kept:
            self._check_new(name)
            self.kept[name] = "number" if is_number else "text"
        if self.kept[name] == "text":
            return str(value).lower() if isinstance(value, bool) else str(value)
        if not is_number:
            raise CflError(f"The field {name!r} holds numbers in this log, not {value!r:.40}.")
        return float(value)

    def _check_new(self, name: str) -> None:
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME):
            raise CflError(f"A field's name has 1 to {MAX_NAME} printable characters.")
        if loose(name) in RESERVED:
            raise CflError(f"A log has a column called {name!r}. Give the field another name.")
        if loose(name) in map(loose, self.kept):
            raise CflError(f"The log spells {name!r} differently. It has {', '.join(self.kept)}.")
        if len(self.kept) >= MAX_FIELDS:
            raise CflError(f"A served log has a limit of {MAX_FIELDS} kept fields.")
