"""The formats that `cfl import` reads."""

import os
from pkgutil import resolve_name

from cfl.documents.registry import COMPRESSIONS
from cfl.errors import without_secrets
from cfl.logging.readers.protocol import FileReader
from cfl.records import Location
from cfl.storage.in_memory import InMemoryTable

# Each module is a `FileReader`. A file whose suffix none of them knows is read as CSV.
READERS = {
    "csv": "cfl.logging.readers.delimited",
    "jsonl": "cfl.logging.readers.json_objects",
    "parquet": "cfl.logging.readers.parquet",
    "xlsx": "cfl.logging.readers.workbook",
}


def reader_for(path: Location, format: str | None) -> FileReader:
    """Return the reader of the format that the user named, or else of the file's suffix."""
    if isinstance(path, InMemoryTable):
        return resolve_name("cfl.logging.readers.frames")
    if format is not None:
        return resolve_name(READERS[format.lower()])
    parts = without_secrets(os.fspath(path)).lower().split(".")
    suffix = [part for part in parts if part not in COMPRESSIONS][-1]
    for module in READERS.values():
        reader = resolve_name(module)
        if suffix in reader.SUFFIXES:
            return reader
    return resolve_name(READERS["csv"])
