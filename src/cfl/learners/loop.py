"""The optimiser loop of every learner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor

from cfl.errors import CflError
from cfl.learners.checkpoint import Checkpoints
from cfl.runtime import ranks
from cfl.runtime.devices import seeded
from cfl.runtime.progress import progress_bar
from cfl.runtime.seeds import derive_seed

Metrics = dict[str, float]
Step = Callable[[int], Metrics]
"""Leaves the gradient of the loss at this step in each parameter's `grad`."""
Validator = Callable[[], Metrics]
"""Measures the current parameters. The iterate with the highest `score` is kept."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    validate_every: int
    seed: int = 0
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    max_gradient_norm: float | None = None
    warmup_steps: int = 0
    decays: bool = False
    """Whether the rate falls linearly to nothing at the last step."""
    patience: int | None = None
    """Stop after this many validations in a row bring no new best."""
    stops_at: int | None = None
    """Ends the run early, without changing the rate at any step."""
    keeps_last: bool = False
    """Keep the last iterate that beats the start, where scores are too noisy to rank the others."""
    pull_to_start: float = 0.0
    """Weight decay toward the starting parameters. None can move further than about 1 / this."""

    def rate_at(self, step: int) -> float:
        rising = min(1.0, (step + 1) / (self.warmup_steps + 1))
        return self.learning_rate * rising * (1 - step / self.steps if self.decays else 1)


@dataclass
class History:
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
        self.history = History()
        self.best: list[Tensor] = []
        self.start = snapshot(parameters) if schedule.pull_to_start else []
        self.optimiser = torch.optim.Adam(
            parameters, schedule.learning_rate, schedule.betas, schedule.epsilon, fused=True
        )

    @property
    def is_over(self) -> bool:
        stale = self.history.validations_since_best >= (self.schedule.patience or math.inf)
        return stale or self.history.steps >= (self.schedule.stops_at or self.schedule.steps)

    def advance(self, step: Step) -> None:
        index = self.history.steps
        # Dropout then depends on the step alone, and a resumed run repeats it.
        torch.manual_seed(derive_seed(self.schedule.seed, index, ranks.rank()))
        self.optimiser.zero_grad()
        metrics = step(index)
        if not all(map(math.isfinite, metrics.values())):
            raise CflError(f"Learning diverged at step {index + 1}. Lower --learning-rate.")
        ranks.sum_in_place([gradient_of(parameter) for parameter in self.parameters])
        if self.schedule.max_gradient_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.schedule.max_gradient_norm)
        self.optimiser.param_groups[0]["lr"] = rate = self.schedule.rate_at(index)
        for parameter, first in zip(self.parameters, self.start, strict=False):
            parameter.detach().lerp_(first, min(1.0, rate * self.schedule.pull_to_start))
        self.optimiser.step()
        self.history.steps += 1
        self.history.metrics.append({"step": self.history.steps, **metrics})

    @torch.no_grad()
    def validate(self, validator: Validator) -> None:
        history = self.history
        history.metrics[-1] |= validator()
        history.validations_since_best += 1
        bar = history.best_score
        if self.schedule.keeps_last and history.steps:
            bar = history.metrics[0]["score"]
        if history.metrics[-1]["score"] > bar:
            history.best_score, history.best_step = history.metrics[-1]["score"], history.steps
            history.validations_since_best = 0
            self.best = snapshot(self.parameters)

    def save(self, checkpoints: Checkpoints, name: str) -> None:
        tensors = {f"state.{key}": value for key, value in self.state.items()}
        tensors |= {f"best.{index}": value for index, value in enumerate(self.best)}
        tensors |= {f"now.{index}": value for index, value in enumerate(self.parameters)}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{key}": value for key, value in moments.items()}
        checkpoints.save(name, tensors, asdict(self.history))

    def resume(self, tensors: dict[str, Tensor], history: History) -> None:
        self.history, indices = history, range(len(self.parameters))
        restore(self.parameters, [tensors[f"now.{index}"] for index in indices])
        self.best = [tensors[f"best.{index}"] for index in indices if f"best.{index}" in tensors]
        restore(list(self.state.values()), [tensors[f"state.{key}"] for key in self.state])
        adam = self.optimiser.state_dict()
        for key in (key for key in tensors if key.startswith("adam.")):
            _, index, moment = key.split(".")
            adam["state"].setdefault(int(index), {})[moment] = tensors[key]
        self.optimiser.load_state_dict(adam)


def optimise(
    parameters: Sequence[Tensor],
    step: Step,
    schedule: Schedule,
    validator: Validator | None = None,
    checkpoints: Checkpoints | None = None,
    state: dict[str, Tensor] | None = None,
    is_exhausted: Callable[[], bool] = lambda: False,
) -> History:
    """Run Adam, and leave the best iterate in `parameters`: without a validator, the last.

    `state` holds tensors that `step` updates in place, to be checkpointed with the rest.
    """
    run = _Run(parameters, schedule, state or {})
    name = checkpoints.next_name() if checkpoints else ""
    if checkpoints and (stored := ranks.from_first(lambda: checkpoints.load(name))):
        run.resume(stored[0], History(**stored[1]))
    else:
        run.history.metrics.append({"step": 0})
        if validator:
            run.validate(validator)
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
    """Zeros where no row reached the parameter, as on a rank that had none this step."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def snapshot(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.detach().clone() for parameter in parameters]


@torch.no_grad()
def restore(parameters: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for parameter, value in zip(parameters, values, strict=True):
        parameter.copy_(value)


class Epochs:
    """Deals `items` out over `steps_per_epoch` steps, in a new order each epoch."""

    def __init__(self, items: int, steps_per_epoch: int, seed: int) -> None:
        self.items, self.seed = items, seed
        self.steps_per_epoch = steps_per_epoch
        self._epoch, self._order = -1, np.zeros(0, dtype=np.int64)

    def at(self, step: int) -> list[int]:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([self.seed, epoch]).permutation(self.items)
        start, end = (self.items * p // self.steps_per_epoch for p in (position, position + 1))
        return sorted(self._order[start:end].tolist())
