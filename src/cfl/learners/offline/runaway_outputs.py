"""Whether a network has lost the power to end its outputs. Scores on lists cannot show that."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from cfl.policies.policy import Policy
from cfl.records import Input
from cfl.rewards.base import RewardModel

SOURCES = 64
# Of those, this share more than before must run to the length limit.
MORE_CUT = 0.25


def watch_for_running_on(
    policy: Policy, inputs: Sequence[Input], model: RewardModel
) -> Callable[[], bool]:
    """Call it while the policy still has its starting parameters."""
    if policy.chooses_from_lists or (limit := policy.decoder.length_limit) is None:
        return lambda: False
    sources = [replace(item, candidates=()) for item in inputs[:SOURCES]]

    @torch.no_grad()
    def measured() -> tuple[float, float]:
        best = [listed[0] for listed in policy.candidates(sources)]
        cut = np.mean([len(one.token_ids or ()) >= limit for one in best])
        return float(cut), float(model(sources, [one.text for one in best]).mean())

    first_cut, first_rating = measured()

    def runs_on() -> bool:
        cut, rating = measured()
        # Under a tight limit, longer outputs may be just what the ratings ask for.
        return cut - first_cut >= MORE_CUT and rating < first_rating

    return runs_on
