"""A queue of requests that are answered together, and that holds up no other queue."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cfl.errors import Outage

Request = TypeVar("Request")
Choice = TypeVar("Choice")
Answer = TypeVar("Answer")
MAX_BATCH, MAX_WAITING = 32, 256
# In characters. A model's memory grows with the size of its batch.
MAX_BATCH_SIZE = 200_000
MAX_PAUSE_SECONDS, IDLE_SECONDS = 0.02, 10.0


@dataclass
class Job:
    request: Any
    size: int
    future: Future[Any] = field(default_factory=Future)
    choice: Any = None


class Batcher(Generic[Request, Choice, Answer]):
    """`choose` may be slow. `commit` is then given only the choices that are still waited for.

    With several `threads`, each request is a batch of its own.
    """

    def __init__(
        self,
        choose: Callable[[Sequence[Request]], Sequence[Choice]],
        commit: Callable[[Sequence[Choice]], Sequence[Answer]],
        threads: int | None = None,
    ) -> None:
        self._choose, self._commit = choose, commit
        self._max_threads, self._max_batch = (threads, 1) if threads else (1, MAX_BATCH)
        self._turn = threading.Semaphore(self._max_threads)
        self._waiting, self._arrival = deque[Job](), threading.Condition()
        self._threads = self._idle_threads = self._callers = 0
        self._pause_ends = 0.0
        self._started: dict[int, float] = {}
        self.is_failing = False
        """Whether the latest call of `choose` met an outage."""

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def busy_seconds(self) -> float:
        """How long the oldest batch that is in hand has taken so far."""
        now = time.monotonic()
        return now - min(list(self._started.values()), default=now)

    def ask(self, request: Request, size: int) -> Answer:
        """Whichever waiting thread has the turn works for the others too."""
        self._waiting.append(job := Job(request, size))
        while not job.future.done():
            with self._turn:
                if not job.future.done():
                    self._work()
        return job.future.result()

    def submit(self, request: Request, size: int) -> Future[Answer]:
        """For a caller that cannot wait, or that may give up: it then cancels the future."""
        with self._arrival:
            if len(self._waiting) >= MAX_WAITING:
                raise Outage(f"{MAX_WAITING} requests are waiting already. Try again shortly.")
            self._waiting.append(job := Job(request, size))
            self._arrival.notify()
            if len(self._waiting) > self._idle_threads and self._threads < self._max_threads:
                self._threads += 1
                # A model that hangs must not keep the process alive.
                threading.Thread(target=self._serve, daemon=True).start()
        return job.future

    def _serve(self) -> None:
        while self._wait_for_work():
            with self._turn:
                self._work()

    def _wait_for_work(self) -> bool:
        with self._arrival:
            self._idle_threads += 1
            has_work = bool(self._arrival.wait_for(self.__len__, IDLE_SECONDS))
            self._idle_threads -= 1
            if not has_work:
                self._threads -= 1
                return False
            # Those just answered often ask again at once, and one batch costs less than two.
            pause = max(self._pause_ends - time.monotonic(), 0.0)
            self._arrival.wait_for(lambda: len(self) >= self._callers, pause)
            return True

    def _work(self) -> None:
        if not (batch := self._next_batch()):
            return
        start = self._started[threading.get_ident()] = time.monotonic()
        try:
            _together_or_alone(self._choose_for, batch)
            _together_or_alone(self._commit_for, list(filter(_claim, batch)))
        finally:
            del self._started[threading.get_ident()]
        end = time.monotonic()
        if self._max_batch > 1:
            self._callers = min(len(batch) + len(self), self._max_batch)
            self._pause_ends = end + min(end - start, MAX_PAUSE_SECONDS)

    def _next_batch(self) -> list[Job]:
        batch, size = list[Job](), 0
        with self._arrival:
            while self._waiting and len(batch) < self._max_batch:
                if batch and size + self._waiting[0].size > MAX_BATCH_SIZE:
                    break
                if not (job := self._waiting.popleft()).future.cancelled():
                    batch.append(job)
                    size += job.size
        return batch

    def _choose_for(self, batch: Sequence[Job]) -> None:
        try:
            choices = self._choose([job.request for job in batch])
        except Outage:
            self.is_failing = True
            raise
        self.is_failing = False
        for job, choice in zip(batch, choices, strict=True):
            job.choice = choice

    def _commit_for(self, batch: Sequence[Job]) -> None:
        for job, answer in zip(batch, self._commit([job.choice for job in batch]), strict=True):
            job.future.set_result(answer)


def _claim(job: Job) -> bool:
    """Whether its caller still waits, and from now on cannot give up."""
    return not job.future.done() and (
        job.future.running() or job.future.set_running_or_notify_cancel()
    )


def _together_or_alone(step: Callable[[Sequence[Job]], None], batch: Sequence[Job]) -> None:
    """One bad request must not fail the others."""
    if not batch:
        return
    try:
        step(batch)
    except BaseException as error:
        if len(batch) > 1 and isinstance(error, Exception) and not isinstance(error, Outage):
            for job in batch:
                _together_or_alone(step, [job])
        else:
            for job in filter(_claim, batch):
                job.future.set_exception(error)
