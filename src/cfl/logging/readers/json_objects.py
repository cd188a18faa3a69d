"""JSON: one object on each line, or one array of objects."""

import json
from collections.abc import Iterator, Sequence
from itertools import compress
from types import SimpleNamespace
from typing import Any

import ijson

from cfl.errors import CflError, first_line
from cfl.logging.readers.columns import locate, no_such_columns, pick
from cfl.logging.readers.protocol import Cells, Dialect
from cfl.records import Location
from cfl.storage.text_files import bounded_lines, open_text

SUFFIXES = ("jsonl", "ndjson", "json")
Records = Iterator[tuple[int, Any]]
FORMS = "Give one JSON object on each line, or one array of objects."


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    with open_text(path, dialect.encoding) as stream:
        is_array = stream.read(4096).lstrip().startswith("[")
    records, unit = (_items, "item") if is_array else (_lines, "line")
    return Cells(_rows(records(path, dialect.encoding), path, unit, names), unit)


def _lines(path: Location, encoding: str) -> Records:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(bounded_lines(stream, path), 1):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise CflError(f"{path}, line {number}: {first_line(error)}. {FORMS}") from None


def _items(path: Location, encoding: str) -> Records:
    with open_text(path, encoding) as stream:
        number, as_utf8 = 0, SimpleNamespace(read=lambda size: stream.read(size).encode())
        try:
            for number, item in enumerate(ijson.items(as_utf8, "item", multiple_values=True), 1):
                yield number, item
        except ijson.JSONError as error:
            hint = "JSON has no NaN; write null." if "NaN" in str(error) else FORMS
            cause = first_line(error).rstrip(".")
            raise CflError(f"{path}, item {number + 1}: {cause}. {hint}") from None


def _rows(
    records: Records, path: Location, unit: str, names: Sequence[str]
) -> Iterator[tuple[int, Sequence[Any]]]:
    """A key that an object lacks is null there, and is missing only if no object has it."""
    unseen = dict.fromkeys(names)
    keys_seen: dict[str, None] = {}
    keys: list[str] | None = None
    for number, record in records:
        if not isinstance(record, dict):
            raise CflError(f"{path}, {unit} {number}: a JSON {type(record).__name__}. {FORMS}")
        if keys != list(record):
            keys = list(record)
            columns = [locate(name, keys, path) for name in names]
            keys_seen |= dict.fromkeys(keys[:100])
            for name in compress(names, columns):
                unseen.pop(name, None)
        yield number, pick(columns, list(record.values()), path, unit, number)
    if keys is None:
        raise CflError(f"{path} is empty.")
    if unseen:
        raise no_such_columns(list(unseen), list(keys_seen), path)
