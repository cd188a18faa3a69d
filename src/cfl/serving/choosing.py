"""Choosing what to show for a batch of requests, with the true chance of showing it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice

import torch
from torch import Generator

from cfl.policies.base import Policy, add_candidates, lists_key
from cfl.policies.gibbs import choose_alpha, reranker_of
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


class Model:
    def __init__(self, policy: Policy, version: str, explore: float, alpha: float | None) -> None:
        self.policy, self.version = policy, version
        self.decoder_key = lists_key(policy.describe()) or version
        self._gibbs = reranker_of(policy, (), alpha)[0]
        self._gibbs.exploration = explore
        self._lacks_alpha = alpha is None and self._gibbs is not policy

    def choose(
        self, asked: Sequence[Input], listed: Sequence[Input], generator: Generator
    ) -> list[Shown]:
        ranked = list(map(_with_own_alpha, listed)) if self._lacks_alpha else listed
        outputs, log_probs = self._gibbs.choose(ranked, generator)
        chances = iter(log_probs.exp().tolist())
        return [
            Shown(item, output, list(islice(chances, len(item.candidates))), self.version, bare)
            for bare, item, output in zip(asked, listed, outputs, strict=True)
        ]


def choose(models: Sequence[Model], inputs: Sequence[Input], generator: Generator) -> list[Shown]:
    """Each request goes to one of the models at random. Its propensity is over all of them."""
    decoders = {model.decoder_key: model.policy.decoder for model in models}
    lists = {key: add_candidates(decoder, inputs) for key, decoder in decoders.items()}
    offers = [model.choose(inputs, lists[model.decoder_key], generator) for model in models]
    if len(models) == 1:
        return offers[0]
    arms = torch.randint(len(models), [len(inputs)], generator=generator, device=generator.device)
    by_request = zip(arms.tolist(), zip(*offers, strict=True), strict=True)
    return [_in_mixture(own[arm], own) for arm, own in by_request]


def _with_own_alpha(item: Input) -> Input:
    """A policy without an α gets one from each list, so that no request depends on another."""
    alpha = choose_alpha([item])
    return replace(item, candidates=[replace(c, score=alpha * c.score) for c in item.candidates])


def _in_mixture(shown: Shown, offers: Sequence[Shown]) -> Shown:
    chance = sum(offer.chance_of(shown.output.text) for offer in offers) / len(offers)
    chances = None
    if all(offer.request is shown.request for offer in offers):
        entries = zip(*(offer.chances or () for offer in offers), strict=True)
        chances = [sum(entry) / len(offers) for entry in entries]
    output = replace(shown.output, log_prob=min(math.log(chance), 0.0))
    return replace(shown, output=output, chances=chances)
