"""A bounded sample of some logs' rows, and their values as labels."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cfl.feedback.rated_logs import RatedLogs, read_numbered
from cfl.logging.importing.cells import NO_VALUE
from cfl.storage.folds import source_buckets

SAMPLED_ROWS, SAMPLED_SHARDS = 100_000, 64


def sample_of(
    logs: RatedLogs,
    columns: Sequence[str],
    wanted: Callable[[pa.Table], NDArray[np.bool_]] | None = None,
    rows: int = SAMPLED_ROWS,
    shards: int = SAMPLED_SHARDS,
) -> list[pa.Table]:
    """At most about so many `wanted` rows, from so many shards, the first and last included."""
    places, random = list(logs.shards()), np.random.default_rng(0)
    chosen = np.unique(np.linspace(0, len(places) - 1, shards).round().astype(int))
    share, tables = rows / sum(places[index][1].rows for index in chosen), []
    for index in chosen:
        table = read_numbered(*places[index], columns)
        is_taken = np.ones(len(table), dtype=bool) if wanted is None else wanted(table)
        tables.append(table.filter(is_taken & (random.random(len(table)) < share)))
    return tables


def labels_of(column: pa.ChunkedArray | pa.Array) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's place among the distinct values as texts, or -1 where it has none."""
    codes, values = pd.factorize(column.cast(pa.string()).to_pandas())
    is_blank = np.append(values.str.strip().str.lower().isin(NO_VALUE - {"na"}), True)
    return np.where(is_blank[codes], -1, codes), values.tolist()


def buckets_of(
    column: pa.ChunkedArray | pa.Array, otherwise: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Rows with one value share a bucket. Those without a value keep the one given."""
    codes, values = labels_of(column)
    return np.where(codes < 0, otherwise, source_buckets([*values, ""])[codes])
