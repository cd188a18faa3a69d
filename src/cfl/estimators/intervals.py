"""Estimates with their intervals."""

import math
from dataclasses import dataclass, replace

import torch
from scipy.special import ndtr, ndtri

from cfl.estimators.clusters import ClusterErrors
from cfl.estimators.moments import ONE, REWARD, SOURCES, WEIGHT, Moments
from cfl.estimators.table import ESTIMATORS, Estimator

# A sequential interval is relatively narrowest at about eight times this many rows.
MIXTURE_ROWS = 250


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

    def shared_by(self, claims: float) -> "ConfidenceLevel":
        """The level at which so many intervals all hold together."""
        return replace(self, claims=self.claims * max(claims, 1))

    def quantile(self, rows: float) -> float:
        """How many standard errors make the margin. The sequential one is Robbins's mixture."""
        error_rate = (1 - self.confidence) / self.claims
        if not self.sequential:
            return float(ndtri(1 - error_rate / 2))
        growth = 1 + max(rows, 1) / MIXTURE_ROWS
        return math.sqrt(growth / (growth - 1) * math.log(growth / error_rate**2))


@dataclass(frozen=True)
class Estimate:
    value: float
    spread: ClusterErrors
    rows: float
    """The effective number, which is the clock of a sequential interval."""
    unseen: tuple[float, float] = (0.0, 0.0)
    """How far down and up one more row of the largest weight could move the value."""
    missing: tuple[float, float] = (0.0, 0.0)
    """How far down and up the weight, or the ratings, that the log lacks could move it."""
    usual_error: float = 0.0
    """The standard error that it would have if its rows varied as all the log's ratings do."""

    @classmethod
    def of(cls, estimator: Estimator, moments: Moments) -> "Estimate":
        # The normaliser varies with the rows too, so a constant reward has no error reweighted.
        value, sums = estimator.value(moments).item(), moments.by_bucket
        weights = sums[..., WEIGHT] if estimator.reweighted else None
        spread = ClusterErrors.of(sums @ estimator.gradient(moments), sums[..., ONE], weights)
        if not estimator.uses_feedback:
            return cls(value, spread, moments.rows)
        heaviest = max(moments.max_weight, 1.0) / moments.rows
        lacking, down = _lacking_weight(moments), min(max(value, 0.0), 1.0)
        # Without a control, weight that the log lacks counts as reward 0 already.
        counted = estimator.reweighted or estimator.uses_reward_model
        return cls(
            value,
            spread,
            moments.effective_sample_size,
            (heaviest * down, heaviest * (1 - down)),
            (lacking * down, lacking * (1 - down)) if counted else (0.0, lacking),
            math.sqrt(moments.reward_variance / max(moments.effective_sample_size, 1)),
        )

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
            min(self.rows, other.rows),
            (max(self.unseen[0], other.unseen[1]), max(self.unseen[1], other.unseen[0])),
            (self.missing[0] + other.missing[1], self.missing[1] + other.missing[0]),
            max(self.usual_error, other.usual_error),
        )

    def interval(self, level: ConfidenceLevel, robust: bool = True) -> Interval:
        """The robust interval allows for skew, and for the heavy rows that a log tends to lack."""
        quantile = level.quantile(self.rows)
        margin = self.spread.margin(max(float(ndtr(-quantile)), 1e-15))
        if not robust or math.isinf(margin):
            return Interval(self.value, self.value - margin, self.value + margin)
        # Cornish and Fisher's correction, which the side of the short tail takes only half of.
        lean = min(max(self.spread.skew * (2 * quantile**2 + 1) / 6, -margin / 2), margin / 2)
        down, up = (
            max(margin + shift, self._with_unseen(margin + min(shift, 0) / 2, unseen, quantile))
            + missing
            for shift, unseen, missing in zip((-lean, lean), self.unseen, self.missing, strict=True)
        )
        return Interval(self.value, self.value - down, self.value + up)

    def _with_unseen(self, margin: float, unseen: float, quantile: float) -> float:
        """The empirical likelihood's margin, where it may also put mass on an unseen row."""
        if (reach := unseen * quantile**2) <= margin:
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
    return Estimate(
        mean, ClusterErrors.of((sums - mean * counts) / moments.rows, counts), moments.rows
    )


def mean_weight(moments: Moments) -> Estimate:
    """1 in expectation, if the log can show whatever the target does."""
    return _mean(moments, WEIGHT, min(moments.max_weight, torch.finfo(torch.float32).max))


def mean_reward(moments: Moments) -> Estimate:
    """The value of the logging policy itself."""
    mean = _mean(moments, REWARD)
    return replace(mean, unseen=(mean.value / moments.rows, (1 - mean.value) / moments.rows))


def weighted_mean(moments: Moments) -> Estimate:
    """Of the rewards less their predictions, under weights that need not have a mean of 1."""
    mean, total = Estimate.of(ESTIMATORS["dr"], moments), moments.sums[WEIGHT].item()
    # The sums hold the largest weight as 1.
    heaviest, down = 1 / max(total, 1.0), min(max(mean.value, 0.0), 1.0)
    return replace(mean, unseen=(heaviest * down, heaviest * (1 - down)), missing=(0.0, 0.0))
