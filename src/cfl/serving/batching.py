"""Answering together the requests that wait together. It starts no thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from cfl.errors import Outage

Request = TypeVar("Request")
Answer = TypeVar("Answer")
MAX_BATCH, MAX_WAITING = 32, 256
MAX_PAUSE_SECONDS, LOOK_SECONDS = 0.02, 0.001


class Batcher(Generic[Request, Answer]):
    def __init__(self, answer: Callable[[Sequence[Request]], Sequence[Answer]]) -> None:
        self._answer, self._waiting = answer, deque[tuple[Request, Future[Answer]]]()
        self.turn = threading.Lock()
        """Held while a batch is answered."""
        self._callers, self._pause_ends = 0, 0.0

    def __len__(self) -> int:
        return len(self._waiting)

    def ask(self, request: Request) -> Answer:
        """Whichever waiting thread has the turn works for the others too."""
        self._waiting.append((request, future := Future[Answer]()))
        while not future.done():
            self.work()
        return future.result()

    def submit(self, request: Request) -> Future[Answer]:
        """For a caller that cannot wait. It must see that `gather_and_work` is called."""
        if len(self._waiting) >= MAX_WAITING:
            raise Outage(f"{MAX_WAITING} requests are waiting already. Try again shortly.")
        self._waiting.append((request, future := Future[Answer]()))
        return future

    def gather_and_work(self) -> None:
        """Those just answered often ask again at once, and one batch costs less than two."""
        while 0 < len(self) < self._callers and time.monotonic() < self._pause_ends:
            time.sleep(LOOK_SECONDS)
        self.work()

    def work(self) -> None:
        with self.turn:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), MAX_BATCH))]
            if batch := [pair for pair in taken if pair[1].set_running_or_notify_cancel()]:
                start = time.monotonic()
                self._settle(batch)
                end, self._callers = time.monotonic(), min(len(batch) + len(self), MAX_BATCH)
                self._pause_ends = end + min(end - start, MAX_PAUSE_SECONDS)

    def _settle(self, batch: Sequence[tuple[Request, Future[Answer]]]) -> None:
        try:
            answers = self._answer([request for request, _ in batch])
        except BaseException as error:
            if len(batch) > 1 and isinstance(error, Exception) and type(error) is not Outage:
                # One bad request must not fail the others.
                for pair in batch:
                    self._settle([pair])
            else:
                for _, future in batch:
                    future.set_exception(error)
        else:
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)
