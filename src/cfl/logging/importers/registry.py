"""The formats that `cfl import` reads."""

import os
from pkgutil import resolve_name

from cfl.errors import CflError, without_secrets
from cfl.logging.importers.protocol import Importer
from cfl.records import Location
from cfl.storage.held import HeldTable

# Each module is an `Importer`. A file whose suffix none of them knows is read as CSV.
IMPORTERS = {
    "csv": "cfl.logging.importers.delimited",
    "jsonl": "cfl.logging.importers.json_objects",
    "parquet": "cfl.logging.importers.parquet",
    "xlsx": "cfl.logging.importers.workbook",
}
COMPRESSIONS = ("gz", "bz2", "xz")


def importer_for(path: Location, format: str | None) -> Importer:
    if isinstance(path, HeldTable):
        return resolve_name("cfl.logging.importers.frames")
    importers: dict[str, Importer] = {name: resolve_name(to) for name, to in IMPORTERS.items()}
    if format is not None:
        if format.lower() not in importers:
            raise CflError(f"--format must be one of {', '.join(importers)}, not {format!r}.")
        return importers[format.lower()]
    name = without_secrets(os.fspath(path)).lower()
    *_, suffix = (part for part in name.split(".") if part not in COMPRESSIONS)
    return next((one for one in importers.values() if suffix in one.SUFFIXES), importers["csv"])
