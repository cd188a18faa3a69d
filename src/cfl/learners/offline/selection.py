"""Scoring an iterate without references, by the feedback on held-out sources."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cfl.estimators.formula import ESTIMATORS, Estimator
from cfl.estimators.intervals import Estimate
from cfl.estimators.moments import Moments
from cfl.learners.loop import Metrics, Validator
from cfl.learners.offline.batches import Batch
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.feedback_losses.feedback_objective import FeedbackObjective
from cfl.learners.offline.objective import DEFAULT_CLIP, Objective
from cfl.learners.offline.plan import Plan
from cfl.rewards.base import BLIND

# The ratings' correction is several times as noisy as the gains that it has to rank. So the score
# takes it at half weight, and at the low end of half a standard error. Without that, `cdc` can
# learn nothing, and `dpm` and `ips` can save a model that is worse.
CORRECTION_WEIGHT = 0.5
CAUTION = 0.5


def held_out_validator(
    estimator: Estimator, data: Dataset, plan: Plan, uses_ratings: bool
) -> Validator:
    """Give the validator for all the feedback that teaches. `estimator` values the ratings."""
    by_ratings = HeldOutValidator(
        data, estimator.without_reweighting(), ranks_iterates=not plan.schedule.prefers_last
    )
    if plan.feedback is None:
        return by_ratings
    return FeedbackValidator(plan.feedback, by_ratings if uses_ratings else None)


@dataclass(frozen=True)
class HeldOutValidator:
    """Estimates how much better each list's best candidate, which ships, is than the start's."""

    data: Dataset
    estimator: Estimator
    ranks_iterates: bool = True
    """Else it only says whether one beats the start."""

    def __call__(self) -> Metrics:
        trainable = self.data.policy.trainable
        before = after = Moments.empty(trainable.device)
        for batch in self.data.held_out.batches():
            batch = batch.to(trainable.device)
            before += self._moments(batch, batch.start_within_list)
            after += self._moments(batch, trainable.list_scores(batch.encoded).within_list)
        before, after = before.over_ranks(), after.over_ranks()
        if not after.rows:
            return {"score": 0.0}
        difference = Estimate.from_moments(self.estimator, after) - Estimate.from_moments(
            self.estimator, before
        )
        gain, error = difference.value, difference.error
        if math.isinf(error):
            return {"score": 0.0}
        metrics = {"held_out_gain": gain, "held_out_error": error}
        if not self.ranks_iterates:
            # The reward model underrates a policy that knows what it does not, as a network may.
            return metrics | {"score": gain}
        predicted = (ESTIMATORS["dm"].value(after) - ESTIMATORS["dm"].value(before)).item()
        score = predicted + CORRECTION_WEIGHT * (gain - CAUTION * error - predicted)
        # Ratings that clearly contradict the reward model overrule it.
        return metrics | {"score": min(score, gain + error)}

    def _moments(self, batch: Batch, within_list: Tensor) -> Moments:
        greedy = batch.lists.greedy(within_list)
        objective = Objective(self.estimator, DEFAULT_CLIP, prediction_column=BLIND)
        return objective.moments(batch, batch.log_prob_of_shown(greedy), greedy)


class FeedbackValidator:
    """Adds the gain on held-out corrections, marks and preferences to the ratings' score."""

    def __init__(self, feedback: FeedbackObjective, by_ratings: Validator | None) -> None:
        self.feedback, self.by_ratings = feedback, by_ratings
        with torch.no_grad():
            self._start_score = feedback.held_out_score()

    def __call__(self) -> Metrics:
        metrics = self.by_ratings() if self.by_ratings else {"score": 0.0}
        gain = self.feedback.held_out_score() - self._start_score
        return metrics | {"held_out_feedback_gain": gain, "score": metrics["score"] + gain}
