"""Choosing what to show for a batch of requests, with the true chance of showing it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from torch import Generator, Tensor

from cfl.features.space import Features
from cfl.features.tokens import Hashes
from cfl.policies.decoder import lists_key
from cfl.policies.drawing import Exploration
from cfl.policies.gibbs import GibbsRanker, choose_alpha
from cfl.policies.policy import Policy
from cfl.policies.remembering import MemoryStage, memory_of
from cfl.policies.variants import with_ranker
from cfl.records import Input, Output
from cfl.serving.live_memory import LiveMemory
from cfl.texts import canonical


@dataclass(frozen=True)
class Shown:
    """The output that one version of the model drew for a request."""

    request: Input
    """With the list that the output was chosen from."""
    output: Output
    chances: Sequence[float] | None
    """Of each entry of that list."""
    version: str
    original_request: Input
    """Before any list was decoded for it."""
    engines: Sequence[str] = ()
    """Those among which its one engine was drawn."""

    def chance_of(self, text: str) -> float:
        is_same = [canonical(entry.text) == canonical(text) for entry in self.request.candidates]
        return sum(compress(self.chances or (), is_same))


class PerListAlpha(GibbsRanker):
    """For a policy without an α. Each list gets its own, so that no request depends on another."""

    def logits(self, lists: Features) -> Tensor:
        alphas = np.array([choose_alpha([item]) for item in lists.inputs])
        return super().logits(lists) * torch.tensor(alphas[lists.row], device=self.device)


class ServedModel:
    """A policy as a server runs it: it draws from lists, and explores at the server's rate."""

    def __init__(
        self,
        policy: Policy,
        version: str,
        explore: float,
        alpha: float | None,
        memory: LiveMemory | None = None,
    ) -> None:
        self.policy, self.version, self.memory = policy, version, memory
        self.lists_key = lists_key(policy.describe()) or version
        if policy.scorer is None and alpha is None:
            self.chain = replace(policy, ranker=PerListAlpha(device=policy.device))
        else:
            self.chain, _ = with_ranker(policy, (), alpha)
        self.chain.draw = Exploration(explore)
        if memory:
            # The policy itself is what the log stores, so it stays without.
            others = [stage for stage in policy.stages if not isinstance(stage, MemoryStage)]
            self.chain = replace(self.chain, only_prompts=False)
            self.chain.set_stages([memory.stage, *others])

    def forget(self, rows: Hashes) -> None:
        """Take these rows out of a memory that was saved with the policy."""
        saved = memory_of(self.policy.stages)
        if saved and (fewer := saved.without(rows)) is not saved:
            if self.memory is None:
                fewer.build_index()
                self.chain.put_stage(fewer)
            self.policy.stages = [fewer if s is saved else s for s in self.policy.stages]

    @property
    def engines(self) -> Sequence[str]:
        """Those of which it calls one for each request."""
        return ()

    def answer(self, requests: Sequence[Input], generator: Generator) -> list[Shown]:
        """Decode the lists that the requests lack, and draw an output for each."""
        asked = requests
        if self.chain.decoder.gives_one_answer:
            asked = [with_one_answer(self.chain, r) if r.caller else r for r in requests]
        return self.choose(requests, self.policy.with_lists(asked), generator)

    def choose(
        self, requests: Sequence[Input], with_lists: Sequence[Input], generator: Generator
    ) -> list[Shown]:
        """Draw an output for each request, given both as it came and with its list."""
        decisions = self.chain.draw_from(self.chain.with_proposals(with_lists), generator)
        rows = zip(
            decisions.inputs, decisions.outputs, decisions.chances or (), requests, strict=True
        )
        return [Shown(x, y, chances, self.version, request) for x, y, chances, request in rows]


def with_one_answer(chain: Policy, request: Input) -> Input:
    """Ask a decoder that gives one answer. That is streamed unless a later stage may change it."""
    asked = request
    if request.caller and chain.edits_outputs:
        asked = replace(request, caller=replace(request.caller, show=None))
    return replace(request, candidates=[chain.decoder.answer(asked)])


def calls_one_arm(models: Sequence[ServedModel]) -> bool:
    """Say whether these are the arms of an A/B test that have no decoder in common."""
    return len({model.lists_key for model in models}) > 1 and not any(
        model.policy.needs_lists or model.policy.router for model in models
    )


def choose(
    models: Sequence[ServedModel], inputs: Sequence[Input], generator: Generator
) -> list[Shown]:
    """Give each input to one of the models at random, and draw its output from that model.

    Where both have the same list, the propensity is the chance that either would have shown that
    output. Otherwise only one decodes, and it is the chance of that model and its output.
    """
    if len(models) == 1:
        return models[0].answer(inputs, generator)
    if calls_one_arm(models):
        return _from_one_arm(models, inputs, generator)
    policies = {model.lists_key: model.policy for model in models}
    lists = {key: policy.with_lists(inputs) for key, policy in policies.items()}
    by_model = [model.choose(inputs, lists[model.lists_key], generator) for model in models]
    return [
        _with_mean_chances(by_model[arm][row], [draws[row] for draws in by_model])
        for row, arm in enumerate(_draw_arms(models, inputs, generator))
    ]


def _draw_arms(
    models: Sequence[ServedModel], inputs: Sequence[Input], generator: Generator
) -> list[int]:
    size, device = [len(inputs)], generator.device
    return torch.randint(len(models), size, generator=generator, device=device).tolist()


def _from_one_arm(
    models: Sequence[ServedModel], inputs: Sequence[Input], generator: Generator
) -> list[Shown]:
    arms, by_row = _draw_arms(models, inputs, generator), {}
    for arm in sorted(set(arms)):
        rows = [row for row, drawn in enumerate(arms) if drawn == arm]
        answers = models[arm].answer([inputs[row] for row in rows], generator)
        for row, shown in zip(rows, answers, strict=True):
            output = replace(shown.output, log_prob=shown.output.log_prob - math.log(len(models)))
            by_row[row] = replace(shown, output=output)
    return [by_row[row] for row in range(len(inputs))]


def _with_mean_chances(shown: Shown, draws: Sequence[Shown]) -> Shown:
    chance = sum(draw.chance_of(shown.output.text) for draw in draws) / len(draws)
    chances = None
    if all(draw.request is shown.request for draw in draws):
        entries = zip(*(draw.chances or () for draw in draws), strict=True)
        chances = [sum(entry) / len(draws) for entry in entries]
    output = replace(shown.output, log_prob=min(math.log(chance), 0.0))
    return replace(shown, output=output, chances=chances)
