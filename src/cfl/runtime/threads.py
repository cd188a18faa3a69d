"""Work on arrays, which lets go of Python's lock, shared among this process's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
# Each holds a task in memory, and more would mostly wait for the lock.
MAX_THREADS = 4


def thread_count() -> int:
    """OMP_NUM_THREADS limits these threads as it does PyTorch's."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(limit) if limit.isdecimal() else os.cpu_count() or 1, MAX_THREADS))


def in_threads(work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """Results in the tasks' order. The next tasks are made while the threads work."""
    if (threads := thread_count()) == 1:
        yield from map(work, tasks)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[R]] = deque()
        for task in tasks:
            waiting.append(pool.submit(work, task))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
