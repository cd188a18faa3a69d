"""The optimiser's runs in one offline fit: one that selects a step, and one on all the rows."""

import math
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice

import torch

from cfl.estimators.degeneracy import LoggedMass, degeneracy
from cfl.estimators.moments import Moments
from cfl.learners.anchor import Anchor
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import History, Metrics, Validator, optimise, restore, snapshot
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.objective import Objective, batches_run_in_threads
from cfl.learners.offline.plan import Plan
from cfl.learners.recipes import Schedule
from cfl.rewards.base import FULL
from cfl.runtime import ranks
from cfl.runtime.devices import one_thread

# The check for degeneracy reads at most so many batches.
CHECKED_RERANKER_BATCHES = 32
CHECKED_NETWORK_BATCHES = 10


class Descent:
    """Carries out a plan on the data's policy. Make it while that has its starting parameters.

    After `select` or `stay`, `step` is the selected step, and `history` describes that run.
    """

    def __init__(
        self,
        data: Dataset,
        plan: Plan,
        checkpoints: Checkpoints | None = None,
        anchor: Anchor | None = None,
    ) -> None:
        self.data, self.plan, self.checkpoints, self.anchor = data, plan, checkpoints, anchor
        self.parameters = data.policy.trainable.parameters()
        self.step, self.history = 0, History()
        self.metrics: list[dict[str, float | str]] = []
        self._start = snapshot(self.parameters)

    def select(self, validator: Validator | None) -> None:
        """Take the plan's steps, and leave the best iterate in the policy."""
        plan = self.plan
        self.history = self._run(plan.objective, not plan.holds_out, plan.schedule, validator)
        self.step = self.history.best_step
        self._record("search", self.history)

    @torch.no_grad()
    def stay(self, validator: Validator | None) -> None:
        """Select the start without taking any step."""
        self.history = History(metrics=[{"step": 0, **(validator() if validator else {})}])
        self._record("search", self.history)

    def go_back(self) -> None:
        """Select the start after all."""
        restore(self.parameters, self._start)
        self.step = 0

    def refit(self) -> bool:
        """Train as far again with the held-out rows too, if the plan asks. Say whether it did."""
        if not (self.plan.refits and self.step):
            return False
        growth = self._steps_per_epoch(True) / self._steps_per_epoch(False)
        steps, stops_at = round(self.plan.schedule.steps * growth), round(self.step * growth)
        schedule = replace(self.plan.schedule, steps=steps, stops_at=stops_at)
        objective = replace(self.plan.objective, prediction_column=FULL)
        selected_weights = snapshot(self.parameters)
        self._record("refit", self._run(objective, True, schedule, validator=None))
        if self.plan.averages_refit:
            pairs = zip(selected_weights, snapshot(self.parameters), strict=True)
            restore(self.parameters, [(selected + refitted) / 2 for selected, refitted in pairs])
        return True

    @torch.no_grad()
    def degeneracy(self) -> str | None:
        """Say how the policy has degenerated, if it has, by how it treats some logged outputs."""
        data, trainable = self.data, self.data.policy.trainable
        units = data.training if data.training.rows else data.held_out
        count = CHECKED_RERANKER_BATCHES if data.policy.scorer else CHECKED_NETWORK_BATCHES
        before = after = Moments.empty(trainable.device)
        for batch in islice(units.batches(), count):
            batch = batch.to(trainable.device)
            log_prob = batch.logged_log_prob(trainable.list_scores(batch.encoded))
            before += Moments.from_rows(batch.reward, batch.start_log_prob)
            after += Moments.from_rows(batch.reward, log_prob)
        return degeneracy(
            LoggedMass.from_moments(before.over_ranks()),
            LoggedMass.from_moments(after.over_ranks()),
        )

    def _steps_per_epoch(self, with_held_out: bool) -> int:
        plan, batch_rows = self.plan, self.plan.schedule.recipe.batch_rows
        steps = math.ceil(self.data.rows(with_held_out) / batch_rows)
        # Every step needs rows, on one rank at least.
        units = sum(len(part.spool) for part in self.data.parts(with_held_out))
        steps = min(steps, max(ranks.gathered(units)))
        feedback_rows = plan.feedback.rows_per_epoch(with_held_out) if plan.feedback else 0
        return max(steps, math.ceil(feedback_rows / batch_rows))

    def _run(
        self,
        objective: Objective,
        with_held_out: bool,
        schedule: Schedule,
        validator: Validator | None,
    ) -> History:
        restore(self.parameters, self._start)
        trainable, feedback = self.data.policy.trainable, self.plan.feedback
        steps_per_epoch = self._steps_per_epoch(with_held_out)
        units_at = self.data.units_by_step(with_held_out, steps_per_epoch, schedule.seed)
        if feedback:
            examples_at = feedback.examples_by_step(with_held_out, steps_per_epoch, schedule.seed)

        def step(index: int) -> Metrics:
            batches = [batch for unit in units_at(index) for batch in unit]
            metrics = objective.backward(trainable, batches)
            if feedback:
                metrics["feedback_loss"] = feedback.backward(
                    examples_at(index), self.plan.feedback_weight, objective.kl
                )
            return metrics

        anchored_step = self.anchor.with_pull(step) if self.anchor else step
        with one_thread() if batches_run_in_threads(trainable) else nullcontext():
            return optimise(self.parameters, anchored_step, schedule, validator, self.checkpoints)

    def _record(self, phase: str, history: History) -> None:
        labels: dict[str, float | str] = {"phase": phase, "kl_strength": self.plan.objective.kl}
        self.metrics += [labels | row for row in history.metrics]
