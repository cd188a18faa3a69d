"""The queues of the served models. A request waits only for others that need what it needs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from torch import Generator

from cfl.records import Input
from cfl.serving.batching import MAX_BATCH_SIZE, Batcher
from cfl.serving.choosing import Shown, choose
from cfl.serving.served_models import ServedModels

LARGE_REQUEST = MAX_BATCH_SIZE // 4
# In characters: about what a candidate or a feature costs beside its text.
OVERHEAD = 20
# A source that a network decodes takes about as much memory as a list this many times as long.
DECODING_COST = 25


def request_size(request: Input) -> int:
    """Estimate the memory that a request takes in a batch, in characters."""
    if not request.candidates:
        return DECODING_COST * len(request.text)
    return len(request.text) + sum(
        len(entry.text) + OVERHEAD * (1 + len(entry.features)) for entry in request.candidates
    )


class RequestQueues:
    """One queue for requests to decode, and one each for those with small and large lists."""

    def __init__(
        self,
        served: ServedModels,
        generator: Generator,
        commit: Callable[[Sequence[Shown]], Sequence[Any]],
    ) -> None:
        self.served = served
        choosing = partial(choose, served.models, generator=generator)
        calls = [model.policy.decoder.parallel_calls for model in served.models]
        # A network gains from batches. A chat server does not, and one slow answer would delay its
        # whole batch.
        threads = min(filter(None, calls)) if all(calls) else None
        self.calls_chat_server = any(calls)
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
        return any(queue.is_failing or queue.busy_seconds > limit for queue in self)
