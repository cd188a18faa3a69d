"""A small sample of row hashes, by which a model knows the rows that it learned from."""

import hashlib
from collections.abc import Iterable, Sequence

SAMPLE_SIZE = 1024


def row_hash(source: str, output: str, reward: float, log_propensity: float) -> int:
    """Ids are left out, so a row is known again after a second import. 53 bits fit JSON."""
    text = f"{source}\0{output}\0{reward:.9f}\0{log_propensity:.6f}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 11


def smallest(hashes: Iterable[int]) -> list[int]:
    return sorted(set(hashes))[:SAMPLE_SIZE]


class Overlap:
    """Estimates the share of some rows that a sample's population holds."""

    def __init__(self, sample: Sequence[int]) -> None:
        self._sample = set(sample)
        self._ceiling = max(sample) if len(sample) == SAMPLE_SIZE else 1 << 53
        self._checked = self._found = 0

    def add(self, hashes: Iterable[int]) -> None:
        for value in hashes if self._sample else ():
            self._checked += value <= self._ceiling
            self._found += value in self._sample

    @property
    def share(self) -> float:
        return self._found / max(self._checked, 1)
