"""The default settings of offline learning, for each family of policies."""

from dataclasses import dataclass, replace

from cfl.estimators.table import Estimator
from cfl.learners.batches import Dataset
from cfl.learners.loop import Schedule
from cfl.learners.objective import Objective
from cfl.learners.offline import Plan
from cfl.support.errors import CflError

CLIP = 2.0
JUDGEMENTS = 10
# Penalties are in units of the rewards' standard deviation, so that stars, clicks and BLEU all
# get the same treatment.
MIN_DEVIATION = 1e-3


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    batch_rows: int
    epochs: int
    min_steps: int
    kl_strengths: tuple[float, ...]
    refits: bool
    betas: tuple[float, float] = (0.9, 0.999)
    l2: float = 0.0
    """On the sum over rows, so that it fades as the log grows."""
    epsilon: float = 0.0
    """Adam's, likewise: a feature with less gradient than this over the log moves slowly."""
    max_gradient_norm: float | None = None
    warmup_steps: int = 0


GIBBS = Recipe(
    learning_rate=0.2,
    batch_rows=65_536,
    epochs=2,
    min_steps=40,
    kl_strengths=(0.02, 0.15),
    refits=True,
    betas=(0.8, 0.99),
    l2=0.015,
    epsilon=0.05,
)


@dataclass(frozen=True)
class Overrides:
    """What the user chose; None leaves a choice to the recipe."""

    published: bool = False
    steps: int | None = None
    epochs: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    kl: float | None = None
    clip: float | None = None
    refit: bool | None = None
    seed: int = 0


def make_plan(recipe: Recipe, estimator: Estimator, data: Dataset, user: Overrides) -> Plan:
    scale = max(data.reward_deviation, MIN_DEVIATION)
    holds_out = not user.published and data.training.rows > 0
    rows = data.training.rows if holds_out else data.rows
    batch_rows = user.batch_size or recipe.batch_rows
    if user.published:
        objectives = [Objective(estimator)]
    else:
        # The +R objectives are nothing but their normaliser, so only they keep it.
        safe = estimator.without_reweighting() if estimator.uses_reward_model else estimator
        strengths = [scale * kl for kl in recipe.kl_strengths] if user.kl is None else [user.kl]
        l2 = recipe.l2 * scale / rows
        objectives = [Objective(safe, user.clip or CLIP, kl, l2) for kl in strengths]
    if objectives[0].estimator.reweighted and min(batch_rows, rows) < 2:
        raise CflError(
            f"{estimator.name} normalises its weights over a batch, so on a batch of one row its "
            "gradient is zero. Use a --batch-size of 2 or more, and a log of several rows."
        )
    steps_per_epoch = -(-rows // batch_rows)
    steps = user.steps or (
        max(1, round(user.epochs * steps_per_epoch))
        if user.epochs
        else max(recipe.min_steps, recipe.epochs * steps_per_epoch)
    )
    schedule = Schedule(
        steps,
        user.learning_rate or recipe.learning_rate,
        judge_every=max(1, steps // JUDGEMENTS),
        seed=user.seed,
        betas=recipe.betas,
        max_gradient_norm=recipe.max_gradient_norm,
        warmup_steps=recipe.warmup_steps,
    )
    if recipe.epsilon and not user.published:
        schedule = replace(schedule, epsilon=recipe.epsilon * scale / rows)
    refits = recipe.refits if user.refit is None else user.refit
    return Plan(objectives, schedule, batch_rows, holds_out, refits)
