"""A bounded sample of some logs' rows, and their values as labels."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cfl.feedback.rated_logs import RatedLogs, read_numbered
from cfl.logging.cells import NO_VALUE
from cfl.storage.folds import source_buckets

SAMPLED_ROWS, SAMPLED_SHARDS = 100_000, 64


def sample_tables(
    logs: RatedLogs,
    columns: Sequence[str],
    wanted: Callable[[pa.Table], NDArray[np.bool_]] | None = None,
    rows: int = SAMPLED_ROWS,
    shards: int = SAMPLED_SHARDS,
) -> list[pa.Table]:
    """Read at most about so many `wanted` rows, as a table for each of so many shards.

    The shards are spread evenly from the first to the last, and the sample is always the same.
    """
    every_shard, random = list(logs.shards()), np.random.default_rng(0)
    indices = np.unique(np.linspace(0, len(every_shard) - 1, shards).round().astype(int))
    chosen = [every_shard[index] for index in indices]
    share = rows / sum(shard.rows for _, shard, _ in chosen)
    tables = []
    for log, shard, first_row in chosen:
        table = read_numbered(log, shard, first_row, columns)
        is_sampled = random.random(len(table)) < share
        tables.append(table.filter(is_sampled & wanted(table) if wanted else is_sampled))
    return tables


def as_texts(tables: Sequence[pa.Table], column: str) -> pa.ChunkedArray:
    """Join one column of several tables, as texts."""
    return pa.chunked_array([table[column].cast(pa.string()).combine_chunks() for table in tables])


def as_labels(column: pa.ChunkedArray | pa.Array) -> tuple[NDArray[np.intp], list[str]]:
    """Return each row's index among the distinct values, or -1 for a blank, and those values."""
    codes, values = pd.factorize(column.cast(pa.string()).to_pandas())
    is_blank = np.append(values.str.strip().str.lower().isin(NO_VALUE - {"na"}), True)
    return np.where(is_blank[codes], -1, codes), values.tolist()


def buckets_by_value(
    column: pa.ChunkedArray | pa.Array, otherwise: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Hash each row's value to a bucket, [B]. A row without one gets its bucket in `otherwise`."""
    codes, values = as_labels(column)
    return np.where(codes < 0, otherwise, source_buckets([*values, ""])[codes])
