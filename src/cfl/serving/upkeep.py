"""What a server does for its log unasked: the timed flush, and keeping up with other writers."""

import threading
import weakref
from collections.abc import Callable

from cfl.errors import first_line, warn
from cfl.logging.forgotten import clear_caches
from cfl.logging.store import Log
from cfl.serving.live_log import CANNOT_FLUSH, LiveLog

FLUSH_SECONDS, WATCH_SECONDS, RETRY_SECONDS = 60.0, 0.5, 5.0


def start_upkeep(log: LiveLog, follow: weakref.WeakMethod[Callable[[Log], None]]) -> None:
    """`follow` is weak, so that a server that is dropped still closes its log."""
    seen: Log | None = None

    def watch() -> None:
        nonlocal seen
        if (stored := log.watch()) is not seen:
            if method := follow():
                method(stored)
            clear_caches(stored)
            seen = stored

    for job, seconds, trouble in [
        (log.flush_when_due, FLUSH_SECONDS, CANNOT_FLUSH),
        (watch, WATCH_SECONDS, "The server cannot keep up with its log"),
    ]:
        threading.Thread(target=_repeat, args=[log, job, seconds, trouble], daemon=True).start()


def _repeat(log: LiveLog, job: Callable[[], None], seconds: float, trouble: str) -> None:
    pause, is_reported = seconds, False
    while not log.closing.wait(pause):
        try:
            job()
        except Exception as error:
            if not (is_reported or log.closing.is_set()):
                warn(f"{trouble}: {first_line(error)}")
            log.problems.add(trouble)
            pause, is_reported = min(RETRY_SECONDS, 2 * seconds), True
        else:
            log.problems.discard(trouble)
            pause, is_reported = seconds, False
