"""A queue of requests that are answered together, and that delays no other queue."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cfl.errors import Outage
from cfl.records import Input

Request = TypeVar("Request")
Choice = TypeVar("Choice")
Answer = TypeVar("Answer")
MAX_BATCH, MAX_WAITING = 32, 256
# In characters. A model's memory grows with the size of its batch.
MAX_BATCH_SIZE = 200_000
# In characters: about what a candidate or a feature costs beside its text.
OVERHEAD = 20
# A source that a network decodes takes about as much memory as a list this many times as long.
DECODING_COST = 25
MAX_PAUSE_SECONDS, IDLE_SECONDS = 0.02, 10.0


def request_size(request: Input) -> int:
    """Estimate the memory that a request takes in a batch, in characters."""
    if not request.candidates:
        return DECODING_COST * len(request.text)
    return len(request.text) + sum(
        len(entry.text) + OVERHEAD * (1 + len(entry.features)) for entry in request.candidates
    )


@dataclass
class _Waiting:
    request: Any
    size: int
    future: Future[Any] = field(default_factory=Future)
    choice: Any = None


class Batcher(Generic[Request, Choice, Answer]):
    """Answers requests in batches: `choose` picks their outputs, and `commit` logs them.

    `choose` may be slow, so `commit` gets only the choices whose callers still wait. With a number
    of `threads`, each request is a batch of its own.
    """

    def __init__(
        self,
        choose: Callable[[Sequence[Request]], Sequence[Choice]],
        commit: Callable[[Sequence[Choice]], Sequence[Answer]],
        threads: int | None = None,
    ) -> None:
        self._choose, self._commit = choose, commit
        self._max_threads = threads or 1
        self._max_batch = 1 if threads else MAX_BATCH
        self._worker_slots = threading.Semaphore(self._max_threads)
        self._waiting, self._arrival = deque[_Waiting](), threading.Condition()
        self._threads = self._idle_threads = self._expected_callers = 0
        self._pause_ends = 0.0
        self._start_by_thread: dict[int, float] = {}
        self.is_failing = False
        """Whether the latest call of `choose` met an outage."""

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def busy_seconds(self) -> float:
        """How long the oldest unfinished batch has taken so far."""
        now = time.monotonic()
        return now - min(list(self._start_by_thread.values()), default=now)

    def ask(self, request: Request, size: int) -> Answer:
        """Answer in the callers' own threads. Whichever gets a slot works for the others too."""
        entry = _Waiting(request, size)
        self._waiting.append(entry)
        while not entry.future.done():
            with self._worker_slots:
                if not entry.future.done():
                    self._answer_next_batch()
        return entry.future.result()

    def submit(self, request: Request, size: int) -> Future[Answer]:
        """Answer in the queue's own threads. A caller that gives up cancels the future."""
        entry = _Waiting(request, size)
        with self._arrival:
            # A burst may come faster than its threads start.
            if len(self._waiting) >= max(MAX_WAITING, self._max_threads):
                raise Outage(f"{len(self)} requests are waiting already. Try again shortly.")
            self._waiting.append(entry)
            self._arrival.notify()
            if len(self._waiting) > self._idle_threads and self._threads < self._max_threads:
                self._threads += 1
                # A model that hangs must not keep the process alive.
                threading.Thread(target=self._run_thread, daemon=True).start()
        return entry.future

    def _run_thread(self) -> None:
        while self._wait_for_work():
            with self._worker_slots:
                self._answer_next_batch()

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
            self._arrival.wait_for(lambda: len(self) >= self._expected_callers, pause)
            return True

    def _answer_next_batch(self) -> None:
        batch = self._next_batch()
        if not batch:
            return
        start = self._start_by_thread[threading.get_ident()] = time.monotonic()
        try:
            _together_or_alone(self._choose_for, batch)
            _together_or_alone(self._commit_for, list(filter(_start_answering, batch)))
        finally:
            del self._start_by_thread[threading.get_ident()]
        end = time.monotonic()
        if self._max_batch > 1:
            self._expected_callers = min(len(batch) + len(self), self._max_batch)
            self._pause_ends = end + min(end - start, MAX_PAUSE_SECONDS)

    def _next_batch(self) -> list[_Waiting]:
        batch, size = list[_Waiting](), 0
        with self._arrival:
            while self._waiting and len(batch) < self._max_batch:
                if batch and size + self._waiting[0].size > MAX_BATCH_SIZE:
                    break
                entry = self._waiting.popleft()
                if not entry.future.cancelled():
                    batch.append(entry)
                    size += entry.size
        return batch

    def _choose_for(self, batch: Sequence[_Waiting]) -> None:
        try:
            choices = self._choose([entry.request for entry in batch])
        except Outage:
            self.is_failing = True
            raise
        self.is_failing = False
        for entry, choice in zip(batch, choices, strict=True):
            entry.choice = choice

    def _commit_for(self, batch: Sequence[_Waiting]) -> None:
        answers = self._commit([entry.choice for entry in batch])
        for entry, answer in zip(batch, answers, strict=True):
            entry.future.set_result(answer)


def _start_answering(entry: _Waiting) -> bool:
    """Say whether the caller still waits. If so, it can no longer give up."""
    return not entry.future.done() and (
        entry.future.running() or entry.future.set_running_or_notify_cancel()
    )


def _together_or_alone(
    process: Callable[[Sequence[_Waiting]], None], batch: Sequence[_Waiting]
) -> None:
    """If the batch fails, try each request alone: one bad request must not fail the others."""
    if not batch:
        return
    try:
        process(batch)
    except BaseException as error:
        if len(batch) > 1 and isinstance(error, Exception) and not isinstance(error, Outage):
            for entry in batch:
                _together_or_alone(process, [entry])
        else:
            for entry in filter(_start_answering, batch):
                entry.future.set_exception(error)
