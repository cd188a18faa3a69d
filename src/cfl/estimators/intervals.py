"""Estimates with their intervals."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from scipy.special import ndtr, ndtri

from cfl.estimators.cluster_errors import ClusterErrors
from cfl.estimators.formula import ESTIMATORS, Estimator
from cfl.estimators.moments import ONE, REWARD, SOURCES, WEIGHT, Moments


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ConfidenceLevel:
    confidence: float = 0.95
    sequential: bool = False
    """Whether the interval must hold at every look at a growing log, and not only at one."""
    claims: float = 1
    """How many intervals share the error rate."""
    mixture_rows: int = 250
    """A sequential interval is relatively narrowest at about eight times this many rows."""

    def shared_by(self, claims: float) -> "ConfidenceLevel":
        """Return the level at which so many intervals all hold together."""
        return replace(self, claims=self.claims * max(claims, 1))

    def quantile(self, rows: float) -> float:
        """Return the margin in standard errors. A sequential one is Robbins's normal mixture."""
        error_rate = (1 - self.confidence) / self.claims
        if not self.sequential:
            return float(ndtri(1 - error_rate / 2))
        growth = 1 + max(rows, 1) / self.mixture_rows
        return math.sqrt(growth / (growth - 1) * math.log(growth / error_rate**2))


class Leeway(NamedTuple):
    """How far something could move a value, in each direction."""

    down: float = 0.0
    up: float = 0.0

    @classmethod
    def for_share(cls, share: float, mean: float) -> "Leeway":
        """Return how far a mean could move if this share of its ratings were all 0, or all 1."""
        mean = min(max(mean, 0.0), 1.0)
        return cls(share * mean, share * (1 - mean))


NO_LEEWAY = Leeway()


@dataclass(frozen=True)
class Estimate:
    """A value, with all that its interval needs. Subtracting two gives their paired difference."""

    value: float
    spread: ClusterErrors
    rows: float
    """The effective number, which is the clock of a sequential interval."""
    unseen: Leeway = NO_LEEWAY
    """For one more row of the largest weight."""
    missing: Leeway = NO_LEEWAY
    """For the weight, or the ratings, that the log lacks."""
    usual_error: float = 0.0
    """The standard error that it would have if its rows varied as all the log's ratings do."""

    @classmethod
    def from_moments(cls, estimator: Estimator, moments: Moments) -> "Estimate":
        """Apply an estimator to some rows' sums, and find its error by the delta method."""
        value, sums = estimator.value(moments).item(), moments.by_bucket
        # The normaliser varies with the rows too, so a constant reward has no error reweighted.
        linear = sums @ estimator.gradient(moments)
        weights = sums[..., WEIGHT] if estimator.reweighted else None
        spread = ClusterErrors.by_jackknife(linear, sums[..., ONE], weights)
        if not estimator.uses_feedback:
            return cls(value, spread, moments.rows)
        unseen = Leeway.for_share(max(moments.max_weight, 1.0) / moments.rows, value)
        if estimator.reweighted or estimator.uses_reward_model:
            missing = Leeway.for_share(_lacking_weight(moments), value)
        else:
            # Without a control, weight that the log lacks counts as reward 0 already.
            missing = Leeway(up=_lacking_weight(moments))
        rows = moments.effective_sample_size
        usual_error = math.sqrt(moments.reward_variance / max(rows, 1))
        return cls(value, spread, rows, unseen, missing, usual_error)

    @property
    def error(self) -> float:
        """The standard error, with the rows of one source as one observation."""
        return math.sqrt(self.spread.variance(SOURCES))

    def widened(self, factor: float) -> "Estimate":
        return replace(self, spread=replace(self.spread, influence=self.spread.influence * factor))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value - other.value,
            self.spread - other.spread,
            rows=min(self.rows, other.rows),
            unseen=Leeway(
                max(self.unseen.down, other.unseen.up), max(self.unseen.up, other.unseen.down)
            ),
            missing=Leeway(
                self.missing.down + other.missing.up, self.missing.up + other.missing.down
            ),
            usual_error=max(self.usual_error, other.usual_error),
        )

    def interval(self, level: ConfidenceLevel, robust: bool = True) -> Interval:
        """Return the interval. A robust one allows for skew, and for heavy rows that are unseen."""
        quantile = level.quantile(self.rows)
        margin = self.spread.margin(max(float(ndtr(-quantile)), 1e-15))
        if not robust or math.isinf(margin):
            return Interval(self.value, self.value - margin, self.value + margin)

        def robust_margin(lean: float, unseen: float) -> float:
            # The short tail takes only half of the correction.
            with_unseen = self._with_unseen(margin + min(lean, 0) / 2, unseen, quantile)
            return max(margin + lean, with_unseen)

        # Cornish and Fisher's correction for skew.
        lean = min(max(self.spread.skew * (2 * quantile**2 + 1) / 6, -margin / 2), margin / 2)
        down = robust_margin(-lean, self.unseen.down) + self.missing.down
        up = robust_margin(lean, self.unseen.up) + self.missing.up
        return Interval(self.value, self.value - down, self.value + up)

    def _with_unseen(self, margin: float, unseen: float, quantile: float) -> float:
        """The empirical likelihood's margin, where it may also put mass on an unseen row."""
        reach = unseen * quantile**2
        if reach <= margin:
            return margin
        # That gives a few rows without one bad rating half the exact bound, which is about `reach`.
        return max(reach / 2 + margin**2 / (2 * reach), min(reach, quantile * self.usual_error))


def _lacking_weight(moments: Moments) -> float:
    """How far the mean weight falls short of 1, beyond chance.

    Where the largest weight was seen only once, there may be far larger ones, so chance gets
    little credit. Where it was seen often, the shortfall is likelier to be luck.
    """
    weight = mean_weight(moments)
    errors = min(max(moments.products[WEIGHT, WEIGHT].sqrt().item(), 1.0), 3.0)
    return max(0.0, 1 - weight.value - errors * weight.error)


def _mean(moments: Moments, entry: int, scale: float = 1.0) -> Estimate:
    counts, sums = moments.by_bucket[..., ONE], moments.by_bucket[..., entry] * scale
    mean = (sums[SOURCES].sum() / moments.rows).item()
    spread = ClusterErrors.by_jackknife((sums - mean * counts) / moments.rows, counts)
    return Estimate(mean, spread, moments.rows)


def mean_weight(moments: Moments) -> Estimate:
    """Estimate the mean of w, which is 1 if the log can show whatever the target does."""
    return _mean(moments, WEIGHT, min(moments.max_weight, torch.finfo(torch.float32).max))


def mean_reward(moments: Moments) -> Estimate:
    """Estimate the value of the logging policy itself, as the plain mean of the rewards."""
    mean = _mean(moments, REWARD)
    return replace(mean, unseen=Leeway(mean.value / moments.rows, (1 - mean.value) / moments.rows))


def weighted_mean(moments: Moments) -> Estimate:
    """Estimate the mean reward as `dr` does, under weights that need not have a mean of 1."""
    mean = Estimate.from_moments(ESTIMATORS["dr"], moments)
    # The largest weight is stored as 1.
    heaviest_share = 1 / max(moments.sums[WEIGHT].item(), 1.0)
    return replace(mean, unseen=Leeway.for_share(heaviest_share, mean.value), missing=NO_LEEWAY)
