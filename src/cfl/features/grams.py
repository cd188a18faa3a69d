"""Which candidates of a list hold which n-grams, found by one sort."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfl.features.tokens import Hashes, Indices, combine, runs

# A key's lowest bits hold a candidate's number, so that a plain sort carries it along.
OWNER_BITS = np.uint64(16)


@dataclass(frozen=True)
class Grams:
    """One entry for each different n-gram of each candidate. Those of one list's n-gram adjoin."""

    keys: Hashes
    """Of the n-gram within its list, sorted."""
    owner: Indices
    times: Indices
    """How often that candidate holds it."""
    bits: np.uint64

    @classmethod
    def of(cls, hashes: Hashes, owner: Indices, row: Indices) -> "Grams":
        bits = max(OWNER_BITS, np.uint64(len(row).bit_length()))
        packed: Hashes = combine(hashes, row[owner]) >> bits << bits
        packed |= owner.astype(np.uint64)
        packed.sort()
        first, times = _stretches(packed)
        keys = packed[first] >> bits
        return cls(keys, (packed[first] - (keys << bits)).astype(np.int64), times, bits)

    @property
    def holders(self) -> Indices:
        """How many candidates of the list hold the n-gram."""
        sizes = _stretches(self.keys)[1]
        return np.repeat(sizes, sizes)

    def among(self, hashes: Hashes, rows: Indices) -> NDArray[np.bool_]:
        """Whether each is one of these n-grams, which are given with their lists' numbers."""
        others = np.sort(combine(hashes, rows) >> self.bits)
        first, end = (np.searchsorted(self.keys, others, side) for side in ("left", "right"))
        found = np.zeros(len(self.keys), dtype=bool)
        found[runs(first, end - first)] = True
        return found


def _stretches(ordered: Hashes) -> tuple[Indices, Indices]:
    """Where each run of equal values starts, and its length."""
    starts = np.ones(len(ordered) + 1, dtype=bool)
    starts[1:-1] = ordered[1:] != ordered[:-1]
    edges = np.flatnonzero(starts)
    return edges[:-1], edges[1:] - edges[:-1]
