"""A server's background threads: the timed flush, and keeping up with its log and its ratings."""

import threading
import time
import weakref
from collections.abc import Callable

from cfl.errors import first_line, warn
from cfl.logging.forgotten import clear_caches
from cfl.logging.store import Log
from cfl.serving.live_log import CANNOT_FLUSH, LiveLog

FLUSH_SECONDS, WATCH_SECONDS, RETRY_SECONDS = 60.0, 0.5, 5.0
# The ratings are read again after this, and after so many times as long as reading them took.
RATINGS_SECONDS, REST = 0.25, 15


class Tasks:
    """A server's methods. They are held weakly, so that a dropped server still closes its log."""

    def __init__(
        self,
        on_change: Callable[[Log], None],
        after_flush: Callable[[], None],
        follow_file: Callable[[], None],
        follow_ratings: Callable[[], None],
    ) -> None:
        self.on_change, self.after_flush = _weakly(on_change), _weakly(after_flush)
        self.follow_file, self.follow_ratings = _weakly(follow_file), _weakly(follow_ratings)


def _weakly(method: Callable[..., None]) -> Callable[..., None]:
    reference = weakref.WeakMethod(method)

    def call(*arguments: object) -> None:
        if alive := reference():
            alive(*arguments)

    return call


def start_background_threads(log: LiveLog, tasks: Tasks) -> None:
    """Flush the log and watch it, until it closes."""
    seen: Log | None = None

    def watch() -> None:
        nonlocal seen
        tasks.follow_file()
        stored = log.watch()
        if stored is not seen:
            tasks.on_change(stored)
            clear_caches(stored)
            seen = stored

    def flush() -> None:
        log.flush_when_due()
        tasks.after_flush()

    def follow_ratings() -> None:
        start = time.thread_time()
        tasks.follow_ratings()
        log.closing.wait(REST * (time.thread_time() - start))

    for arguments in (
        [log, flush, FLUSH_SECONDS, CANNOT_FLUSH],
        [log, watch, WATCH_SECONDS, "The server cannot keep up with its log"],
        [log, follow_ratings, RATINGS_SECONDS, "The shares cannot follow the ratings"],
    ):
        threading.Thread(target=_repeat, args=arguments, daemon=True).start()


def _repeat(log: LiveLog, task: Callable[[], None], seconds: float, problem: str) -> None:
    pause, is_reported = seconds, False
    while not log.closing.wait(pause):
        try:
            task()
        except Exception as error:
            if not (is_reported or log.closing.is_set()):
                warn(f"{problem}: {first_line(error)}")
            log.problems.add(problem)
            pause, is_reported = min(RETRY_SECONDS, 2 * seconds), True
        else:
            log.problems.discard(problem)
            pause, is_reported = seconds, False
