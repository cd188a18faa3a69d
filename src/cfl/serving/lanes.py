"""The queues of one line-up. A request waits only for others that need what it needs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from torch import Generator

from cfl.records import Input
from cfl.serving.batching import MAX_BATCH_SIZE, Batcher
from cfl.serving.choosing import Shown, choose
from cfl.serving.served_models import ServedModels

LARGE = MAX_BATCH_SIZE // 4
# In characters: about what a candidate or a feature costs beside its text.
OVERHEAD = 20
# A source that a network decodes takes about as much memory as a list this many times as long.
DECODING_COST = 25


def size_of(request: Input) -> int:
    if not request.candidates:
        return DECODING_COST * len(request.text)
    listed = (len(one.text) + OVERHEAD * (1 + len(one.features)) for one in request.candidates)
    return len(request.text) + sum(listed)


class Lanes:
    def __init__(
        self,
        served: ServedModels,
        generator: Generator,
        commit: Callable[[Sequence[Shown]], Sequence[Any]],
    ) -> None:
        self.served = served
        choosing = partial(choose, served.models, generator=generator)
        calls = [model.policy.decoder.parallel_calls for model in served.models]
        # A network gains from batches. A server elsewhere does not, and one slow answer would
        # hold up its whole batch.
        threads = min(filter(None, calls)) if all(calls) else None
        self.waits_for_upstream = any(calls)
        self.decoding = Batcher(choosing, commit, threads)
        self._listed, self._large = Batcher(choosing, commit), Batcher(choosing, commit)

    def __iter__(self) -> Iterator[Batcher[Input, Shown, Any]]:
        return iter([self.decoding, self._listed, self._large])

    def lane_for(self, request: Input, size: int) -> Batcher[Input, Shown, Any]:
        if not request.candidates:
            return self.decoding
        return self._large if size > LARGE else self._listed

    @property
    def is_stalled(self) -> bool:
        limit = self.served.settings.timeout
        return any(lane.is_failing or lane.busy_seconds > limit for lane in self)
