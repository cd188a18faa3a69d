"""Arrays that grow a little at a time, in constant time for each value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cfl.features.tokens import Indices, joined_ranges

# Reading a few places past the last value gives zeros.
SPARE = 16
POSITION_BITS = np.uint64(32)


class Growing:
    def __init__(self, dtype: DTypeLike, first: Sequence[Any] = ()) -> None:
        self.values: NDArray[Any] = np.zeros(2 * SPARE, dtype)
        self.size = 0
        self.extend(np.array(list(first), dtype))

    def extend(self, values: Any) -> None:
        end = self.size + len(values)
        if end + SPARE > len(self.values):
            larger = np.zeros(end + end // 4 + SPARE, self.values.dtype)
            larger[: self.size] = self.values[: self.size]
            self.values = larger
        self.values[self.size : end] = values
        self.size = end


class Postings:
    """Finds the latest positions of 32-bit keys. Positions must be added in rising order."""

    def __init__(self) -> None:
        # Each run is sorted, and less than half as long as the one before it.
        self._runs: list[NDArray[np.uint64]] = []

    def add(self, keys: NDArray[np.integer], positions: NDArray[np.integer]) -> None:
        run = np.sort(_shifted(keys) | positions.astype(np.uint64))
        while self._runs and 2 * len(run) >= len(self._runs[-1]):
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")
        self._runs.append(run)

    def latest(self, keys: NDArray[np.integer], limits: Indices | int) -> tuple[Indices, Indices]:
        """Give up to `limits` positions of each key, as the key's index and the position."""
        lowest = _shifted(keys)
        remaining = np.broadcast_to(limits, len(keys))
        owners, positions = [np.zeros(0, np.int64)], [np.zeros(0, np.uint32)]
        for run in reversed(self._runs):
            ends = np.searchsorted(run, lowest | np.uint64(0xFFFFFFFF), "right")
            counts = np.minimum(ends - np.searchsorted(run, lowest), remaining)
            remaining = remaining - counts
            owners.append(np.repeat(np.arange(len(keys)), counts))
            positions.append(run[joined_ranges(ends - counts, counts)].astype(np.uint32))
        return np.concatenate(owners), np.concatenate(positions).astype(np.int64)


def _shifted(keys: NDArray[np.integer]) -> NDArray[np.uint64]:
    return keys.astype(np.uint64) << POSITION_BITS
