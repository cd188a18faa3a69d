"""Leaving out the engines that add next to nothing to a choice among them."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from cfl.features.engines import engine_shares
from cfl.features.space import Features
from cfl.policies.gibbs import GibbsRanker

Values = NDArray[np.float64]
# What each engine that is left out may be worth, in deviations of a rating.
NEXT_TO_NOTHING = 0.002


@torch.no_grad()
def leave_out_idle_engines(
    ranker: GibbsRanker, lists: Features, expected: Values, gone: Sequence[str], in_use: str | None
) -> None:
    """`expected` [N] has each entry's rating, in deviations. The `gone` cannot be called at all.

    An engine that is never chosen may still settle which others agree, so each smaller set of
    engines makes its choices anew. If the one engine `in_use` today will do, it stays.
    """

    def value_without(left_out: Sequence[str]) -> float:
        ranker.leave_out([*gone, *left_out])
        return float(expected[lists.best_entries(ranker.logits(lists).cpu().numpy())].mean())

    whole = value_without([])
    order = _least_useful_first(lists, ranker.engines, ranker.logits(lists).cpu().numpy(), expected)

    def are_missed(left_out: Sequence[str]) -> bool:
        return whole - value_without(left_out) > NEXT_TO_NOTHING * len(left_out)

    others = [name for name in order if name != in_use]
    if in_use in order and not are_missed(others):
        ranker.leave_out([*gone, *others])
        return
    idle = bisect_left(range(1, len(order)), True, key=lambda count: are_missed(order[:count]))
    ranker.leave_out([*gone, *order[:idle]])


def _least_useful_first(
    lists: Features, engines: Sequence[str], scores: Values, expected: Values
) -> list[str]:
    """Each in turn is the one whose loss costs least, were the others' scores to stay."""
    wrote, remaining, order = engine_shares(lists, engines), list(range(len(engines))), []
    usual = wrote.T @ (expected - lists.list_mean(expected)) / np.maximum(wrote.sum(0), 1)
    scores = np.where(wrote.any(1), scores, -np.inf)
    while remaining:
        best = lists.best_entries(scores)
        is_rival = (wrote[best][lists.row] * wrote).sum(1) == 0
        second = lists.best_entries(np.where(is_rival, scores, -np.inf))
        costs = np.round(wrote[best].T @ (expected[best] - expected[second]), 9)
        cheapest = min(remaining, key=lambda engine: (costs[engine], usual[engine]))
        remaining.remove(cheapest)
        order.append(engines[cheapest])
        scores = np.where(wrote[:, cheapest] > 0, -np.inf, scores)
    return order
