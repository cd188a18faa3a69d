"""Default settings for each way of learning and each kind of policy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from cfl.errors import CflError
from cfl.policies.trainable import Trainable

# Tokens in one forward pass of a network.
FORWARD_TOKENS = {"cpu": 4096, "cuda": 16_384}


@dataclass(frozen=True)
class TrainingOptions:
    """The user's options for any training. None leaves a choice to the recipe."""

    steps: int | None = None
    epochs: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    seed: int = 0
    family: str | None = None
    lora_rank: int | None = None
    batch_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.steps and self.epochs:
            raise CflError("Give --steps or --epochs, not both.")

    def tokens_per_pass(self, model: Trainable) -> int:
        return self.batch_tokens or FORWARD_TOKENS[model.device.type]


@dataclass(frozen=True)
class Recipe:
    """Adam's settings for one way of learning and one kind of parameters."""

    learning_rate: float
    batch_rows: int
    epochs: int
    validations: int
    min_steps: int = 1
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    max_gradient_norm: float | None = 1.0
    max_warmup_steps: int = 10
    decays: bool = True
    """Whether the rate falls linearly to nothing at the last step."""

    # Online learning only.
    pull_to_start: float = 0.0
    """Weight decay toward the starting parameters. None can move further than about 1 / this."""
    temperature: float = 1.0
    samples: int = 1
    """How many outputs are rated for each source, where `el` has the baseline."""
    duels: bool = True
    """Whether a pair is two samples of the policy, in place of one from p⁺ and one from p⁻."""

    # Supervised learning only.
    patience: int | None = None
    """Stop after this many validations in a row bring no new best."""
    dropout: bool = False
    sorts_by_length: bool = False

    def steps(self, rows: int, options: TrainingOptions) -> int:
        steps_per_epoch = math.ceil(rows / self.batch_rows)
        if options.epochs:
            return max(1, round(options.epochs * steps_per_epoch))
        return options.steps or max(self.min_steps, self.epochs * steps_per_epoch)

    def schedule(self, steps: int, seed: int, prefers_last: bool = False) -> "Schedule":
        warmup_steps = min(self.max_warmup_steps, steps // 10)
        validate_every = math.ceil(steps / self.validations)
        return Schedule(self, steps, warmup_steps, validate_every, seed, prefers_last)


@dataclass(frozen=True)
class Schedule:
    """A recipe, laid out for one run of so many steps."""

    recipe: Recipe
    steps: int
    warmup_steps: int
    validate_every: int
    seed: int
    prefers_last: bool
    """Select the last iterate that beats the start, where scores are too noisy to rank them."""
    stops_at: int | None = None
    """Ends the run early, without changing the rate at any step."""
    stops_at_decline: bool = False
    """Ends a run that has gained, at the first validation that is no better."""
    rival: Mapping[int, float] = field(default_factory=dict)
    """An earlier run's scores, by step. The run ends when it trails a gain of those."""

    def rate_at(self, step: int) -> float:
        warmup = min(1.0, (step + 1) / (self.warmup_steps + 1))
        decay = 1 - step / self.steps if self.recipe.decays else 1
        return self.recipe.learning_rate * warmup * decay


_reranker = partial(Recipe, max_gradient_norm=None, max_warmup_steps=0, decays=False)
# Dropout and batches of one length suit long training, and slow a short adaptation down.
_long_training = partial(Recipe, dropout=True, sorts_by_length=True)
# By the way of learning and by `Trainable.trains`: the rate, rows a batch, epochs and validations.
RECIPES = {
    ("offline", "gibbs"): _reranker(0.2, 16_384, 2, 5, min_steps=40, betas=(0.8, 0.99)),
    ("offline", "adapter"): Recipe(1e-3, 16, 1, 2, min_steps=20),
    ("offline", "network"): Recipe(1e-4, 16, 1, 2, min_steps=20),
    ("offline", "gru"): Recipe(3e-4, 32, 1, 5, min_steps=20),
    ("online", "gibbs"): _reranker(0.05, 32, 10, 5, epsilon=1e-4, duels=False),
    ("online", "adapter"): Recipe(1e-3, 16, 2, 5),
    ("online", "network"): Recipe(1e-4, 16, 2, 5),
    ("online", "gru"): Recipe(1e-3, 64, 1, 5, temperature=0.8, samples=4, pull_to_start=12),
    ("supervised", "adapter"): Recipe(2e-3, 16, 2, 4, min_steps=50),
    ("supervised", "network"): Recipe(5e-4, 16, 2, 4, min_steps=50),
    ("supervised", "gru"): _long_training(1e-3, 64, 3, 12, min_steps=100, patience=4),
    ("supervised", "new cpu gru"): _long_training(
        3e-3, 128, 4, 16, min_steps=1000, betas=(0.9, 0.98), max_warmup_steps=200, patience=5
    ),
    ("supervised", "new paper gru"): _long_training(
        1e-4, 20, 30, 60, max_warmup_steps=0, decays=False, patience=6
    ),
}


def recipe_for(way: str, model: Trainable, options: TrainingOptions) -> Recipe:
    """Give the defaults for this way of learning, with any rate and batch size of the user's."""
    recipe = RECIPES[way, model.trains]
    return replace(
        recipe,
        learning_rate=options.learning_rate or recipe.learning_rate,
        batch_rows=options.batch_size or recipe.batch_rows,
    )
