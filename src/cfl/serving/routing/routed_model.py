"""A served policy that calls one engine for each request, and another if that fails."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Generator

from cfl.errors import CflError, Outage
from cfl.policies.policy import as_output
from cfl.policies.routed.engines import tokens_of
from cfl.policies.routed.policy import RoutedPolicy
from cfl.records import BY_ENGINE, Call, Input, Output
from cfl.serving.batching import Batcher, request_size
from cfl.serving.choosing import ServedModel, Shown, with_one_answer
from cfl.serving.live_memory import LiveMemory
from cfl.serving.routing.traffic import Traffic

# The engines that one request may wait for in turn.
MAX_TRIED = 3
Written = tuple[Input, Output]


class RoutedModel(ServedModel):
    chain: RoutedPolicy

    def __init__(
        self,
        policy: RoutedPolicy,
        version: str,
        explore: float,
        memory: LiveMemory | None,
        salt: str,
    ) -> None:
        super().__init__(policy, version, explore, None, memory)
        self.traffic = Traffic(policy, explore, salt)
        # A model in this process works for all its callers at once, and in one thread at a time.
        self._batchers = {
            name: Batcher[Input, Written, Written](partial(self._write, name), list)
            for name, engine in policy.decoder.by_name.items()
            if engine.server is None
        }

    @property
    def engines(self) -> Sequence[str]:
        return self.traffic.names

    def answer(self, requests: Sequence[Input], generator: Generator) -> list[Shown]:
        return [self._answer(request, generator) for request in requests]

    def _answer(self, request: Input, generator: Generator) -> Shown:
        if request.candidates:
            raise CflError("These engines write their own outputs. Leave out the candidates.")
        luck = torch.rand((), generator=generator, device=generator.device).item()
        order, chances = self.traffic.draw(request, luck)
        errors: dict[str, CflError] = {}
        for name in order[:MAX_TRIED]:
            try:
                item, output = self._call(name, request)
                break
            except CflError as error:
                errors[name] = error
        else:
            self._note_failures(errors)
            raise _one_error(errors)
        self._note_failures(errors)
        call = replace(output.call or Call(), failed=next(iter(errors), None), chances=chances)
        if call.broken_off == BY_ENGINE:
            self.traffic.note_failure(name, "Its answer broke off.")
        else:
            self.traffic.note_answer(name, tokens_of(item, output.text, call))
        output = replace(output, log_prob=math.log(chances[order[0]]), call=call)
        return Shown(item, output, None, self.version, request, self.engines)

    def _note_failures(self, errors: dict[str, CflError]) -> None:
        """An engine that refuses one request is not down."""
        for name, error in errors.items():
            if isinstance(error, Outage):
                self.traffic.note_failure(name, str(error))

    def _call(self, name: str, request: Input) -> Written:
        if name in self._batchers:
            return self._batchers[name].ask(request, request_size(request))
        return self._write(name, [request])[0]

    def _write(self, name: str, requests: Sequence[Input]) -> list[Written]:
        chain = self.chain.chain_of(name)
        if chain.decoder.gives_one_answer:
            requests = [with_one_answer(chain, request) for request in requests]
        if chain.decoder.gives_one_answer and not chain.edits_outputs:
            outputs = [as_output(request.candidates[0], 0.0) for request in requests]
        else:
            decisions = chain.decide(requests)
            requests, outputs = decisions.inputs, decisions.outputs
        return list(map(partial(self.chain.as_logged, name), requests, outputs))


def _one_error(errors: dict[str, CflError]) -> CflError:
    """The request is to blame only if no engine had an outage."""
    kind = Outage if any(isinstance(error, Outage) for error in errors.values()) else CflError
    return kind(" ".join(f"{name}: {error}" for name, error in errors.items()))
