"""Hashes that make random choices and splits independent of order and process."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

BUCKETS = 4096
FOLDS = 5
HELD_OUT_FOLD = 0


def source_buckets(sources: Iterable[str]) -> NDArray[np.int64]:
    """Rows with one source share a bucket, and so a fold. Stored logs depend on this hash."""
    return np.array([zlib.crc32(text.encode()) % BUCKETS for text in sources], dtype=np.int64)


def is_held_out(buckets: NDArray[np.int64]) -> NDArray[np.bool_]:
    return buckets % FOLDS == HELD_OUT_FOLD


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1, np.uint64)[0] >> np.uint64(1))
