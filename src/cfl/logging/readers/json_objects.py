"""JSON: one object on each line, or one array of objects."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import ijson

from cfl.errors import CflError, first_line
from cfl.logging.readers.columns import locate, no_such_columns, select_cells
from cfl.logging.readers.protocol import Cells, Dialect, NumberedRow
from cfl.records import Location
from cfl.storage.text_files import bounded_lines, open_text

SUFFIXES = ("jsonl", "ndjson", "json")
INDENTED_OBJECT = re.compile(r"\{[ \r]*\n")
FORMAT_HINT = "Give one JSON object on each line, or one array of objects."
NumberedValues = Iterator[tuple[int, Any]]
NumberedObjects = Iterable[tuple[int, dict[str, Any]]]


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Read the named keys of each object."""
    numbered, unit = objects(path, dialect)
    return Cells(select_keys(numbered, path, unit, names), unit)


def objects(path: Location, dialect: Dialect) -> tuple[NumberedObjects, str]:
    """Return a file's objects with their numbers, and what those count: lines or items."""
    with open_text(path, dialect.encoding) as stream:
        start = stream.read(4096).lstrip()
    if start.startswith("["):
        values, unit = _items(path, dialect.encoding, "item"), "item"
    elif INDENTED_OBJECT.match(start):
        values, unit = _items(path, dialect.encoding, ""), "item"
    else:
        values, unit = _line_values(path, dialect.encoding), "line"
    return _only_objects(values, f"{path}, {unit}"), unit


def _only_objects(values: NumberedValues, where: str) -> NumberedObjects:
    for number, value in values:
        if not isinstance(value, dict):
            raise CflError(f"{where} {number}: a JSON {type(value).__name__}. {FORMAT_HINT}")
        yield number, value


def _line_values(path: Location, encoding: str) -> NumberedValues:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(bounded_lines(stream, path), 1):
            if line.isspace():
                continue
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = first_line(error)
                raise CflError(f"{path}, line {number}: {cause}. {FORMAT_HINT}") from None


def _items(path: Location, encoding: str, prefix: str) -> NumberedValues:
    with open_text(path, encoding) as stream:
        # ijson reads only UTF-8 bytes.
        as_utf8 = SimpleNamespace(read=lambda size: stream.read(size).encode())
        number = 0
        try:
            for number, item in enumerate(ijson.items(as_utf8, prefix, multiple_values=True), 1):
                yield number, item
        except ijson.JSONError as error:
            hint = "JSON has no NaN; write null." if "NaN" in str(error) else FORMAT_HINT
            cause = first_line(error).rstrip(".")
            raise CflError(f"{path}, item {number + 1}: {cause}. {hint}") from None


def select_keys(
    records: NumberedObjects, path: Location, unit: str, names: Sequence[str]
) -> Iterator[NumberedRow]:
    """Yield each object's named values. A key is missing only if no object has it."""
    where = f"{path}, {unit}"
    names_found: set[str] = set()
    keys_seen: dict[str, None] = {}
    keys: list[str] | None = None
    for number, record in records:
        if keys != list(record):
            keys = list(record)
            columns = [locate(name, keys, path) for name in names]
            keys_seen |= dict.fromkeys(keys[:100])
            names_found |= {name for name, column in zip(names, columns, strict=True) if column}
        yield number, select_cells(columns, list(record.values()), number, where)
    if keys is None:
        raise CflError(f"{path} is empty.")
    if missing := [name for name in names if name not in names_found]:
        raise no_such_columns(missing, list(keys_seen), path)
