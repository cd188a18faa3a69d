"""Choosing an iterate without references, on held-out sources."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cfl.estimators.moments import Moments
from cfl.estimators.table import Estimator
from cfl.estimators.uncertainty import influence, standard_error
from cfl.learners.batches import BLIND, Batch, Units
from cfl.learners.loop import Metrics
from cfl.learners.objective import Objective
from cfl.policies.base import Policy, log_prob_of_matches

# An iterate must lead by this many standard errors, so luck alone rarely unseats the start.
CAUTION = 0.5
CLIP = 10.0


@dataclass(frozen=True)
class HeldOutJudge:
    """Compares each list's best candidate, which is what ships, with the starting policy's."""

    policy: Policy
    units: Units
    estimator: Estimator

    def __call__(self) -> Metrics:
        start = now = Moments.empty(self.policy.device)
        for batch in (batch.to(self.policy.device) for batch in self.units.batches()):
            start += self._moments(batch, batch.anchor)
            now += self._moments(batch, self.policy.list_scores(batch.prepared).within_list)
        gain = (self.estimator.value(now) - self.estimator.value(start)).item()
        error = standard_error(influence(self.estimator, now) - influence(self.estimator, start))
        if math.isinf(error):
            return {"score": 0.0}
        return {"held_out_gain": gain, "held_out_error": error, "score": gain - CAUTION * error}

    def _moments(self, batch: Batch, within_list: Tensor) -> Moments:
        best = within_list.argmax(1, keepdim=True)
        greedy = torch.full_like(within_list, -torch.inf).scatter(1, best, 0.0)
        objective = Objective(self.estimator, CLIP, predictions=BLIND)
        return objective.moments(batch, log_prob_of_matches(greedy, batch.logged), greedy)
