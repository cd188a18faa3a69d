"""Signs of the two degenerate optima that Lawrence, Gajane and Riezler (2017) prove."""

from dataclasses import dataclass

from cfl.estimators.moments import WEIGHT, WEIGHTED_REWARD, Moments

# A policy has memorised the log once poorly rated outputs have this mean probability.
SATURATED = 0.85
# It has collapsed below this share of its first effective sample size, or of its first probability.
COLLAPSED_SHARE = 0.2


@dataclass(frozen=True)
class LoggedMass:
    """How a policy treats the logged outputs, from moments whose weights are π(y|x)."""

    probability: float
    """The mean of π(y|x)."""
    probability_of_poor: float
    """The same, with each row counting 1 − r."""
    effective_share: float
    """The effective sample size, divided by the number of rows."""

    @classmethod
    def from_moments(cls, moments: Moments) -> "LoggedMass":
        poor = (moments.sums[WEIGHT] - moments.sums[WEIGHTED_REWARD]).item() * moments.max_weight
        shortfall = moments.rows * (1 - moments.mean_reward)
        return cls(
            moments.mean_weight,
            poor / shortfall if shortfall > 0 else 0.0,
            moments.effective_sample_size / moments.rows,
        )


def degeneracy(before: LoggedMass, after: LoggedMass) -> str | None:
    """Compare the logging policy with the learned one, and describe any degeneracy.

    The first test is for the paper's Theorem 1, and the second for its Theorem 2.
    """
    if after.probability_of_poor > max(SATURATED, before.probability_of_poor + 0.05):
        return (
            "Degenerate policy: it memorises the log, giving even poorly rated outputs a mean "
            f"probability of {after.probability_of_poor:.2f} (at the start "
            f"{before.probability_of_poor:.2f}). Use dc or dr."
        )
    if (
        after.effective_share < COLLAPSED_SHARE * before.effective_share
        or after.probability < COLLAPSED_SHARE * before.probability
    ):
        return (
            "Degenerate policy: it flees the logged outputs. Their mean probability went from "
            f"{before.probability:.2g} to {after.probability:.2g}, and the effective share of rows "
            f"from {before.effective_share:.0%} to {after.effective_share:.0%}. "
            "Use dc or dr without --published, or a larger --kl."
        )
    return None
