"""Running a preset over the user's files: their rows, and the options that import those."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from cfl.documents.registry import BILINGUAL_FORMATS
from cfl.errors import CflError, warn
from cfl.logging.presets.protocol import BadRecord, Export, LeftOut, Offer, Place, Row
from cfl.logging.presets.records import SPOOLED_BYTES, Records
from cfl.logging.readers.json_objects import select_keys
from cfl.logging.readers.protocol import Cells, Dialect
from cfl.logging.store import Log
from cfl.records import Location
from cfl.storage.spool import Spool
from cfl.texts import counted, in_words

# Each module is a `Preset`.
PRESETS = {
    "open-webui": "cfl.logging.presets.open_webui",
    "langfuse": "cfl.logging.presets.langfuse",
    "label-studio": "cfl.logging.presets.label_studio",
    "mqm": "cfl.logging.presets.mqm",
    "esa": "cfl.logging.presets.esa",
    **dict.fromkeys(BILINGUAL_FORMATS, "cfl.logging.presets.translations"),
}
FEEDBACK_ROLES = {"reward", "correction", "spans", "chosen"}
REASONS_SHOWN = 5


class PresetRows:
    """The rows that a preset made of some files. It is the `FileReader` of those files."""

    SUFFIXES: Sequence[str] = ()

    def __init__(
        self,
        name: str,
        paths: Sequence[Location],
        dialect: Dialect,
        given: Mapping[str, Any],
        log: Log | None,
    ) -> None:
        """`given` has the column of each role that the user named."""
        preset = resolve_name(PRESETS[name])
        self._given, self._records = given, Records(paths, name, preset, dialect)
        self._rows: dict[int, Spool[tuple[int, Any]]] = defaultdict(lambda: Spool(SPOOLED_BYTES))
        self._offers: dict[Offer, None] = {}
        self._columns: dict[str, None] = {}
        self._is_join = False
        counts, first_places = Counter[str](), dict[str, Place]()
        try:
            for row in preset.rows(Export(self._records, given, log)):
                if isinstance(row, LeftOut):
                    counts[row.reason] += 1
                    first_places.setdefault(row.reason, row.place)
                else:
                    self._add(row)
        except BadRecord as error:
            raise CflError(f"{self._records.describe(error.place)}: {error}.") from None
        for reason, count in counts.most_common(REASONS_SHOWN):
            where = self._records.describe(first_places[reason])
            others = f", and {counted(count - 1, 'other')} like it," if count > 1 else ""
            warn(f"{where}{others} cannot be imported: {reason}.")
        self.left_out = counts.total()
        if not self._rows:
            raise CflError(f"No rows to import: --format {name} finds none that it can read.")

    def _add(self, row: Row) -> None:
        self._rows[row.place.file].append((row.place.number, row.columns))
        self._is_join |= row.is_join
        self._columns |= dict.fromkeys(row.columns)
        for offer in row.offers:
            if offer not in self._offers and row.columns.get(offer.column) not in (None, "", []):
                self._offers[offer] = None

    @property
    def paths(self) -> list[Location]:
        """The files that gave any row."""
        return [self._records.paths[file] for file in sorted(self._rows)]

    def read(self, path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
        file = [os.fspath(other) for other in self._records.paths].index(os.fspath(path))
        # Any row of any file may be the only one with a column.
        rows = ((number, self._columns | columns) for number, columns in self._rows[file])
        unit = self._records.units[file]
        return Cells(select_keys(rows, path, unit, names), unit)

    def roles(self) -> dict[str, str]:
        """Return the column of each role: the user's own, or else the preset's."""
        roles = dict(self._given)
        for role in dict.fromkeys(offer.role for offer in self._offers):
            offers = [offer for offer in self._offers if offer.role == role]
            best = min(offer.rank for offer in offers)
            columns = list(dict.fromkeys(offer.column for offer in offers if offer.rank == best))
            if role in roles or role == "keep":
                continue
            if len(columns) > 1:
                names = in_words(list(map(repr, columns)), "or")
                raise CflError(f"Choose with --{role} which of these to take: {names}.")
            roles[role] = columns[0]
        if "rater" not in self._given and FEEDBACK_ROLES.isdisjoint(roles):
            roles.pop("rater", None)
        if not ({"x", "y"} <= roles.keys() or self._is_join):
            names = ", ".join(map(repr, list(self._columns)[:30]))
            raise CflError(f"Name the source with --x and the output with --y, among {names}.")
        return roles

    @property
    def kept(self) -> list[str]:
        return [offer.column for offer in self._offers if offer.role == "keep"]

    def reward_range(self, column: str | None) -> tuple[float, float] | None:
        """Return the scale of the ratings in this column, if the tool has a usual one."""
        ranges = (offer.reward_range for offer in self._offers if offer.column == column)
        return next(filter(None, ranges), None)
