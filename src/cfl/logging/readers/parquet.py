"""Parquet files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import fsspec
import numpy as np
import pyarrow as pa

from cfl.errors import CflError, first_line
from cfl.logging.readers.columns import locate_all, select_block
from cfl.logging.readers.protocol import Block, Cells, Dialect
from cfl.logging.schema import OPTIONAL_COLUMNS
from cfl.records import Location
from cfl.storage.arrow_input import ParquetReader

SUFFIXES = ("parquet", "pq")
BATCH_ROWS = 16_384


def read(path: Location, names: Sequence[str], dialect: Dialect) -> Cells:
    """Read the named columns of a Parquet file. Its rows count from 1."""
    titles = header(path, names, dialect)
    # Rows that were saved from a log bring along what no option could name.
    is_from_log = {"x", "y", "bucket", "candidates"} <= set(titles) and {"x", "y"} <= set(names)
    carried = [name for name in OPTIONAL_COLUMNS if is_from_log and name in titles]
    return Cells(_blocks(path, [*names, *carried]), "row", carried=carried)


def header(path: Location, likely_names: Sequence[str], dialect: Dialect) -> list[str]:
    """Return the file's columns."""
    with _opened(path) as file:
        return file.schema.names


@contextmanager
def _opened(path: Location) -> Iterator[ParquetReader]:
    try:
        with fsspec.open(os.fspath(path), "rb", expand=False) as stream:
            yield ParquetReader(stream)
    except (pa.ArrowException, OSError) as error:
        raise CflError(f"{path} cannot be read as Parquet: {first_line(error)}") from None


def _blocks(path: Location, names: Sequence[str]) -> Iterator[Block]:
    with _opened(path) as file:
        header = file.schema.names
        columns = locate_all(names, header, path)
        titles = {column.place: header[column.place] for column in columns}
        first_row = 1
        for batch in file.batches(BATCH_ROWS, list(titles.values())):
            arrays = {place: batch[title] for place, title in titles.items()}
            yield select_block(columns, arrays, first_row + np.arange(len(batch)), f"{path}, row")
            first_row += len(batch)
