"""The spread of a log's values and its repeated rows, in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.logging.schema import hash_columns


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float
    min: float
    lower_quartile: float
    median: float
    upper_quartile: float
    max: float


class SampledValues:
    """Gives the `Spread` of values, with the quartiles taken from a random `share` of them."""

    def __init__(self, share: float) -> None:
        self._share, self._random = share, np.random.default_rng(0)
        self._count, self._sum, self._sum_of_squares = 0, 0.0, 0.0
        self._min, self._max = math.inf, -math.inf
        self._sample: list[NDArray[np.float64]] = []

    def add(self, values: NDArray[np.float64]) -> None:
        self._count += len(values)
        self._sum += float(values.sum())
        self._sum_of_squares += float(values @ values)
        self._min = float(values.min(initial=self._min))
        self._max = float(values.max(initial=self._max))
        self._sample.append(values[self._random.random(len(values)) < self._share])

    def spread(self) -> Spread | None:
        if not any(map(len, self._sample)):
            return None
        mean = self._sum / self._count
        deviation = math.sqrt(max(self._sum_of_squares / self._count - mean**2, 0))
        lower, median, upper = np.quantile(np.concatenate(self._sample), [0.25, 0.5, 0.75]).tolist()
        return Spread(mean, deviation, self._min, lower, median, upper, self._max)


class RepeatCounter:
    """Counts rows that repeat these columns. It samples by hash, so all copies go together."""

    def __init__(self, columns: list[str], share: float) -> None:
        self.columns, self.share = columns, share
        self._hashes = [np.zeros(0, np.uint64)]
        self._within_shards = 0

    def add(self, table: pa.Table) -> None:
        distinct = np.unique(hash_columns(table, self.columns))
        self._within_shards += len(table) - len(distinct)
        self._hashes.append(distinct[distinct <= self.share * 2.0**64])

    def count(self) -> int:
        hashes = np.concatenate(self._hashes)
        return self._within_shards + round((len(hashes) - len(np.unique(hashes))) / self.share)
