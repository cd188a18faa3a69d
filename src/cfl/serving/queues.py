"""The queues of the served models. A request waits only for others that need what it needs."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Generator

from cfl.records import Call, Input
from cfl.serving.batching import MAX_BATCH_SIZE, Batcher
from cfl.serving.choosing import ServedModel, Shown, choose
from cfl.serving.served_models import ServedModels

LARGE_REQUEST = MAX_BATCH_SIZE // 4
# So many requests may wait for their engines at once, each in a thread.
OPEN_CALLS = 1000


def _timed_choice(
    models: Sequence[ServedModel], generator: Generator, requests: Sequence[Input]
) -> list[Shown]:
    """Each request of a batch has waited for all of it."""
    start, chosen = time.perf_counter(), choose(models, requests, generator)
    seconds = time.perf_counter() - start
    calls = (replace(one.output.call or Call(), seconds=seconds) for one in chosen)
    return [replace(one, output=replace(one.output, call=next(calls))) for one in chosen]


class RequestQueues:
    """One queue for requests to decode, and one each for those with small and large lists."""

    def __init__(
        self,
        served: ServedModels,
        generator: Generator,
        commit: Callable[[Sequence[Shown]], Sequence[Any]],
    ) -> None:
        self.served = served
        choosing = partial(_timed_choice, served.models, generator)
        calls = [model.policy.decoder.parallel_calls for model in served.models]
        # A network gains from batches. A chat server does not, and one slow answer would delay its
        # whole batch.
        threads = min(filter(None, calls)) if all(calls) else None
        self.calls_chat_server = any(calls)
        if served.engines:
            threads = served.settings.concurrency or OPEN_CALLS
        self._decoding = Batcher(choosing, commit, threads)
        self._small, self._large = Batcher(choosing, commit), Batcher(choosing, commit)

    def __iter__(self) -> Iterator[Batcher[Input, Shown, Any]]:
        return iter([self._decoding, self._small, self._large])

    def queue_for(self, request: Input, size: int) -> Batcher[Input, Shown, Any]:
        if not request.candidates:
            return self._decoding
        return self._large if size > LARGE_REQUEST else self._small

    @property
    def is_stalled(self) -> bool:
        limit = self.served.settings.timeout
        # A stream may rightly take longer, and a chat server that stalls soon fails.
        is_local = not (self.calls_chat_server or self.served.engines)
        return any(q.is_failing or (is_local and q.busy_seconds > limit) for q in self)
