"""Which candidates of a list contain which n-grams, found by one sort."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfl.features.tokens import Hashes, Indices, combine_hashes, joined_ranges

# A key's lowest bits are a candidate's number, so that a plain sort carries it along.
MIN_OWNER_BITS = np.uint64(16)


@dataclass(frozen=True)
class NgramCounts:
    """An entry for each distinct n-gram of each candidate, sorted by the n-gram and its list."""

    keys: Hashes
    """A hash of the n-gram and its list."""
    owner: Indices
    """The candidate."""
    counts: Indices
    """How often that candidate contains the n-gram."""
    owner_bits: np.uint64

    @classmethod
    def count(cls, hashes: Hashes, owner: Indices, row: Indices) -> "NgramCounts":
        """Count n-grams, given the candidate that each is in and each candidate's `row` [N]."""
        bits = max(MIN_OWNER_BITS, np.uint64(len(row).bit_length()))
        packed: Hashes = combine_hashes(hashes, row[owner]) >> bits << bits
        packed |= owner.astype(np.uint64)
        packed.sort()
        first, counts = _equal_runs(packed)
        keys = packed[first] >> bits
        return cls(keys, (packed[first] - (keys << bits)).astype(np.int64), counts, bits)

    @property
    def candidates_containing(self) -> Indices:
        """For each entry, how many candidates of its list contain the n-gram."""
        _, sizes = _equal_runs(self.keys)
        return np.repeat(sizes, sizes)

    def is_among(self, hashes: Hashes, rows: Indices) -> NDArray[np.bool_]:
        """Say of each entry whether it is one of these n-grams, which belong to these lists."""
        others = np.sort(combine_hashes(hashes, rows) >> self.owner_bits)
        first = np.searchsorted(self.keys, others, "left")
        end = np.searchsorted(self.keys, others, "right")
        is_found = np.zeros(len(self.keys), dtype=bool)
        is_found[joined_ranges(first, end - first)] = True
        return is_found


def _equal_runs(ordered: Hashes) -> tuple[Indices, Indices]:
    """Return where each run of equal values starts, and its length."""
    is_edge = np.ones(len(ordered) + 1, dtype=bool)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    edges = np.flatnonzero(is_edge)
    return edges[:-1], np.diff(edges)
