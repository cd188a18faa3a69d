"""Choosing an iterate without references, on held-out sources."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cfl.estimators.intervals import Estimate
from cfl.estimators.moments import Moments
from cfl.estimators.table import ESTIMATORS, Estimator
from cfl.features.space import Features
from cfl.learners.loop import Metrics, Validator
from cfl.learners.offline.batches import Batch
from cfl.learners.offline.dataset import Units
from cfl.learners.offline.feedback_losses.objective import FeedbackObjective
from cfl.learners.offline.objective import Objective
from cfl.logging.store import BLOCK_ROWS
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.policy import Policy
from cfl.policies.trainable import Trainable
from cfl.records import Input
from cfl.rewards.base import BLIND
from cfl.runtime import ranks
from cfl.runtime.progress import chunks

# The ratings' correction is several times as noisy as the gains that it has to rank. So the score
# takes it at half weight, and at the low end of half a standard error.
CORRECTION_WEIGHT = 0.5
CAUTION = 0.5
CLIP = 2.0
# Ratings overrule other feedback where they show a loss of this many standard errors.
CONTRADICTION = 2.0


def best_outputs(policy: Policy, inputs: Sequence[Input]) -> Callable[[], list[str]]:
    """Gives the policy's best outputs at the time of each call. The ranks share the work."""
    own = chunks(inputs[ranks.share(len(inputs))], BLOCK_ROWS)
    choosers = [_chooser(policy, block) for block in own]
    return lambda: ranks.total([text for choose in choosers for text in choose()])


def _chooser(policy: Policy, inputs: Sequence[Input]) -> Callable[[], list[str]]:
    """A ranker's features do not change as it learns, so they are computed once."""
    ranker = policy.ranker
    if not isinstance(ranker, GibbsRanker) or policy.stages:
        return lambda: policy.best(inputs)
    features = Features(inputs)
    encoded = ranker.encode(features)

    def best() -> list[str]:
        logits, lists = ranker.encoded_logits(encoded)
        return [features.candidates[entry].text for entry in lists.argmax(logits).tolist()]

    return best


@dataclass(frozen=True)
class HeldOutValidator:
    """Compares each list's best candidate, which is what ships, with the starting policy's."""

    policy: Trainable
    units: Units
    estimator: Estimator
    ranks_iterates: bool = True
    """Else it only says whether one beats the start."""

    def __call__(self) -> Metrics:
        start = now = Moments.empty(self.policy.device)
        for batch in (batch.to(self.policy.device) for batch in self.units.batches()):
            start += self._moments(batch, batch.anchor)
            now += self._moments(batch, self.policy.list_scores(batch.encoded).within_list)
        start, now = start.over_ranks(), now.over_ranks()
        if not now.rows:
            return {"score": 0.0}
        difference = Estimate.of(self.estimator, now) - Estimate.of(self.estimator, start)
        gain, error = difference.value, difference.error
        if math.isinf(error):
            return {"score": 0.0}
        metrics = {"held_out_gain": gain, "held_out_error": error}
        if not self.ranks_iterates:
            # The reward model underrates a policy that knows what it does not, as a network may.
            return metrics | {"score": gain}
        predicted = (ESTIMATORS["dm"].value(now) - ESTIMATORS["dm"].value(start)).item()
        score = predicted + CORRECTION_WEIGHT * (gain - CAUTION * error - predicted)
        # Ratings that clearly contradict the reward model overrule it.
        return metrics | {"score": min(score, gain + error)}

    def _moments(self, batch: Batch, within_list: Tensor) -> Moments:
        greedy = batch.lists.greedy(within_list)
        objective = Objective(self.estimator, CLIP, predictions=BLIND)
        return objective.moments(batch, batch.log_prob_of_shown(greedy), greedy)


class FeedbackValidation:
    """Adds the gain on held-out corrections, marks and preferences to the ratings' score."""

    def __init__(self, feedback_objective: FeedbackObjective, by_ratings: Validator | None) -> None:
        self.feedback_objective, self.by_ratings = feedback_objective, by_ratings
        with torch.no_grad():
            self._start = feedback_objective.held_out_merit()

    def __call__(self) -> Metrics:
        metrics = self.by_ratings() if self.by_ratings else {"score": 0.0}
        gain = self.feedback_objective.held_out_merit() - self._start
        ceiling = metrics.get("held_out_gain", 0) + CONTRADICTION * metrics.get("held_out_error", 0)
        score = metrics["score"] + gain if ceiling >= 0 else ceiling
        return metrics | {"held_out_lessons": gain, "score": score}
