"""One command's calls to chat servers: how many it will need, and how many it may make."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

from cfl.errors import CflError, warn
from cfl.texts import counted

Settings = TypeVar("Settings")
Returned = TypeVar("Returned")
MANY_SAMPLES = 100


class CallLedger:
    """All the policies of one command share it."""

    def __init__(self, max_calls: int | None) -> None:
        self.max_calls, self.calls = max_calls, 0
        self.announced: set[str] = set()
        """The keys of the prompts that the user has been told of."""
        self.failures: dict[str, Any] = {}
        """What is not worth caching, by its key, so that this command asks for it only once."""
        self._lock = threading.Lock()

    def announce(self, address: str, samples_by_key: dict[str, int]) -> None:
        """Tell the user of calls to come, if they are many. Each key is one prompt."""
        new = {key: count for key, count in samples_by_key.items() if key not in self.announced}
        samples = sum(new.values())
        if samples < MANY_SAMPLES:
            return
        self.announced.update(new)
        message = f"This needs {counted(len(new), 'call')} to {address}"
        if samples > len(new):
            message += f", or {samples:,} if it gives only one sample a call"
        if self.max_calls is None:
            warn(f"{message}. To stop sooner, and keep the answers, give --max-calls.")
        else:
            warn(f"{message}. It stops after {self.max_calls:,}.")

    def count_call(self) -> None:
        """Note a call that is about to be made, or raise if it is one too many."""
        with self._lock:
            if self.calls == self.max_calls:
                raise CflError(
                    f"Stopped at --max-calls {self.max_calls}. The answers so far are kept: run "
                    "the command again to go on."
                )
            self.calls += 1


CURRENT_LEDGER: ContextVar[CallLedger | None] = ContextVar("ledger", default=None)


def counts_calls(command: Callable[[Settings], Returned]) -> Callable[[Settings], Returned]:
    """Give each run of a command a ledger, with the limit in its settings' `max_calls`."""

    @wraps(command)
    def run(settings: Any) -> Returned:
        has_workers = getattr(settings, "workers", None) or getattr(settings, "scheduler", None)
        if settings.max_calls and has_workers:
            raise CflError("--max-calls cannot count the calls of workers. Use --concurrency.")
        token = CURRENT_LEDGER.set(CallLedger(settings.max_calls))
        try:
            return command(settings)
        finally:
            CURRENT_LEDGER.reset(token)

    return run
