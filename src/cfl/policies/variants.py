"""The same decoder with another way of choosing: from its lists, or token by token."""

from collections.abc import Sequence
from dataclasses import replace

from cfl.policies.gibbs import CALIBRATION_INPUTS, GibbsRanker, choose_alpha
from cfl.policies.policy import Policy
from cfl.policies.stages import Prompter
from cfl.records import Input


def with_ranker(
    policy: Policy, head: Sequence[Input], alpha: float | None = None
) -> tuple[Policy, Sequence[Input]]:
    """Give a policy that ranks as this one does, by a Gibbs ranker of sharpness `alpha`.

    One that has a ranker is itself changed. A new ranker without an `alpha` takes it from the
    lists of the first inputs, `head`. Those are given back, with any lists that were decoded.
    """
    if policy.scorer:
        ranker = gibbs_of(policy)
        if alpha is not None and alpha != ranker.alpha:
            ranker.sharpen(alpha)
        return policy, head
    if alpha is None:
        head = policy.with_candidates(head)
        alpha = choose_alpha(head[:CALIBRATION_INPUTS])
    return replace(policy, ranker=GibbsRanker(alpha, policy.device)), head


def gibbs_of(policy: Policy) -> GibbsRanker:
    """The ranker or router of a policy that is known to have a Gibbs one."""
    assert isinstance(policy.scorer, GibbsRanker)
    return policy.scorer


def decoder_alone(policy: Policy) -> Policy:
    """The policy without its stages that work on lists. The two share their decoder."""
    prompters = [stage for stage in policy.stages if isinstance(stage, Prompter)]
    trained_on = policy.decoder.trained_on
    return Policy(policy.decoder, stages=prompters, only_prompts=True, trained_on=trained_on)
