"""Work on arrays, which lets go of Python's lock, shared among this process's cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
# Each holds a task in memory, and more would mostly wait for the lock.
MAX_THREADS = 4
# Held while forks work, and so in each of them too.
CORES_ARE_BUSY = threading.Lock()


def thread_count() -> int:
    """OMP_NUM_THREADS limits these threads as it does PyTorch's."""
    if CORES_ARE_BUSY.locked():
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    available = int(limit) if limit.isdecimal() else os.cpu_count()
    return min(available or 1, MAX_THREADS)


def in_threads(work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """Results in the tasks' order. The next tasks are made while the threads work."""
    threads = thread_count()
    if threads == 1:
        yield from map(work, tasks)
        return
    with ThreadPoolExecutor(threads) as pool:
        started = (pool.submit(work, task) for task in tasks)
        yield from (future.result() for future in running_ahead(started, lambda: threads))


def running_ahead(started: Iterable[T], most: Callable[[], int]) -> Iterator[T]:
    """Each in turn, once `most()` later ones have been started or there are no more."""
    waiting: deque[T] = deque()
    for task in started:
        waiting.append(task)
        if len(waiting) > most():
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
