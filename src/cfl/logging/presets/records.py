"""The whole records of an export's files, in any format that `cfl import` reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from cfl.documents.registry import BILINGUAL_FORMATS, document_format
from cfl.logging.columnwise import as_list
from cfl.logging.presets.protocol import Place, Preset, Record, objects_in
from cfl.logging.presets.translations import segment_records
from cfl.logging.readers import delimited, json_objects
from cfl.logging.readers.columns import count_named
from cfl.logging.readers.json_objects import NumberedObjects
from cfl.logging.readers.protocol import Block, Cells, Dialect, TableReader
from cfl.logging.readers.registry import reader_for
from cfl.records import Location
from cfl.storage.spool import Spool

SPOOLED_BYTES = 16 << 20


class Records:
    """Each file is read once. Its records wait in a temporary file."""

    def __init__(
        self, paths: Sequence[Location], format: str, preset: Preset, dialect: Dialect
    ) -> None:
        """`format` is the name of the `preset`."""
        self.paths, self.units = paths, list[str]()
        self._records: Spool[tuple[Place, dict[str, Any]]] = Spool(SPOOLED_BYTES)
        for file, path in enumerate(paths):
            if format in BILINGUAL_FORMATS:
                numbered, unit = _read_segments(path, format)
            else:
                numbered, unit = _read(path, preset, dialect)
            self.units.append(unit)
            for number, fields in numbered:
                for record in _unwrapped(fields):
                    self._records.append((Place(file, number), record))

    def __iter__(self) -> Iterator[Record]:
        return (Record(place, fields) for place, fields in self._records)

    def describe(self, place: Place) -> str:
        """Say where a record stands, as in "a.json, item 3"."""
        return f"{self.paths[place.file]}, {self.units[place.file]} {place.number}"


def _read_segments(path: Location, format: str) -> tuple[NumberedObjects, str]:
    """One import may have documents of several formats, so a known suffix comes first."""
    by_suffix = document_format(path)
    if by_suffix in BILINGUAL_FORMATS:
        format = str(by_suffix)
    return enumerate(segment_records(path, format), 1), "segment"


def _read(path: Location, preset: Preset, dialect: Dialect) -> tuple[NumberedObjects, str]:
    reader: Any = reader_for(path, None)
    if reader is json_objects:
        return json_objects.objects(path, dialect)
    header = cast(TableReader, reader).header(path, preset.LIKELY_COLUMNS, dialect)
    assumed = getattr(preset, "ASSUMED_COLUMNS", ())
    if assumed and reader is delimited and not count_named(preset.LIKELY_COLUMNS, header):
        header, dialect = assumed, replace(dialect, header=assumed, delimiter="\t")
    names = [name for name in header if not delimited.NO_NAME.fullmatch(name)]
    cells = reader.read(path, names, dialect)
    return _as_objects(cells, names), cells.unit


def _as_objects(cells: Cells, names: Sequence[str]) -> NumberedObjects:
    for item in cells.rows:
        if isinstance(item, Block):
            rows = zip(*map(as_list, item.columns), strict=True)
            numbered: list[Any] = list(zip(item.numbers.tolist(), rows, strict=True))
        else:
            numbered = [item]
        for number, row in numbered:
            yield number, dict(zip(names, row, strict=False))


def _unwrapped(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """An API's page, or a download, is one object around the list of records."""
    lists = [value for key, value in fields.items() if key not in ("meta", "total")]
    if lists and all(isinstance(value, list) and objects_in(value) == value for value in lists):
        return [record for value in lists for record in value]
    return [fields]
