"""Whether two systems get rated equally often, and what the missing ratings could change."""

from dataclasses import dataclass, replace

from cfl.estimators.intervals import ConfidenceLevel, Estimate


@dataclass(frozen=True)
class RateGap:
    """The shares of requests that are rated, where they clearly differ."""

    target: float
    other: float
    relative_error: float

    @classmethod
    def of(
        cls, target: Estimate, other: Estimate, pairs: float, unrated_share: float = 1.0
    ) -> "RateGap | None":
        """The estimates are of rates among the rated rows and this share of the unrated ones.

        So many `pairs` of rates are compared, any of which could raise a false alarm.
        """
        gap = (target - other).interval(ConfidenceLevel().shared_by(pairs), robust=False)
        if not (gap.low > 1e-9 or gap.high < -1e-9):
            return None
        ours, theirs = (
            rate * unrated_share / (1 - rate * (1 - unrated_share))
            for rate in (target.value, other.value)
        )
        return cls(ours, theirs, (gap.high - gap.low) / (4 * abs(gap.value)))

    def __str__(self) -> str:
        return f"{self.target:.1%} of the requests, against {self.other:.1%}"

    def allowed_for(self, target: Estimate, other: Estimate) -> tuple[Estimate, Estimate]:
        """The side that is rated less often lacks some ratings, which could be all bad or all good.

        These are Lee's bounds: whoever rated that side would have rated the other too.
        """
        rates = sorted([self.target, self.other])
        lacking = min((1 - rates[0] / rates[1]) * (1 + self.relative_error), 1.0)
        quieter = target if self.target < self.other else other
        value, (down, up) = min(max(quieter.value, 0.0), 1.0), quieter.missing
        room = max(down, lacking * value), max(up, lacking * (1 - value))
        widened = replace(quieter, missing=room)
        return (widened, other) if quieter is target else (target, widened)
