"""The optimiser loop of every learner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cfl.errors import CflError
from cfl.learners.adam import Adam
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.recipes import Schedule
from cfl.runtime import ranks
from cfl.runtime.devices import seed_device, seeded
from cfl.runtime.progress import progress_bar
from cfl.runtime.seeds import derive_seed

Metrics = dict[str, float]
Step = Callable[[int], Metrics]
"""Leaves the gradient of the loss at this step in each parameter's `grad`."""
Validator = Callable[[], Metrics]
"""Measures the current parameters. The iterate with the highest `score` is selected."""


@dataclass
class History:
    """What a run has done so far, and which of its iterates is selected."""

    steps: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    validations_since_best: int = 0
    metrics: list[Metrics] = field(default_factory=list)
    """Entry k describes step k, and entry 0 the start."""


class _Run:
    def __init__(
        self, parameters: Sequence[Tensor], schedule: Schedule, state: dict[str, Tensor]
    ) -> None:
        self.parameters, self.schedule, self.state = parameters, schedule, state
        self.recipe = schedule.recipe
        self.history = History()
        self.best: list[Tensor] = []
        self.start = snapshot(parameters) if self.recipe.pull_to_start else []
        self.optimiser = Adam(parameters, self.recipe.betas, self.recipe.epsilon)

    @property
    def is_over(self) -> bool:
        stale = self.history.validations_since_best >= (self.recipe.patience or math.inf)
        is_done = self.history.steps >= (self.schedule.stops_at or self.schedule.steps)
        return stale or is_done or self._is_losing

    @property
    def _is_losing(self) -> bool:
        history, score = self.history, self.history.metrics[-1].get("score")
        if score is None or not history.steps:
            return False
        rival = self.schedule.rival.get(history.steps, -math.inf)
        trails = rival > max(score, history.metrics[0]["score"])
        has_declined = history.best_step > 0 and history.validations_since_best > 0
        return trails or (has_declined and self.schedule.stops_at_decline)

    def advance(self, step: Step) -> None:
        index = self.history.steps
        # Dropout then depends on the step alone, and a resumed run repeats it.
        seed_device(derive_seed(self.schedule.seed, index, ranks.rank()), self.parameters[0].device)
        self.optimiser.zero_grad()
        metrics = step(index)
        if not all(map(math.isfinite, metrics.values())):
            raise CflError(f"Learning diverged at step {index + 1}. Lower --learning-rate.")
        ranks.sum_in_place([gradient_of(parameter) for parameter in self.parameters])
        if self.recipe.max_gradient_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.recipe.max_gradient_norm)
        rate = self.schedule.rate_at(index)
        if self.recipe.pull_to_start:
            for parameter, start in zip(self.parameters, self.start, strict=True):
                parameter.detach().lerp_(start, min(1.0, rate * self.recipe.pull_to_start))
        self.optimiser.step(rate)
        self.history.steps += 1
        self.history.metrics.append({"step": self.history.steps, **metrics})

    @torch.no_grad()
    def validate(self, validator: Validator) -> None:
        history = self.history
        history.metrics[-1] |= validator()
        history.validations_since_best += 1
        score, score_to_beat = history.metrics[-1]["score"], history.best_score
        if self.schedule.prefers_last and history.steps:
            score_to_beat = history.metrics[0]["score"]
        if score > score_to_beat:
            history.best_score, history.best_step = score, history.steps
            history.validations_since_best = 0
            self.best = snapshot(self.parameters)

    def save(self, checkpoints: Checkpoints, name: str) -> None:
        tensors = {f"state.{key}": value for key, value in self.state.items()}
        tensors |= {f"best.{index}": value for index, value in enumerate(self.best)}
        tensors |= {f"now.{index}": value for index, value in enumerate(self.parameters)}
        tensors |= self.optimiser.state()
        checkpoints.save(name, tensors, asdict(self.history))

    def resume(self, tensors: dict[str, Tensor], history: History) -> None:
        self.history, indices = history, range(len(self.parameters))
        restore(self.parameters, [tensors[f"now.{index}"] for index in indices])
        self.best = [tensors[f"best.{index}"] for index in indices if f"best.{index}" in tensors]
        restore(list(self.state.values()), [tensors[f"state.{key}"] for key in self.state])
        adam = self.optimiser.state()
        restore(list(adam.values()), [tensors[key] for key in adam])


def optimise(
    parameters: Sequence[Tensor],
    step: Step,
    schedule: Schedule,
    validator: Validator | None = None,
    checkpoints: Checkpoints | None = None,
    state: dict[str, Tensor] | None = None,
    is_exhausted: Callable[[], bool] = lambda: False,
    at_start: Metrics | None = None,
) -> History:
    """Run Adam, and leave the best iterate in `parameters`: without a validator, the last.

    `state` holds tensors that `step` updates in place, to be checkpointed with the rest.
    `at_start` is what the validator gives before the first step, if that is known.
    """
    run = _Run(parameters, schedule, state or {})
    name = checkpoints.next_name() if checkpoints else ""
    stored = ranks.from_first(lambda: checkpoints.load(name)) if checkpoints else None
    if stored:
        tensors, history = stored
        run.resume(tensors, History(**history))
    else:
        run.history.metrics.append({"step": 0})
        if validator:
            run.validate(partial(dict, at_start) if at_start else validator)
    bar = progress_bar("learning", schedule.steps, "step", run.history.steps)
    with seeded(schedule.seed, parameters[0].device), bar:
        while not (run.is_over or is_exhausted()):
            run.advance(step)
            is_last = run.is_over or is_exhausted()
            if validator and (is_last or run.history.steps % schedule.validate_every == 0):
                run.validate(validator)
            if checkpoints and checkpoints.is_due and ranks.rank() == 0:
                run.save(checkpoints, name)
            bar.update()
    if run.best:
        restore(parameters, run.best)
    else:
        run.history.best_step = run.history.steps
    run.optimiser.zero_grad()
    return run.history


def gradient_of(parameter: Tensor) -> Tensor:
    """Give its `grad`, made of zeros if no row reached it, as on a rank that had none."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def snapshot(parameters: Sequence[Tensor]) -> list[Tensor]:
    """Copy the present values, for `restore`."""
    return [parameter.detach().clone() for parameter in parameters]


@torch.no_grad()
def restore(parameters: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """Overwrite the parameters in place, so that an optimiser still has them."""
    for parameter, value in zip(parameters, values, strict=True):
        parameter.copy_(value)


class Epochs:
    """Spreads the indices of so many `items` over an epoch's steps, in a new order each epoch."""

    def __init__(self, items: int, steps_per_epoch: int, seed: int) -> None:
        self.items, self.seed = items, seed
        self.steps_per_epoch = steps_per_epoch
        self._epoch, self._order = -1, np.zeros(0, dtype=np.int64)

    def at(self, step: int) -> list[int]:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([self.seed, epoch]).permutation(self.items)
        start = self.items * position // self.steps_per_epoch
        end = self.items * (position + 1) // self.steps_per_epoch
        return sorted(self._order[start:end].tolist())
