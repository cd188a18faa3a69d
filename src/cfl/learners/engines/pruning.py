"""Leaving out the engines that add next to nothing to a choice among them."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import torch

from cfl.features.engines import writers
from cfl.features.space import Features
from cfl.policies.gibbs import GibbsRanker
from cfl.ridge import Vector

# What each engine that is left out may be worth, in deviations of a rating.
NEGLIGIBLE_GAIN = 0.002


@torch.no_grad()
def leave_out_idle_engines(
    ranker: GibbsRanker, lists: Features, expected: Vector, gone: Sequence[str], in_use: str | None
) -> None:
    """Make the ranker pass over the engines that are `gone`, and those that add next to nothing.

    `expected` [N] has the rating that each candidate of the `lists` would get, in deviations.
    An engine that is never chosen may still settle which others agree, so each smaller set of
    engines makes its choices anew. If the one engine `in_use` today will do, it stays.
    """

    def value_without(left_out: Sequence[str]) -> float:
        ranker.leave_out([*gone, *left_out])
        return float(expected[lists.best_entries(ranker.logits(lists).cpu().numpy())].mean())

    full_value = value_without([])
    order = _least_useful_first(lists, ranker.engines, ranker.logits(lists).cpu().numpy(), expected)

    def are_missed(left_out: Sequence[str]) -> bool:
        return full_value - value_without(left_out) > NEGLIGIBLE_GAIN * len(left_out)

    others = [name for name in order if name != in_use]
    if in_use in order and not are_missed(others):
        ranker.leave_out([*gone, *others])
        return
    idle = bisect_left(range(1, len(order)), True, key=lambda count: are_missed(order[:count]))
    ranker.leave_out([*gone, *order[:idle]])


def _least_useful_first(
    lists: Features, engines: Sequence[str], scores: Vector, expected: Vector
) -> list[str]:
    """Order the engines by what losing each in turn would cost, were the others' scores to stay."""
    writer = writers(lists, engines)
    scores = np.where(writer >= 0, scores, -np.inf)
    remaining, order = list(range(len(engines))), []
    while remaining:
        best = lists.best_entries(scores)
        second = lists.best_entries(np.where(writer != writer[best][lists.row], scores, -np.inf))
        losses = expected[best] - expected[second]
        costs = np.bincount(writer[best] + 1, losses, len(engines) + 1)[1:]
        cheapest = min(remaining, key=costs.__getitem__)
        remaining.remove(cheapest)
        order.append(engines[cheapest])
        scores[writer == cheapest] = -np.inf
    return order
