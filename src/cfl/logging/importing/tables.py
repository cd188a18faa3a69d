"""Streaming the wanted columns of a CSV, TSV, JSON Lines or Parquet file."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from cfl.logging.importing.columns import locate, locate_all, no_such_columns
from cfl.logging.importing.delimited import DelimitedFile, Dialect
from cfl.support.errors import CflError, first_line
from cfl.support.text import Location, bounded_lines, open_text

SUFFIXES = {
    "parquet": "parquet",
    "pq": "parquet",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
}
SPREADSHEETS = ("xlsx", "xls", "ods")
COMPRESSIONS = ("gz", "bz2", "xz")


@dataclass(frozen=True)
class Table:
    rows: Iterable[tuple[int, Sequence[Any]]]
    """Each row's number and cells."""
    unit: str = "line"
    decimal_comma_is_usual: bool = False


def open_table(path: Location, names: Sequence[str], kind: str | None, dialect: Dialect) -> Table:
    parts = [part for part in os.fspath(path).lower().split(".") if part not in COMPRESSIONS]
    if kind is None and parts[-1] in SPREADSHEETS:
        raise CflError(f"{path} is a spreadsheet. Save it as CSV in UTF-8.")
    kind = kind or SUFFIXES.get(parts[-1], "csv")
    if kind == "parquet":
        return Table(_parquet_rows(path, names), "row")
    if kind == "jsonl":
        return Table(_json_rows(path, names, dialect.encoding))
    file = DelimitedFile(path, names, dialect)
    return Table(file, decimal_comma_is_usual=file.delimiter == ";")


def _parquet_rows(path: Location, names: Sequence[str]) -> Iterator[tuple[int, Sequence[Any]]]:
    try:
        with fsspec.open(os.fspath(path), "rb", expand=False) as stream:
            file = pq.ParquetFile(stream)
            header = file.schema_arrow.names
            columns = [header[place] for place in locate_all(names, header, path)]
            batches = file.iter_batches(8192, columns=list(dict.fromkeys(columns)))
            rows = (
                row
                for batch in batches
                for row in zip(*(batch[column].to_pylist() for column in columns), strict=True)
            )
            yield from enumerate(rows, 1)
    except (pa.ArrowException, OSError) as error:
        raise CflError(f"{path} cannot be read as Parquet: {first_line(error)}") from None


def _json_rows(
    path: Location, names: Sequence[str], encoding: str
) -> Iterator[tuple[int, Sequence[Any]]]:
    """A key that a line lacks is null there, and is missing only if no line has it."""
    unseen = dict.fromkeys(names)
    keys_seen: dict[str, None] = {}
    keys: list[str] | None = None
    with open_text(path, encoding) as stream:
        for number, line in enumerate(bounded_lines(stream, path), 1):
            if not line.strip():
                continue
            record = _json_object(line, f"{path}, line {number}")
            if keys != list(record):
                keys = list(record)
                places = [locate(name, keys, path) for name in names]
                keys_seen |= dict.fromkeys(keys[:100])
                for name, place in zip(names, places, strict=True):
                    if place is not None:
                        unseen.pop(name, None)
            values = list(record.values())
            yield number, [None if place is None else values[place] for place in places]
    if keys is None:
        raise CflError(f"{path} is empty.")
    if unseen:
        raise no_such_columns(list(unseen), list(keys_seen), path)


def _json_object(line: str, where: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise CflError(
            f"{where}: {first_line(error)}. Each line must be one JSON object."
        ) from None
    if not isinstance(record, dict):
        raise CflError(
            f"{where}: a JSON {type(record).__name__}. Each line must be one JSON object."
        )
    return record
