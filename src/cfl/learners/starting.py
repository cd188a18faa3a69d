"""From the policy that a user names to the one that learns."""

from collections.abc import Sequence
from typing import cast

from cfl.errors import CflError
from cfl.features.space import Features, FeatureSpace
from cfl.learners.recipes import TrainingOptions
from cfl.logging.current import open_log
from cfl.logging.lists import with_logged_lists
from cfl.policies.drawing import Exploration
from cfl.policies.gibbs import CALIBRATION_INPUTS, GibbsRanker
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.policies.variants import decoder_alone, gibbs_of, with_ranker
from cfl.records import Input, Location
from cfl.runtime.devices import seeded
from cfl.storage.formats import is_log


def default_family(start: Policy) -> str:
    """A network that has learned before goes on learning, and anything else is reranked."""
    if start.scorer is None and start.neural_decoder and start.neural_decoder.network.has_learned:
        return start.family
    return GibbsRanker.family


def learning_reranker(
    start: Policy, inputs: Sequence[Input], user: TrainingOptions, alpha: float | None = None
) -> tuple[Policy, Sequence[Input]]:
    """A policy with a Gibbs ranker that is ready to learn, and the inputs with their lists."""
    if user.lora_rank is not None:
        raise CflError("--lora-rank is for networks. Add --family neural.")
    policy, listed = with_ranker(start, start.with_candidates(inputs), alpha)
    policy.draw = Exploration()
    ranker = gibbs_of(policy)
    if ranker.space is None:
        ranker.use(FeatureSpace.fit(Features(listed[:CALIBRATION_INPUTS])))
    return policy, listed


def learning_network(
    start: Policy, family: str, user: TrainingOptions
) -> tuple[Policy, NeuralDecoder]:
    """A policy that is the start's network alone, and that network, ready to learn."""
    network = start.neural_decoder
    if network is None:
        raise CflError(start.decoder.without_network.format(family=family))
    if network.family != family:
        raise CflError(
            f"This network is of the family {network.family}. Use --family {network.family}."
        )
    with seeded(user.seed, network.device):
        network.network.unfreeze(user.lora_rank)
    return decoder_alone(start), network


def with_known_lists(given: object, start: Policy, inputs: Sequence[Input]) -> Sequence[Input]:
    """Where the policy was `given` as a log, spare decoding the sources that the log holds."""
    if not is_log(given) or all(item.candidates for item in inputs):
        return inputs
    return list(with_logged_lists(lambda: inputs, open_log(cast(Location, given)), start))
