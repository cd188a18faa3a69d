"""From the policy that a user names to the one that learns."""

from collections.abc import Sequence
from typing import cast

from cfl.errors import CflError
from cfl.learners.recipes import TrainingOptions
from cfl.logging.current import open_log
from cfl.logging.lists import with_logged_lists
from cfl.policies.base import Policy, add_candidates
from cfl.policies.gibbs import GibbsPolicy, reranker_of
from cfl.policies.neural import NeuralPolicy, network_of
from cfl.records import Input, Location
from cfl.runtime.devices import seeded
from cfl.storage.formats import is_log


def learning_reranker(
    start: Policy, inputs: Sequence[Input], user: TrainingOptions, alpha: float | None = None
) -> tuple[GibbsPolicy, Sequence[Input]]:
    """A Gibbs policy that is ready to learn, and the inputs with their lists."""
    if user.lora_rank is not None:
        raise CflError("--lora-rank is for networks. Add --family neural.")
    policy, listed = reranker_of(start, add_candidates(start.decoder, inputs), alpha)
    policy.start_learning(listed)
    return policy, listed


def learning_network(start: Policy, family: str, user: TrainingOptions) -> NeuralPolicy:
    if (policy := network_of(start)) is None:
        raise CflError(start.decoder.without_network.format(family=family))
    if policy.family != family:
        raise CflError(
            f"This network is of the family {policy.family}. Use --family {policy.family}."
        )
    with seeded(user.seed, policy.device):
        policy.network.unfreeze(user.lora_rank)
    return policy


def with_known_lists(given: object, start: Policy, inputs: Sequence[Input]) -> Sequence[Input]:
    """Where the policy was `given` as a log, spare decoding the sources that the log holds."""
    if not is_log(given) or all(item.candidates for item in inputs):
        return inputs
    return list(with_logged_lists(lambda: inputs, open_log(cast(Location, given)), start))
