"""Settings of the interpreter for a process that runs one command, and then ends."""

import atexit
import ctypes
import gc
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_FROM_HEAP, KEPT_FREE = 32 << 20, 128 << 20


def tune_for_a_command() -> None:
    # Libraries and logs become millions of small objects, which the collector would scan again
    # and again, and once more at the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # glibc would return each large array to the system, and fault in the next page by page.
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(M_MMAP_THRESHOLD, LARGEST_FROM_HEAP)
        mallopt(M_TRIM_THRESHOLD, KEPT_FREE)
