"""A server's two background threads: the timed flush, and keeping up with other writers."""

import threading
import weakref
from collections.abc import Callable

from cfl.errors import first_line, warn
from cfl.logging.forgotten import clear_caches
from cfl.logging.store import Log
from cfl.serving.live_log import CANNOT_FLUSH, LiveLog

FLUSH_SECONDS, WATCH_SECONDS, RETRY_SECONDS = 60.0, 0.5, 5.0


def start_background_threads(
    log: LiveLog,
    on_change: weakref.WeakMethod[Callable[[Log], None]],
    after_flush: weakref.WeakMethod[Callable[[], None]],
) -> None:
    """Flush the log and watch it, until it closes.

    The callbacks are weak, so that a server that is dropped still closes its log.
    """
    seen: Log | None = None

    def watch() -> None:
        nonlocal seen
        stored = log.watch()
        if stored is not seen:
            if callback := on_change():
                callback(stored)
            clear_caches(stored)
            seen = stored

    def flush() -> None:
        log.flush_when_due()
        if callback := after_flush():
            callback()

    flushing = [log, flush, FLUSH_SECONDS, CANNOT_FLUSH]
    watching = [log, watch, WATCH_SECONDS, "The server cannot keep up with its log"]
    for arguments in (flushing, watching):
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
