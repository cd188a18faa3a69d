"""What keeps offline learning from degenerating, unless the published objective is asked for."""

import math
from dataclasses import dataclass, replace

from cfl.errors import CflError, warn
from cfl.estimators.table import Estimator
from cfl.evaluation.doubts import HEAVY_WEIGHTS, WEIGHT_LIMITS
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.feedback_losses.objective import FeedbackObjective
from cfl.learners.offline.learner import Plan
from cfl.learners.offline.objective import Objective
from cfl.learners.recipes import TrainingOptions, recipe_for

CLIP = 2.0


@dataclass(frozen=True)
class Penalties:
    """In units of the rewards' standard deviation, so that stars, clicks and BLEU fare alike."""

    kl: tuple[float, ...] = (0.02,)
    """The strengths to choose among."""
    l2: float = 0.0
    """It applies to the sum over rows, so it fades as the log grows."""
    epsilon: float | None = None
    """Likewise. Adam moves a feature slowly while its summed gradient is below this, which keeps
    it from fitting a single row."""
    reweighted_slowdown: float = 1.0
    """Reweighted objectives collapse within a few large steps, so they take smaller ones."""
    most_rows_to_refit: float = 5000
    """A network takes as long again, which pays only while a fifth of the rows is much to lose."""
    lessons_speedup: float = 1.0
    """Where lessons alone teach, each once. Steps as large would wreck what the ratings' objective
    learns, and with corrections the network would forget other domains."""
    averages_refit: bool = True
    """From ratings, a network's two runs differ much by chance, and their mean does better."""


# By `Trainable.trains`. Other networks take the defaults.
PENALTIES = {
    "gibbs": Penalties(
        (0.02, 0.15),
        0.015,
        0.05,
        reweighted_slowdown=3,
        most_rows_to_refit=math.inf,
        averages_refit=False,
    ),
    "adapter": Penalties(lessons_speedup=2),
}


@dataclass(frozen=True)
class Safeguards:
    published: bool = False
    kl: float | None = None
    clip: float | None = None
    refit: bool | None = None

    def __post_init__(self) -> None:
        if self.published and (self.kl is not None or self.clip is not None):
            raise CflError(
                "The published objectives have no --kl and no --clip. Leave one side out."
            )


def make_plan(
    estimator: Estimator,
    data: Dataset,
    user: TrainingOptions,
    guards: Safeguards,
    feedback_objective: FeedbackObjective | None = None,
    uses_ratings: bool = True,
) -> Plan:
    recipe = recipe_for("offline", data.policy.trainable, user)
    penalties = PENALTIES.get(data.policy.trainable.trains, Penalties())
    holds_out = not guards.published and data.training.rows > 0
    rows = data.training.rows if holds_out else data.rows
    objectives = [Objective(estimator)]
    if not guards.published:
        scale = data.reward_deviation
        # The +R objectives are nothing but their normaliser, so only they keep it.
        safe = estimator.without_reweighting() if estimator.uses_reward_model else estimator
        defaults = [scale * kl for kl in penalties.kl]
        l2 = penalties.l2 * scale / rows
        strengths = defaults if guards.kl is None else [guards.kl]
        objectives = [
            Objective(safe, guards.clip or CLIP, kl, l2, uses_value=uses_ratings)
            for kl in strengths
        ]
        if penalties.epsilon:
            recipe = replace(recipe, epsilon=penalties.epsilon * scale / rows)
        if safe.reweighted and user.learning_rate is None:
            slower = recipe.learning_rate / penalties.reweighted_slowdown
            recipe = replace(recipe, learning_rate=slower)
    if objectives[0].estimator.reweighted and min(recipe.batch_rows, rows) < 2:
        raise CflError(
            f"{estimator.name} normalises its weights over a batch, so on a batch of one row its "
            "gradient is zero. Use a --batch-size of 2 or more, and a log of several rows."
        )
    feedback_items = (
        [sum(p.rows for p in c.parts(True)) for c in feedback_objective.courses]
        if feedback_objective
        else []
    )
    is_small = max([data.rows, *feedback_items]) <= penalties.most_rows_to_refit
    refits = is_small if guards.refit is None else guards.refit
    plan = Plan(objectives, recipe.schedule(rows, user), recipe.batch_rows, holds_out, refits)
    if feedback_objective is None:
        return replace(plan, averages_refit=penalties.averages_refit)
    repeats = any(course.most_passes > 1 for course in feedback_objective.courses)
    if not (uses_ratings or repeats) and user.learning_rate is None:
        recipe = replace(recipe, learning_rate=recipe.learning_rate * penalties.lessons_speedup)
    # Clipping follows the lessons' own scale, so that the ratings' scale changes nothing.
    norm = recipe.max_gradient_norm and recipe.max_gradient_norm * feedback_objective.scale
    longest = max(rows, feedback_objective.rows_an_epoch(not holds_out))
    schedule = replace(recipe, max_gradient_norm=norm).schedule(longest, user)
    weight = feedback_objective.scale / min(recipe.batch_rows, rows)
    return replace(
        plan, schedule=schedule, feedback_objective=feedback_objective, lesson_weight=weight
    )


def weights_are_sound(data: Dataset, logs: RatedLogs) -> bool:
    """Only imported propensities can be in another space than the policy's probabilities."""
    is_imported = any(log.manifest.support == "unknown" for log in logs)
    if not is_imported or (weight := data.starting_weight()) <= WEIGHT_LIMITS[1]:
        return True
    warn(
        f"The mean weight is {weight:.3g}, where it should be 1: {HEAVY_WEIGHTS}. Unless "
        "--estimator says otherwise, the propensities are not used."
    )
    return False
