"""Which policy learns from some logs: a reranker of the start's lists, or its network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cfl.errors import CflError
from cfl.estimators.formula import estimator_for
from cfl.feedback.logged_lists import usable_rated_rows
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.diagnostics import Drift, measure_drift
from cfl.learners.offline.batches import Batching, reranker_batching
from cfl.learners.offline.feedback_losses.feedback_objective import FeedbackLoss
from cfl.learners.offline.feedback_losses.networks import NetworkFeedbackLoss
from cfl.learners.offline.feedback_losses.rerankers import RerankerFeedbackLoss
from cfl.learners.offline.plan import OfflineOptions
from cfl.learners.recipes import TrainingOptions, recipe_for
from cfl.learners.starting import learning_network, learning_reranker
from cfl.logging.schema import Rows
from cfl.policies.gibbs import CALIBRATION_INPUTS, GibbsRanker
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.policies.trained_on import TrainedOn
from cfl.policies.variants import decoder_alone, gibbs_of, with_ranker
from cfl.runtime import ranks

DIRECT_CANDIDATES = 16
# Where the logged lists serve only the KL term, so few rows and candidates are enough.
KL_ROWS = 256
KL_CANDIDATES = 6


@dataclass(frozen=True)
class LearningPolicy:
    """A policy that is ready to learn, with what depends on its family."""

    policy: Policy
    first_rows: Rows
    batching: Batching
    feedback_loss: FeedbackLoss
    drift: Drift | None
    trained_before: TrainedOn
    left_out_before: Sequence[str]
    """The engines that the start did not call. Learning considers them again."""


def _family(start: Policy, logs: RatedLogs, options: TrainingOptions) -> str:
    if options.family:
        return options.family
    if start.neural_decoder and logs.newest_rated.is_sampled_from_network:
        return start.neural_decoder.family
    return "gibbs"


def is_judged_by_samples(start: Policy, logs: RatedLogs, options: TrainingOptions) -> bool:
    """Say whether a network learns from logs that were all sampled token by token."""
    are_sampled = all(log.is_sampled_from_network for log in logs)
    return are_sampled and _family(start, logs, options) != "gibbs"


def first_rows(start: Policy, logs: RatedLogs, options: TrainingOptions) -> Rows:
    """Give the first rated rows of the newest log, with the lists that learning will use."""
    reader = start
    if start.neural_decoder:
        reader = decoder_alone(start)
        if _family(start, logs, options) == "gibbs":
            reader.ranker = GibbsRanker()
    rows = Rows.first_rows(usable_rated_rows(reader, logs.newest_rated), CALIBRATION_INPUTS)
    return replace(rows, inputs=start.with_candidates(rows.inputs))


def learning_policy(start: Policy, logs: RatedLogs, options: OfflineOptions) -> LearningPolicy:
    """Make `start` ready to learn: as a reranker, or as a network if the log sampled from that."""
    left_out: Sequence[str] = ()
    if start.scorer:
        left_out = gibbs_of(start).left_out
        gibbs_of(start).leave_out(())
    rows = first_rows(start, logs, options)
    family = _family(start, logs, options)
    feedback_loss: FeedbackLoss
    if family == "gibbs":
        if options.direct_candidates:
            raise CflError("--direct-candidates is for networks. Add --family neural.")
        policy, _ = learning_reranker(start, rows.inputs, options)
        batching, drift = reranker_batching(options), None
        feedback_loss = RerankerFeedbackLoss(policy, batching.unit_rows)
    else:
        policy, decoder = learning_network(start, family, options)
        # The same α as the Gibbs policy's, so that both start with the same distribution on a list.
        reranker, _ = with_ranker(start, rows.inputs)
        decoder.sharpness = gibbs_of(reranker).alpha
        batching = _network_batching(decoder, logs, options)
        drift = measure_drift(decoder, usable_rated_rows(start, logs.newest_rated))
        feedback_loss = NetworkFeedbackLoss(policy, decoder, options.tokens_per_pass(decoder))
    return LearningPolicy(
        policy=policy,
        first_rows=rows,
        batching=batching,
        feedback_loss=feedback_loss,
        drift=drift,
        trained_before=start.trained_on,
        left_out_before=left_out,
    )


def _network_batching(decoder: NeuralDecoder, logs: RatedLogs, options: OfflineOptions) -> Batching:
    candidates, share = DIRECT_CANDIDATES, 1.0
    usual = estimator_for(None, logs.are_stochastic).name
    if logs.implying_kind and options.estimator in (None, usual) and not options.published:
        # The feedback itself tells a network all that the ratings implied by it could.
        candidates, share = KL_CANDIDATES, min(KL_ROWS / logs.rated, 1.0)
    return Batching(
        unit_rows=math.ceil(recipe_for("offline", decoder, options).batch_rows / ranks.world()),
        batch_tokens=options.tokens_per_pass(decoder),
        max_candidates=options.direct_candidates or candidates,
        seed=options.seed,
        share=share,
    )
