"""Work in Python, which threads cannot share, spread over forked copies of this process.

A fork starts in milliseconds with every model loaded, where a pool's fresh process takes seconds.
"""

import ctypes
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeVar

import torch

from cfl.runtime import ranks
from cfl.runtime.devices import one_thread
from cfl.runtime.threads import CORES_ARE_BUSY, in_threads, thread_count

T = TypeVar("T")
R = TypeVar("R")
PR_SET_PDEATHSIG = 1


def in_forks(work: Callable[[T], R], tasks: Iterable[T], expected: int | None) -> Iterator[R]:
    """Results in the tasks' order, from threads where a fork would not be safe.

    Each process goes through `tasks` by itself, and works on its share. So they must be cheap to
    make, and not yet begun. What `work` changes is lost. About `expected` tasks come, if known.
    """
    count = thread_count() if expected is None else min(thread_count(), expected)
    if count <= 1:
        yield from map(work, tasks)
    elif not _can_fork():
        yield from in_threads(work, tasks)
    else:
        yield from _in_turns(work, tasks, count)


def _can_fork() -> bool:
    """A fork has no other thread to free a lock, and no use of a GPU."""
    is_alone = threading.active_count() == 1 and ranks.world() == 1
    return sys.platform == "linux" and is_alone and not torch.cuda.is_available()


def _in_turns(work: Callable[[T], R], tasks: Iterable[T], count: int) -> Iterator[R]:
    # OpenMP's threads do not survive a fork, and PyTorch would wait for them.
    with CORES_ARE_BUSY, one_thread(), ExitStack() as stack:
        pipes = []
        for turn in range(1, count):
            receiving, sending = Pipe(duplex=False)
            with warnings.catch_warnings():
                # It is about Arrow's and BLAS's idle threads, which those libraries start anew.
                warnings.simplefilter("ignore", DeprecationWarning)
                process = os.fork()
            if process == 0:
                _work_in_fork(work, islice(tasks, turn, None, count), sending)
            sending.close()
            stack.callback(_stop, process)
            pipes.append(stack.enter_context(receiving))
        for index, task in enumerate(tasks):
            turn = index % count
            yield _receive(pipes[turn - 1]) if turn else work(task)


def _work_in_fork(work: Callable[[T], Any], tasks: Iterable[T], pipe: Connection) -> NoReturn:
    try:
        # Or it would hold the job's lock after the job was killed.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        with warnings.catch_warnings(record=True) as caught:
            try:
                for task in tasks:
                    # The first process has the warnings of making the tasks.
                    caught.clear()
                    result = work(task)
                    messages = [warning.message for warning in caught]
                    pipe.send_bytes(pickle.dumps((result, None, messages), pickle.HIGHEST_PROTOCOL))
            except Exception as error:
                pipe.send_bytes(pickle.dumps((None, error, [])))
    finally:
        os._exit(0)


def _receive(pipe: Connection) -> Any:
    try:
        result, error, messages = pickle.loads(pipe.recv_bytes())
    except EOFError:
        raise ChildProcessError(
            "A helper process died. If memory ran out, set OMP_NUM_THREADS=1 to do without it"
        ) from None
    for message in messages:
        warnings.warn(message, stacklevel=1)
    if error:
        raise error
    return result


def _stop(process: int) -> None:
    os.kill(process, signal.SIGKILL)
    os.waitpid(process, 0)
