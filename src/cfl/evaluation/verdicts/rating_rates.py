"""Whether two systems get rated equally often, and what the missing ratings could change."""

from dataclasses import dataclass, replace

from cfl.estimators.intervals import ConfidenceLevel, Estimate, Leeway

RATES_DIFFER = "The rates of rating differ"


@dataclass(frozen=True)
class RateGap:
    """The shares of two systems' requests that are rated, where they clearly differ."""

    target: float
    baseline: float
    relative_error: float

    @property
    def note(self) -> str:
        return (
            f"{RATES_DIFFER}: {self.target:.1%} of the requests, against {self.baseline:.1%}. The "
            "verdict's interval allows for the missing ratings being all good or all bad."
        )

    def bounded_gain(self, target: Estimate, baseline: Estimate) -> Estimate:
        """Subtract two values, where the ratings that one lacks could be all bad or all good.

        These are Lee's bounds: whoever rated the less rated system would have rated the other too.
        """
        if self.target < self.baseline:
            return self._bounded(target, self.target / self.baseline) - baseline
        return target - self._bounded(baseline, self.baseline / self.target)

    def _bounded(self, estimate: Estimate, relative_rate: float) -> Estimate:
        lacking_share = min((1 - relative_rate) * (1 + self.relative_error), 1.0)
        lacking, missing = Leeway.for_share(lacking_share, estimate.value), estimate.missing
        larger = Leeway(max(missing.down, lacking.down), max(missing.up, lacking.up))
        return replace(estimate, missing=larger)


def find_rate_gap(
    target: Estimate, baseline: Estimate, pairs: float, unrated_share: float = 1.0
) -> RateGap | None:
    """Compare two rates of rating, among the rated rows and this share of the unrated ones.

    So many `pairs` of rates are compared, any of which could raise a false alarm.
    """
    gap = (target - baseline).interval(ConfidenceLevel().shared_by(pairs), robust=False)
    if not (gap.low > 1e-9 or gap.high < -1e-9):
        return None

    def among_all_rows(rate: Estimate) -> float:
        return rate.value * unrated_share / (1 - rate.value * (1 - unrated_share))

    relative_error = (gap.high - gap.low) / (4 * abs(gap.value))
    return RateGap(among_all_rows(target), among_all_rows(baseline), relative_error)
