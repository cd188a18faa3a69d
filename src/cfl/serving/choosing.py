"""Choosing what to show for a batch of requests, with the true chance of showing it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from torch import Generator, Tensor

from cfl.features.space import Features
from cfl.policies.decoder import lists_key
from cfl.policies.drawing import Exploration
from cfl.policies.gibbs import GibbsRanker, choose_alpha
from cfl.policies.policy import Policy
from cfl.policies.variants import with_ranker
from cfl.records import Input, Output
from cfl.texts import canonical


@dataclass(frozen=True)
class Shown:
    request: Input
    """With the list that the output was chosen from."""
    output: Output
    chances: Sequence[float] | None
    """Of each entry of that list."""
    version: str
    asked: Input
    """The request as it came."""

    def chance_of(self, text: str) -> float:
        is_same = (canonical(c.text) == canonical(text) for c in self.request.candidates)
        return sum(compress(self.chances or (), is_same))


class PerListAlpha(GibbsRanker):
    """For a policy without an α. Each list gets its own, so that no request depends on another."""

    def logits(self, lists: Features) -> Tensor:
        alphas = np.array([choose_alpha([item]) for item in lists.inputs])
        return super().logits(lists) * torch.tensor(alphas[lists.row], device=self.device)


class Model:
    """A policy as a server runs it: it draws from lists, and explores at the server's rate."""

    def __init__(self, policy: Policy, version: str, explore: float, alpha: float | None) -> None:
        self.policy, self.version = policy, version
        self.lists_key = lists_key(policy.describe()) or version
        if policy.scorer is None and alpha is None:
            self._chain = replace(policy, ranker=PerListAlpha(device=policy.device))
        else:
            self._chain, _ = with_ranker(policy, (), alpha)
        self._chain.draw = Exploration(explore)

    def choose(
        self, asked: Sequence[Input], listed: Sequence[Input], generator: Generator
    ) -> list[Shown]:
        """Draw an output for each request, which comes both as it was asked and with its list."""
        decisions = self._chain.draw_from(listed, generator)
        rows = zip(listed, decisions.outputs, decisions.chances or (), asked, strict=True)
        return [Shown(item, y, chances, self.version, bare) for item, y, chances, bare in rows]


def choose(models: Sequence[Model], inputs: Sequence[Input], generator: Generator) -> list[Shown]:
    """Each request goes to one of the models at random. Its propensity is over all of them."""
    policies = {model.lists_key: model.policy for model in models}
    lists = {key: policy.with_candidates(inputs) for key, policy in policies.items()}
    offers = [model.choose(inputs, lists[model.lists_key], generator) for model in models]
    if len(models) == 1:
        return offers[0]
    arms = torch.randint(len(models), [len(inputs)], generator=generator, device=generator.device)
    by_request = zip(arms.tolist(), zip(*offers, strict=True), strict=True)
    return [_in_mixture(own[arm], own) for arm, own in by_request]


def _in_mixture(shown: Shown, offers: Sequence[Shown]) -> Shown:
    chance = sum(offer.chance_of(shown.output.text) for offer in offers) / len(offers)
    chances = None
    if all(offer.request is shown.request for offer in offers):
        entries = zip(*(offer.chances or () for offer in offers), strict=True)
        chances = [sum(entry) / len(offers) for entry in entries]
    output = replace(shown.output, log_prob=min(math.log(chance), 0.0))
    return replace(shown, output=output, chances=chances)
