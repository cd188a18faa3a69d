"""From the policy that a user names to the one that learns."""

from collections.abc import Sequence
from typing import cast

from cfl.errors import CflError
from cfl.features.space import Features, FeatureSpace
from cfl.feedback.logged_lists import with_logged_lists
from cfl.learners.recipes import TrainingOptions
from cfl.logging.current import open_log
from cfl.policies.drawing import Exploration
from cfl.policies.gibbs import CALIBRATION_INPUTS, GibbsRanker
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.policies.variants import decoder_alone, gibbs_of, with_ranker
from cfl.records import Input, Location
from cfl.runtime.devices import seeded
from cfl.storage.formats import is_log


def default_family(start: Policy) -> str:
    """Give the family that learns by default: a network that has learned before, or a reranker."""
    if start.scorer is None and start.neural_decoder and start.neural_decoder.network.has_learned:
        return start.family
    return GibbsRanker.family


def learning_reranker(
    start: Policy, inputs: Sequence[Input], options: TrainingOptions, alpha: float | None = None
) -> tuple[Policy, Sequence[Input]]:
    """Give a policy with a Gibbs ranker that is ready to learn, and the inputs with their lists."""
    if options.lora_rank is not None:
        raise CflError("--lora-rank is for networks. Add --family neural.")
    policy, inputs = with_ranker(start, start.with_candidates(inputs), alpha)
    policy.draw = Exploration()
    ranker = gibbs_of(policy)
    if ranker.space is None:
        ranker.use(FeatureSpace.fit(Features(inputs[:CALIBRATION_INPUTS])))
    return policy, inputs


def learning_network(
    start: Policy, family: str, options: TrainingOptions
) -> tuple[Policy, NeuralDecoder]:
    """Give a policy that is the start's network alone, and its decoder, ready to learn."""
    decoder = start.neural_decoder
    if decoder is None:
        raise CflError(start.decoder.without_network.format(family=family))
    if decoder.family != family:
        raise CflError(
            f"This network is of the family {decoder.family}. Use --family {decoder.family}."
        )
    with seeded(options.seed, decoder.device):
        decoder.network.unfreeze(options.lora_rank)
    return decoder_alone(start), decoder


def with_known_lists(name: object, start: Policy, inputs: Sequence[Input]) -> Sequence[Input]:
    """Give the inputs the lists that a log has for them, if the start's `name` is a log."""
    if not is_log(name) or all(item.candidates for item in inputs):
        return inputs
    return list(with_logged_lists(lambda: inputs, open_log(cast(Location, name)), start))
