"""Parquet files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa

from cfl.errors import CflError, first_line
from cfl.logging.readers.columns import locate_all, pick
from cfl.logging.readers.protocol import Block, Cells, Dialect
from cfl.logging.schema import DETAILS
from cfl.records import Location
from cfl.storage.arrow_input import ParquetReader

SUFFIXES = ("parquet", "pq")
BATCH_ROWS = 16_384


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    with _opened(path) as file:
        header = file.schema.names
    # Rows that were saved from a log bring along what no option could name.
    is_from_log = {"x", "y", "bucket", "candidates"} <= {*header} and {"x", "y"} <= {*names}
    carried = [name for name in DETAILS if is_from_log and name in header]
    return Cells(_rows(path, [*names, *carried]), "row", carried=carried)


@contextmanager
def _opened(path: Location) -> Iterator[ParquetReader]:
    try:
        with fsspec.open(os.fspath(path), "rb", expand=False) as stream:
            yield ParquetReader(stream)
    except (pa.ArrowException, OSError) as error:
        raise CflError(f"{path} cannot be read as Parquet: {first_line(error)}") from None


def _rows(path: Location, names: Sequence[str]) -> Iterator[tuple[int, Sequence[Any]] | Block]:
    with _opened(path) as file:
        header, first = file.schema.names, 1
        located = locate_all(names, header, path)
        wanted = list(dict.fromkeys(header[column.place] for column in located))
        columns = [replace(one, place=wanted.index(header[one.place])) for one in located]
        for batch in file.batches(BATCH_ROWS, wanted):
            arrays = [batch[name] for name in wanted]
            if any(column.within for column in columns):
                rows = enumerate(zip(*(one.to_pylist() for one in arrays), strict=True), first)
                yield from ((k, pick(columns, row, path, "row", k)) for k, row in rows)
            else:
                yield Block(first + np.arange(len(batch)), [arrays[one.place] for one in columns])
            first += len(batch)
