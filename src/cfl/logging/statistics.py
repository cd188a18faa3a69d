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
    def __init__(self, share: float) -> None:
        self.share, self._random = share, np.random.default_rng(0)
        self._sums, self._ends = np.zeros(3), (math.inf, -math.inf)
        self._sample: list[NDArray[np.float64]] = []

    def add(self, values: NDArray[np.float64]) -> None:
        self._sums += np.array([len(values), values.sum(), values @ values])
        self._ends = values.min(initial=self._ends[0]), values.max(initial=self._ends[1])
        self._sample.append(values[self._random.random(len(values)) < self.share])

    def spread(self) -> Spread | None:
        if not sum(map(len, self._sample)):
            return None
        mean, square = self._sums[1:] / self._sums[0]
        quartiles = np.quantile(np.concatenate(self._sample), [0.25, 0.5, 0.75])
        figures = (
            mean,
            math.sqrt(max(square - mean**2, 0)),
            self._ends[0],
            *quartiles,
            self._ends[1],
        )
        return Spread(*map(float, figures))


class RepeatCounter:
    """Samples by the hash, which keeps or drops all copies of a value together."""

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
