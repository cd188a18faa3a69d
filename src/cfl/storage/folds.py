"""The buckets and folds that a source belongs to. Stored logs and models depend on both."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

BUCKETS = 4096
FOLDS = 5
HELD_OUT_FOLD = 0


def source_buckets(sources: Iterable[str]) -> NDArray[np.int64]:
    """Hash each source to its bucket, [B]. Rows with one source share a bucket, and so a fold."""
    return np.fromiter(map(zlib.crc32, map(str.encode, sources)), np.int64) % BUCKETS
