"""What a policy remembers of the logged rows that it learned from: hashes, and no text."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfl.features.tokens import Hashes
from cfl.storage.folder import Folder
from cfl.storage.formats import TRAINED_ON, read_arrays, write_arrays

IDENTITY_COLUMNS = ("id", "x", "y")


def hashes_of(texts: Iterable[str]) -> Hashes:
    """Give a 53-bit hash of each text. Stored models and logs depend on this function."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, ">u8").astype(np.uint64) >> np.uint64(11)


def identities(*columns: Sequence[str]) -> Hashes:
    """Give a hash of each row, from its IDENTITY_COLUMNS."""
    return hashes_of(map("\0".join, zip(*columns, strict=True)))


def is_among(hashes: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """Say of each hash whether it is one of the `known`, which are sorted."""
    if not len(known):
        return np.zeros(len(hashes), dtype=bool)
    return known[np.searchsorted(known, hashes).clip(max=len(known) - 1)] == hashes


def _none() -> Hashes:
    return np.zeros(0, dtype=np.uint64)


@dataclass(frozen=True)
class TrainedOn:
    """Sorted hashes of the rows that a policy learned from, none of which may judge it."""

    rows: Hashes = field(default_factory=_none)
    """By id, source and output."""
    sources: Hashes = field(default_factory=_none)
    contents: Hashes = field(default_factory=_none)
    """By source, output, reward and propensity, where only one row had them all."""
    sample: Sequence[int] = ()
    """A model in format version 1 stored nothing but the smallest hashes of contents."""

    def __bool__(self) -> bool:
        return bool(len(self.rows) or self.sample)

    def __or__(self, other: "TrainedOn") -> "TrainedOn":
        joined = {name: np.union1d(v, other._arrays[name]) for name, v in self._arrays.items()}
        return TrainedOn(**joined, sample=sorted({*self.sample, *other.sample}))

    @property
    def _arrays(self) -> dict[str, Hashes]:
        return {"rows": self.rows, "sources": self.sources, "contents": self.contents}

    def write(self, folder: Folder) -> dict[str, Any]:
        checksum = write_arrays(folder, TRAINED_ON, self._arrays) if len(self.rows) else None
        return {"trained_on": list(self.sample), "trained_on_sha256": checksum}

    @classmethod
    def read(cls, folder: Folder, header: Mapping[str, Any]) -> "TrainedOn":
        checksum = header.get("trained_on_sha256")
        arrays = read_arrays(folder, TRAINED_ON, checksum) if checksum else {}
        return cls(**arrays, sample=header["trained_on"])
