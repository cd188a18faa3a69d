"""Offline learning: try each KL strength, keep the best iterate, and refit on all rows."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice

import torch

from cfl.estimators.degeneracy import LoggedMass
from cfl.learners.anchor import Anchor
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import (
    Epochs,
    History,
    Metrics,
    Schedule,
    Validator,
    optimise,
    restore,
    snapshot,
)
from cfl.learners.offline.batches import Batch, Unit
from cfl.learners.offline.dataset import Dataset, Units
from cfl.learners.offline.feedback_losses.objective import FeedbackObjective
from cfl.learners.offline.objective import Objective, is_light, logged_mass
from cfl.rewards.base import BLIND, FULL
from cfl.runtime import ranks
from cfl.runtime.devices import one_thread

DIAGNOSED_BATCHES, DIAGNOSED_BY_NETWORK = 32, 10


@dataclass(frozen=True)
class Plan:
    objectives: Sequence[Objective]
    """The alternatives to choose among."""
    schedule: Schedule
    batch_rows: int
    holds_out: bool
    refits: bool
    refresh: Callable[[Unit, int], Unit] | None = None
    """Replaces a unit's candidates before a step."""
    feedback_objective: FeedbackObjective | None = None
    lesson_weight: float = 0.0
    """Of one lesson's loss, beside the mean over a step's rated rows."""
    averages_refit: bool = False
    """Whether the result is the mean of the chosen run's parameters and the refitted ones."""


@dataclass
class Selection:
    objective: Objective
    history: History
    """Of the run that was chosen."""
    validations: int
    metrics: list[dict[str, float | str]] = field(default_factory=list)

    @property
    def chosen(self) -> Metrics:
        return self.history.metrics[self.history.best_step]


class OfflineLearner:
    def __init__(
        self,
        data: Dataset,
        plan: Plan,
        checkpoints: Checkpoints | None = None,
        anchor: Anchor | None = None,
    ) -> None:
        self.data, self.plan, self.checkpoints, self.anchor = data, plan, checkpoints, anchor
        self._parameters = data.policy.trainable.parameters()
        self._start = snapshot(self._parameters)

    def select(self, validator: Validator | None) -> Selection:
        """Leave the best iterate of the best objective in the policy."""
        plan = self.plan
        runs: list[tuple[Objective, History]] = []
        for objective in plan.objectives:
            objective = replace(objective, predictions=BLIND if plan.holds_out else FULL)
            history = self._run(objective, not plan.holds_out, plan.schedule, validator)
            if not runs or history.best_score > max(h.best_score for _, h in runs):
                chosen, best = (objective, history), snapshot(self._parameters)
            runs.append((objective, history))
        restore(self._parameters, best)
        metrics = [row for o, history in runs for row in _labelled("search", o, history)]
        return Selection(
            *chosen, sum("score" in row and row["step"] != 0 for row in metrics), metrics
        )

    def stay(self, validator: Validator | None) -> Selection:
        """Put the starting parameters back, as if no step had been taken."""
        restore(self._parameters, self._start)
        with torch.no_grad():
            history = History(metrics=[{"step": 0, **(validator() if validator else {})}])
        objective = self.plan.objectives[0]
        return Selection(objective, history, 0, _labelled("search", objective, history))

    def refit(self, outcome: Selection) -> bool:
        """Train as the chosen run did, with the held-out rows too, and say whether it did."""
        if not (self.plan.refits and self.plan.holds_out and outcome.history.best_step):
            return False
        growth = self._epochs(True).steps_per_epoch / self._epochs(False).steps_per_epoch
        schedule = self.plan.schedule
        schedule = replace(
            schedule,
            steps=round(schedule.steps * growth),
            stops_at=round(outcome.history.best_step * growth),
        )
        objective = replace(outcome.objective, predictions=FULL)
        chosen = snapshot(self._parameters)
        outcome.metrics += _labelled("refit", objective, self._run(objective, True, schedule, None))
        if self.plan.averages_refit:
            runs = zip(chosen, snapshot(self._parameters), strict=True)
            restore(self._parameters, [(first + second) / 2 for first, second in runs])
        return True

    def logged_mass(self) -> tuple[LoggedMass, LoggedMass]:
        units = self.data.training if self.data.training.rows else self.data.held_out
        count = DIAGNOSED_BATCHES if self.data.policy.scorer else DIAGNOSED_BY_NETWORK
        return logged_mass(self.data.policy.trainable, islice(units.batches(), count))

    def _parts(self, with_held_out: bool) -> list[Units]:
        return [self.data.training, *[self.data.held_out] * with_held_out]

    def _epochs(self, with_held_out: bool) -> Epochs:
        plan, parts = self.plan, self._parts(with_held_out)
        steps = -(-sum(part.rows for part in parts) // plan.batch_rows)
        units = sum(len(part.spool) for part in parts)
        # Every step needs rows, on one rank at least.
        steps = min(steps, max(ranks.gathered(units)))
        if plan.feedback_objective:
            steps = max(
                steps, -(-plan.feedback_objective.rows_an_epoch(with_held_out) // plan.batch_rows)
            )
        return Epochs(units, steps, plan.schedule.seed)

    def _run(
        self,
        objective: Objective,
        with_held_out: bool,
        schedule: Schedule,
        validator: Validator | None,
    ) -> History:
        restore(self._parameters, self._start)
        plan, epochs = self.plan, self._epochs(with_held_out)
        places, feedback_objective = (
            Units.places(self._parts(with_held_out)),
            plan.feedback_objective,
        )
        lessons_at = feedback_objective and feedback_objective.dealer(
            with_held_out, epochs.steps_per_epoch, schedule.seed
        )

        def step(index: int) -> Metrics:
            batches: list[Batch] = []
            for spool, position in (places[item] for item in epochs.at(index)):
                batches += spool[position]
            if plan.refresh:
                batches = plan.refresh(batches, index)
            metrics = objective.backward(self.data.policy.trainable, batches)
            if feedback_objective and lessons_at:
                loss = feedback_objective.backward(
                    lessons_at(index), plan.lesson_weight, objective.kl
                )
                metrics["lessons"] = loss
            return metrics

        held = self.anchor.holding(step) if self.anchor else step
        with one_thread() if is_light(self.data.policy.trainable) else nullcontext():
            return optimise(self._parameters, held, schedule, validator, self.checkpoints)


def _labelled(phase: str, objective: Objective, history: History) -> list[dict[str, float | str]]:
    return [{"phase": phase, "kl_strength": objective.kl, **row} for row in history.metrics]
