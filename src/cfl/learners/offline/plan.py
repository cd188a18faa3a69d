"""What offline learning optimises, and with which safeguards against degenerating."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cfl.errors import CflError, warn
from cfl.estimators.formula import ESTIMATORS, Estimator, estimator_for
from cfl.evaluation.verdicts.no_verdict import HEAVY_WEIGHTS, WEIGHT_LIMITS
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.feedback_losses.feedback_objective import FeedbackObjective
from cfl.learners.offline.objective import DEFAULT_CLIP, Objective
from cfl.learners.recipes import Schedule, TrainingOptions, recipe_for
from cfl.rewards.base import BLIND, FULL

# The weight of `Objective.imitation`, in units of the rewards' standard deviation.
IMITATION = 0.5


@dataclass(frozen=True)
class OfflineOptions(TrainingOptions):
    """The user's options for `learn`. None leaves a choice to the plan."""

    estimator: str | None = None
    published: bool = False
    kl: float | None = None
    clip: float | None = None
    refit: bool | None = None
    direct_candidates: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.published and (self.kl is not None or self.clip is not None):
            raise CflError(
                "The published objectives have no --kl and no --clip. Leave one side out."
            )


@dataclass(frozen=True)
class Safeguards:
    """The defaults for one kind of parameters.

    Penalties are in units of the rewards' standard deviation, so stars, clicks and BLEU fare alike.
    """

    kl: tuple[float, ...] = (0.02,)
    """The strengths to choose among. With a single one, a reranker gains less by `cdr`."""
    epsilon: float | None = None
    """Adam's, on the sum over rows. A feature moves slowly while its summed gradient is below
    this. Without it, a reranker fits single rows, and on TED's lists learns nothing."""
    reweighted_slowdown: float = 1.0
    """Reweighted objectives collapse within a few large steps, so they take smaller ones."""
    single_pass_speedup: float = 1.0
    """Applies where only marks or preferences teach. Steps as large would wreck what the ratings'
    objective learns, and with corrections a network would forget other domains."""
    max_rows_to_refit: float = 5000
    """A network takes as long again, which pays only while a fifth of the rows is much to lose."""


# By `Trainable.trains`. Other networks take the defaults.
SAFEGUARDS = {
    "gibbs": Safeguards(
        kl=(0.02, 0.15),
        epsilon=0.05,
        reweighted_slowdown=3,
        max_rows_to_refit=math.inf,
    ),
    "adapter": Safeguards(single_pass_speedup=2),
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The runs of the optimiser that one fit makes."""

    objectives: Sequence[Objective]
    """One for each run. They differ only in their KL strength."""
    schedule: Schedule
    stops_trailing_runs: bool
    holds_out: bool
    has_references: bool
    refits: bool
    """Whether the best run is repeated with the held-out rows too."""
    feedback: FeedbackObjective | None
    feedback_weight: float
    """The weight of one correction, mark or preference, beside the mean over a step's rows."""


def default_estimator(data: Dataset, logs: RatedLogs) -> Estimator:
    """Give `dr` if the logs have propensities that can be trusted, and otherwise `dc`."""
    # Only imported propensities can be in another space than the policy's probabilities.
    is_imported = any(log.manifest.support == "unknown" for log in logs)
    if logs.are_stochastic and is_imported:
        weight = data.starting_weight()
        if not weight <= WEIGHT_LIMITS[1]:
            warn(
                f"The mean weight is {weight:.3g}, where it should be 1: {HEAVY_WEIGHTS}. Unless "
                "--estimator says otherwise, the propensities are not used."
            )
            return ESTIMATORS["dc"]
    return estimator_for(None, logs.are_stochastic)


def make_plan(
    estimator: Estimator,
    data: Dataset,
    options: OfflineOptions,
    *,
    feedback: FeedbackObjective | None = None,
    uses_ratings: bool = True,
    has_outside_lists: bool = False,
    has_references: bool = False,
) -> Plan:
    """Plan the optimisation of `estimator`, or of the one that the options name, on these data.

    `has_references` says that BLEU on a validation set will choose the step.
    """
    if options.estimator:
        estimator = ESTIMATORS[options.estimator]
    trainable = data.policy.trainable
    recipe = recipe_for("offline", trainable, options)
    safeguards = SAFEGUARDS.get(trainable.trains, Safeguards())
    holds_out = not options.published and data.training.rows > 0
    rows = data.rows(with_held_out=not holds_out)

    objectives = [Objective(estimator)]
    if not options.published:
        imitates = has_outside_lists and uses_ratings and not data.policy.scorer
        scale = data.reward_deviation
        strengths = [scale * kl for kl in safeguards.kl] if options.kl is None else [options.kl]
        objectives = [
            Objective(
                # The +R objectives are nothing but their normaliser, so only they keep it.
                estimator.without_reweighting() if estimator.uses_reward_model else estimator,
                clip=options.clip or DEFAULT_CLIP,
                kl=kl,
                prediction_column=BLIND if holds_out else FULL,
                uses_ratings=uses_ratings,
                imitation=IMITATION * scale if imitates else 0.0,
            )
            for kl in strengths
        ]
    if objectives[0].estimator.reweighted and min(recipe.batch_rows, rows) < 2:
        raise CflError(
            f"{estimator.name} normalises its weights over a batch, so on a batch of one row its "
            "gradient is zero. Use a --batch-size of 2 or more, and a log of several rows."
        )

    rate, epsilon, max_norm = recipe.learning_rate, recipe.epsilon, recipe.max_gradient_norm
    if safeguards.epsilon and not options.published:
        epsilon = safeguards.epsilon * data.reward_deviation / rows
    if objectives[0].estimator.reweighted and not options.published:
        rate /= safeguards.reweighted_slowdown
    if feedback and not (uses_ratings or feedback.repeats):
        rate *= safeguards.single_pass_speedup
    if feedback and max_norm:
        # Clipping follows the feedback's own scale, so that the ratings' scale changes nothing.
        max_norm *= feedback.scale
    feedback_rows = feedback.rows_per_epoch(with_held_out=not holds_out) if feedback else 0
    steps = recipe.steps(max(rows, feedback_rows), options)
    tuned = replace(
        recipe,
        learning_rate=options.learning_rate or rate,
        epsilon=epsilon,
        max_gradient_norm=max_norm,
        # A reranker is quick to validate, and a published objective peaks within a few steps.
        validations=steps if has_references and data.policy.scorer else recipe.validations,
    )
    # A falling rate averages the last iterates, which a noisy score would only undo.
    prefers_last = recipe.decays and not has_references
    schedule = tuned.schedule(steps, options.seed, prefers_last)
    sets_length = options.steps or options.epochs or options.published or has_references
    stops_early = bool(data.policy.scorer) and not sets_length
    # With propensities the score is noisier, and often peaks after a dip.
    stops_at_decline = stops_early and not estimator.uses_propensity and estimator.uses_feedback

    most_rows = max(data.rows(), feedback.most_rows() if feedback else 0)
    refits = most_rows <= safeguards.max_rows_to_refit if options.refit is None else options.refit
    return Plan(
        objectives=objectives,
        schedule=replace(schedule, stops_at_decline=stops_at_decline),
        stops_trailing_runs=stops_early,
        holds_out=holds_out,
        has_references=has_references,
        refits=refits and holds_out,
        feedback=feedback,
        feedback_weight=feedback.scale / min(recipe.batch_rows, rows) if feedback else 0.0,
    )
