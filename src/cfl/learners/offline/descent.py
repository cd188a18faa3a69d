"""The optimiser's runs in one offline fit: one for each KL strength, and one on all the rows."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Selection:
    """The iterate that was chosen, with the metrics of its step and of the start."""

    objective: Objective
    step: int
    at_step: Metrics
    at_start: Metrics

    @property
    def gain(self) -> float | None:
        """The rise in the validator's score, or None if there was no validator."""
        if "score" not in self.at_start:
            return None
        return self.at_step["score"] - self.at_start["score"]


class Descent:
    """Carries out a plan on the data's policy. Make it while that has its starting parameters."""

    def __init__(
        self,
        data: Dataset,
        plan: Plan,
        checkpoints: Checkpoints | None = None,
        anchor: Anchor | None = None,
    ) -> None:
        self.data, self.plan, self.checkpoints, self.anchor = data, plan, checkpoints, anchor
        self.parameters = data.policy.trainable.parameters()
        self.metrics: list[dict[str, float | str]] = []
        self._start = snapshot(self.parameters)
        # Without references, a score is the gain over the start.
        self._at_start = None if plan.has_references else {"score": 0.0, "held_out_gain": 0.0}

    @property
    def validations(self) -> int:
        """Among how many iterates it could choose. Stopping early was such a choice too."""
        schedule = self.plan.schedule
        return len(self.plan.objectives) * math.ceil(schedule.steps / schedule.validate_every)

    def select(self, validator: Validator | None) -> Selection:
        """Run each objective, and leave the best iterate of the best run in the policy."""
        plan, schedule = self.plan, self.plan.schedule
        best: History | None = None
        for objective in plan.objectives:
            history = self._run(objective, not plan.holds_out, schedule, validator)
            if plan.stops_trailing_runs:
                scored = (row for row in history.metrics if "score" in row)
                schedule = replace(schedule, rival={int(r["step"]): r["score"] for r in scored})
            self._record("search", objective, history.metrics)
            if best is None or history.best_score > best.best_score:
                best, best_objective, best_weights = history, objective, snapshot(self.parameters)
        assert best is not None
        restore(self.parameters, best_weights)
        step = best.best_step
        return Selection(best_objective, step, best.metrics[step], best.metrics[0])

    @torch.no_grad()
    def stay(self, validator: Validator | None) -> Selection:
        """Choose the start without taking any step."""
        objective, at_start = self.plan.objectives[0], Metrics()
        if validator:
            at_start = self._at_start or validator()
        self._record("search", objective, [{"step": 0, **at_start}])
        return Selection(objective, 0, at_start, at_start)

    def go_back(self, selection: Selection) -> Selection:
        """Undo a selection, and choose the start instead."""
        restore(self.parameters, self._start)
        return Selection(self.plan.objectives[0], 0, selection.at_start, selection.at_start)

    def refit(self, selection: Selection) -> None:
        """Train as the selected run did, for as many epochs, with the held-out rows too."""
        growth = self._steps_per_epoch(True) / self._steps_per_epoch(False)
        schedule = replace(
            self.plan.schedule,
            steps=round(self.plan.schedule.steps * growth),
            stops_at=round(selection.step * growth),
        )
        objective = replace(selection.objective, prediction_column=FULL)
        history = self._run(objective, with_held_out=True, schedule=schedule, validator=None)
        self._record("refit", objective, history.metrics)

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
            return optimise(
                self.parameters,
                anchored_step,
                schedule,
                validator,
                self.checkpoints,
                at_start=self._at_start,
            )

    def _record(self, phase: str, objective: Objective, rows: list[Metrics]) -> None:
        self.metrics += [{"phase": phase, "kl_strength": objective.kl, **row} for row in rows]
