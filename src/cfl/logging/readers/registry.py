"""The formats that `cfl import` reads."""

import os
from pkgutil import resolve_name

from cfl.errors import CflError, without_secrets
from cfl.logging.readers.protocol import FileReader
from cfl.records import Location
from cfl.storage.in_memory import InMemoryTable

# Each module is an `FileReader`. A file whose suffix none of them knows is read as CSV.
READERS = {
    "csv": "cfl.logging.readers.delimited",
    "jsonl": "cfl.logging.readers.json_objects",
    "parquet": "cfl.logging.readers.parquet",
    "xlsx": "cfl.logging.readers.workbook",
}
COMPRESSIONS = ("gz", "bz2", "xz")


def importer_for(path: Location, format: str | None) -> FileReader:
    if isinstance(path, InMemoryTable):
        return resolve_name("cfl.logging.readers.frames")
    importers: dict[str, FileReader] = {name: resolve_name(to) for name, to in READERS.items()}
    if format is not None:
        if format.lower() not in importers:
            raise CflError(f"--format must be one of {', '.join(importers)}, not {format!r}.")
        return importers[format.lower()]
    name = without_secrets(os.fspath(path)).lower()
    *_, suffix = (part for part in name.split(".") if part not in COMPRESSIONS)
    return next((one for one in importers.values() if suffix in one.SUFFIXES), importers["csv"])
