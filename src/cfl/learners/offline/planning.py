"""Which policy learns from some logs, and by what plan."""

from dataclasses import dataclass, replace
from functools import partial

from cfl.errors import CflError
from cfl.estimators.table import estimator_for
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.loop import Validator
from cfl.learners.offline.batches import Batching, network_batching, reranker_batching
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.drift import Drift, measure_drift
from cfl.learners.offline.feedback_losses.networks import NetworkFeedbackLoss
from cfl.learners.offline.feedback_losses.objective import FeedbackLoss, FeedbackObjective
from cfl.learners.offline.feedback_losses.rerankers import RerankerFeedbackLoss
from cfl.learners.offline.fresh_samples import FreshCandidates
from cfl.learners.offline.learner import Plan
from cfl.learners.offline.safeguards import Safeguards, make_plan, weights_are_sound
from cfl.learners.offline.selection import FeedbackValidation, HeldOutValidator
from cfl.learners.recipes import TrainingOptions
from cfl.learners.starting import learning_network, learning_reranker
from cfl.logging.lists import rows_for
from cfl.logging.schema import Rows
from cfl.policies.gibbs import CALIBRATION_INPUTS, GibbsRanker
from cfl.policies.policy import Policy
from cfl.policies.variants import decoder_alone, gibbs_of, with_ranker
from cfl.rewards.base import RewardModel

STORED_CANDIDATES = 16
FRESH_SAMPLES = 4
ANCHORING_ROWS, ANCHORING_CANDIDATES = 256, 6
# In units of the rewards' standard deviation.
IMITATION = 0.5


@dataclass(frozen=True)
class LearnOptions:
    """What the user chose."""

    user: TrainingOptions
    guards: Safeguards
    estimator: str | None
    direct: str | None
    direct_candidates: int | None
    has_references: bool
    """To validate on."""


def family_for(start: Policy, logs: RatedLogs, user: TrainingOptions) -> str:
    network = start.neural_decoder
    usual = network.family if network and logs.newest_rated.is_sampled_from_network else "gibbs"
    return user.family or usual


def first_rows(start: Policy, logs: RatedLogs, user: TrainingOptions) -> Rows:
    """With the lists that the learning policy will have."""
    reader = start
    if start.neural_decoder:
        reader = decoder_alone(start)
        if family_for(start, logs, user) == "gibbs":
            reader.ranker = GibbsRanker()
    head = Rows.head_of(rows_for(reader, logs.newest_rated), CALIBRATION_INPUTS)
    return replace(head, inputs=start.with_candidates(head.inputs))


def learning_policy(
    start: Policy, logs: RatedLogs, head: Rows, options: LearnOptions
) -> tuple[Policy, Batching, FeedbackLoss, Drift | None]:
    """A reranker of the start's lists, or its network where the log sampled from that."""
    user, fresh = options.user, options.direct == "fresh"
    if (family := family_for(start, logs, user)) == "gibbs":
        if fresh or options.direct_candidates:
            raise CflError(
                "--direct and --direct-candidates are for networks. Add --family neural."
            )
        reranker, batching = learning_reranker(start, head.inputs, user)[0], reranker_batching(user)
        return reranker, batching, RerankerFeedbackLoss(reranker, batching.unit_rows), None
    policy, network = learning_network(start, family, user)
    # The same α as the Gibbs policy's, so that both start with the same distribution on a list.
    network.sharpness = gibbs_of(with_ranker(start, head.inputs)[0]).alpha
    stored = None if fresh else options.direct_candidates or STORED_CANDIDATES
    drift = measure_drift(network, rows_for(start, logs.newest_rated))
    feedback_loss = NetworkFeedbackLoss(policy, network, user.tokens_a_pass(network))
    batching = network_batching(network, user, stored)
    is_usual = options.estimator in (None, estimator_for(None, logs.are_stochastic).name)
    if logs.stand_in and is_usual and not options.guards.published:
        # Its lessons tell a network all that implied ratings could, so lists only anchor it.
        few = stored and (options.direct_candidates or ANCHORING_CANDIDATES)
        share = min(ANCHORING_ROWS / logs.rated, 1.0)
        batching = replace(batching, share=share, max_candidates=few)
    return policy, batching, feedback_loss, drift


def plan_for(
    logs: RatedLogs,
    head: Rows,
    data: Dataset,
    model: RewardModel,
    feedback_objective: FeedbackObjective | None,
    uses_ratings: bool,
    options: LearnOptions,
) -> tuple[Plan, Validator | None]:
    """What to optimise, and how the held-out feedback chooses among the iterates."""
    policy, weighs = data.policy, logs.are_stochastic and weights_are_sound(data, logs)
    estimator = estimator_for(options.estimator, weighs or bool(options.estimator))
    user, guards = options.user, options.guards
    plan = make_plan(estimator, data, user, guards, feedback_objective, uses_ratings)
    if options.direct == "fresh":
        samples = options.direct_candidates or FRESH_SAMPLES
        by_text = partial(model.predict, listed=False)
        plan = replace(plan, refresh=FreshCandidates(policy, by_text, samples, user.seed))
    elif head.have_outside_lists and uses_ratings and not (policy.scorer or guards.published):
        weight = IMITATION * data.reward_deviation
        plan = replace(plan, objectives=[replace(o, imitation=weight) for o in plan.objectives])
    if options.has_references and policy.scorer:
        # A reranker is quick to validate, and a published objective peaks within a few steps.
        plan = replace(plan, schedule=replace(plan.schedule, validate_every=1))
    if options.guards.published or options.has_references:
        return plan, None
    # A falling rate averages the last iterates, which a noisy score would only undo.
    keeps_last = plan.schedule.decays
    plan = replace(plan, schedule=replace(plan.schedule, keeps_last=keeps_last))
    robust = estimator_for(None, weighs).without_reweighting()
    by_ratings = HeldOutValidator(
        policy.trainable, data.held_out, robust, ranks_iterates=not keeps_last
    )
    if feedback_objective is None:
        return plan, by_ratings
    return plan, FeedbackValidation(feedback_objective, by_ratings if uses_ratings else None)
