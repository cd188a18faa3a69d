"""The formats of documents, and which one a file has."""

import os
from pkgutil import resolve_name
from typing import NamedTuple

from cfl.documents.protocol import Document
from cfl.errors import CflError, without_secrets
from cfl.records import Location


class Format(NamedTuple):
    module: str
    """It has `read(path)`, and loads only when such a file is read."""
    suffixes: tuple[str, ...]
    is_bilingual: bool = True
    """Whether its files have both sources and targets, and so can be imported."""


FORMATS = {
    "xliff": Format("cfl.documents.xliff", ("xlf", "xliff", "sdlxliff", "mxliff")),
    "tmx": Format("cfl.documents.tmx", ("tmx",)),
    "po": Format("cfl.documents.po", ("po", "pot")),
    "json": Format("cfl.documents.json_resources", ("json", "arb"), is_bilingual=False),
}
BILINGUAL_FORMATS = [name for name, format in FORMATS.items() if format.is_bilingual]
COMPRESSIONS = ("gz", "bz2", "xz")


def document_format(path: Location | None) -> str | None:
    """Return the name of the format that a file's suffix stands for, or None for any other file."""
    if path is None:
        return None
    _, *suffixes = without_secrets(os.fspath(path)).lower().split(".")
    if suffixes and suffixes[-1] in COMPRESSIONS:
        suffixes.pop()
    for name, format in FORMATS.items():
        if suffixes and suffixes[-1] in format.suffixes:
            return name
    return None


def read_document(path: Location, format: str) -> Document:
    """Read a whole file in one of `FORMATS`, or raise an error that says what is wrong with it."""
    try:
        return resolve_name(FORMATS[format].module).read(path)
    except RecursionError:
        raise CflError(f"{path} is nested too deeply. Is this the right file?") from None


def refuse_document(path: Location | None) -> None:
    """Raise if a file that is to be read as lines has the suffix of a document."""
    if format := document_format(path):
        raise CflError(
            f"{path} is a document ({format.upper()}), and a file with one text on each line is "
            "needed here. `cfl import` reads XLIFF, TMX and PO, and `cfl translate` fills XLIFF, "
            "PO and JSON. If it does hold plain lines, give it another suffix."
        )
