"""Default settings for each way of learning and each kind of policy."""

from dataclasses import dataclass, replace
from functools import partial

from cfl.errors import CflError
from cfl.learners.loop import Schedule
from cfl.policies.trainable import Trainable

# Tokens in one forward pass of a network.
FORWARD_TOKENS = {"cpu": 4096, "cuda": 16_384}


@dataclass(frozen=True)
class TrainingOptions:
    """What the user chose; None leaves a choice to the recipe."""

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

    def tokens_a_pass(self, policy: Trainable) -> int:
        return self.batch_tokens or FORWARD_TOKENS[policy.device.type]


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    batch_rows: int
    epochs: int
    min_steps: int = 1
    validations: int = 10
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    max_gradient_norm: float | None = 1.0
    warmup_steps: int = 10
    decays: bool = True
    patience: int | None = None
    pull_to_start: float = 0.0
    temperature: float = 1.0
    """Of an online network's samples."""
    samples: int = 1
    """For each source, where `el` has the baseline."""
    duels: bool = True
    """Whether a pair is two samples of the policy, in place of one from p⁺ and one from p⁻."""
    dropout: bool = False
    sorts_by_length: bool = False
    """These two suit long training on references, and slow a short adaptation down."""

    def with_overrides(self, user: TrainingOptions) -> "Recipe":
        return replace(
            self,
            learning_rate=user.learning_rate or self.learning_rate,
            batch_rows=user.batch_size or self.batch_rows,
        )

    def as_published(self) -> "Recipe":
        return replace(self, samples=1, duels=False, pull_to_start=0.0)

    def schedule(self, rows: int, user: TrainingOptions) -> Schedule:
        steps_per_epoch = -(-rows // self.batch_rows)
        steps = max(self.min_steps, self.epochs * steps_per_epoch)
        if user.epochs:
            steps = max(1, round(user.epochs * steps_per_epoch))
        steps = user.steps or steps
        return Schedule(
            steps,
            self.learning_rate,
            -(-steps // self.validations),
            user.seed,
            self.betas,
            self.epsilon,
            self.max_gradient_norm,
            min(self.warmup_steps, steps // 10),
            self.decays,
            self.patience,
            pull_to_start=self.pull_to_start,
        )


_LINEAR = Recipe(0.2, 65_536, 2, max_gradient_norm=None, warmup_steps=0, decays=False)
_AT_LENGTH = partial(Recipe, dropout=True, sorts_by_length=True)
# By the way of learning, and by `Trainable.trains`.
RECIPES = {
    ("offline", "gibbs"): replace(_LINEAR, min_steps=40, validations=5, betas=(0.8, 0.99)),
    ("offline", "adapter"): Recipe(1e-3, 16, 1, min_steps=20, validations=2),
    ("offline", "network"): Recipe(1e-4, 16, 1, min_steps=20, validations=2),
    ("offline", "gru"): Recipe(3e-4, 32, 1, min_steps=20, validations=5),
    ("online", "gru"): Recipe(
        1e-3, 64, 1, validations=5, temperature=0.8, samples=4, pull_to_start=12
    ),
    ("supervised", "gru"): _AT_LENGTH(1e-3, 64, 3, min_steps=100, validations=12, patience=4),
    ("supervised", "new cpu gru"): _AT_LENGTH(
        3e-3,
        128,
        4,
        min_steps=1000,
        validations=16,
        betas=(0.9, 0.98),
        warmup_steps=200,
        patience=5,
    ),
    ("supervised", "new paper gru"): _AT_LENGTH(
        1e-4, 20, 30, validations=60, warmup_steps=0, decays=False, patience=6
    ),
    ("online", "gibbs"): replace(
        _LINEAR,
        learning_rate=0.05,
        batch_rows=32,
        epochs=10,
        epsilon=1e-4,
        validations=5,
        duels=False,
    ),
    ("online", "adapter"): Recipe(1e-3, 16, 2, validations=5),
    ("online", "network"): Recipe(1e-4, 16, 2, validations=5),
    ("supervised", "adapter"): Recipe(2e-3, 16, 2, min_steps=50, validations=4),
    ("supervised", "network"): Recipe(5e-4, 16, 2, min_steps=50, validations=4),
}


def recipe_for(way: str, policy: Trainable, user: TrainingOptions) -> Recipe:
    return RECIPES[way, policy.trains].with_overrides(user)
