"""From the sums of a log to a policy's value, and whether it is safe to ship."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from cfl.estimators.intervals import ConfidenceLevel, Estimate, Interval, mean_reward, weighted_mean
from cfl.estimators.moments import DIRECT, WEIGHTED_REWARD, Moments
from cfl.estimators.raters import difference_within_raters
from cfl.estimators.table import DETERMINISTIC_TWIN, ESTIMATORS
from cfl.evaluation.doubts import too_few_clusters, too_little_overlap, unsound_weights
from cfl.evaluation.rating_rates import RateGap
from cfl.evaluation.shrinking import gain_within_sources, shrink
from cfl.logging.scale import Scale
from cfl.records import RATER

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
SHRUNK = "shrunk"
# So many standard errors beyond the margin give a difference four chances in five of showing.
POWER = 0.84
# Arms that differ in what the log shows are taken to differ half as much again in what it does not.
HIDDEN_SHARE = 0.5
SAME_RATINGS = "The two do not differ on any rated row."
TO_SETTLE_DETERMINISTIC = (
    "To settle it, have a few hundred outputs rated with cfl review, explore on a tenth of the "
    "traffic, or run an A/B test."
)


@dataclass(frozen=True)
class Assessment:
    rows: int
    ess: float
    mean_weight: float
    max_weight: float
    logging_value: Interval
    estimates: dict[str, Interval]
    recommended: str | None
    """The estimate to quote."""
    differences: dict[str, Interval]
    """From the incumbent, or from the baseline if one was given."""
    difference: Interval | None
    """The one that the verdict rests on; its interval is always the robust one."""
    verdict: str
    reason: str
    bounds: tuple[float, float] | None = None
    """On a deterministic log: the value if every unseen output were rated 0, and if 1."""
    notes: list[str] = field(default_factory=list)
    baseline_value: float | None = None
    """What `difference` is measured from."""
    ratings_needed: int | None = None
    """About how many more would settle it, where nothing but their number stands in the way."""
    baseline_interval: Interval | None = None
    """Of `baseline_value`, where that is not the mean of the logged ratings."""


@dataclass(frozen=True)
class VerdictCriteria:
    """How sure a verdict must be, and how it is told."""

    level: ConfidenceLevel = field(default_factory=ConfidenceLevel)
    robust: bool = True
    """Which intervals to show. The verdict always uses the robust one."""
    scale: Scale = field(default_factory=Scale)
    clusters: Sequence[str] = ()
    inflation: float = 1.0
    """Of the standard errors, where the ratings were adjusted by a fit."""
    pairs: float = 1
    """How many pairs of systems or groups are compared."""

    def value(self, estimate: Estimate) -> Interval:
        return _within(estimate.widened(self.inflation).interval(self.level, self.robust), 0, 1)

    def gain(self, estimate: Estimate) -> Interval:
        return _within(estimate.widened(self.inflation).interval(self.level, self.robust), -1, 1)

    def decide(
        self, gain: Estimate, ratings: int, doubt: str | None = None, wary: Estimate | None = None
    ) -> dict[str, Any]:
        """The fields of an `Assessment` that hold its verdict.

        `wary` is the same gain, with allowance for a difference in the rates of rating.
        """
        strict = replace(self, robust=True)
        plain, found = strict.gain(gain), strict.gain(wary or gain)
        if doubt:
            return {"difference": found, "verdict": CANNOT_TELL, "reason": doubt}
        low, high = (
            self.scale.gain(end, found.high - found.low) for end in (found.low, found.high)
        )
        span = f"The {100 * self.level.confidence:g}% interval of the difference, {low} to {high},"
        verdict, needed = CANNOT_TELL, None
        if abs(gain.value) + gain.error < 1e-12:
            reason = SAME_RATINGS
        elif found.low > 0 or found.high < 0:
            verdict = BETTER if found.low > 0 else WORSE
            reason = f"{span} lies {'above' if found.low > 0 else 'below'} zero."
        elif wary and (plain.low > 0 or plain.high < 0):
            reason = (
                "The rates of rating differ, and the ratings that are missing could explain the "
                "difference. More of the same will not settle it: have a random sample of both "
                "systems' outputs rated."
            )
        else:
            needed, advice = self._what_would_settle(gain, plain, ratings)
            reason = f"{span} includes zero. {advice}"
        return {"difference": found, "verdict": verdict, "reason": reason, "ratings_needed": needed}

    def _what_would_settle(self, gain: Estimate, found: Interval, ratings: int) -> tuple[int, str]:
        """For the difference that was seen or, if that is tiny, for a third of the margin."""
        margin = found.value - found.low if found.value >= 0 else found.high - found.value
        size = max(abs(found.value), margin / 3, 1e-9)
        error, growth = margin / self.level.quantile(gain.rows), 1.0
        for _ in range(3):
            growth = ((self.level.quantile(gain.rows * growth) + POWER) * error / size) ** 2
        needed = int(float(f"{max(ratings * (growth - 1), 10):.2g}"))
        units = ["raters" if name == RATER else f"values of {name}" for name in self.clusters]
        spread = f", from new {' and '.join(units)}," if units else ""
        shown = self.scale.gain(size, size).lstrip("+")
        return needed, f"About {needed:,} more ratings{spread} would show a difference of {shown}."


@dataclass(frozen=True)
class Side:
    """One system's sums over the rated rows and, where some are unrated, over all that count."""

    rated: Moments
    asked: Moments | None = None


def assess(
    target: Side,
    has_direct: bool,
    standard: VerdictCriteria,
    baseline: Side | None = None,
    unrated_share: float = 1.0,
) -> Assessment:
    """Judge a target policy on a stochastic log. `has_direct` says that a model rated outputs."""
    moments = target.rated
    has_control = has_direct or bool(moments.products[DIRECT, DIRECT] > 1e-20)
    names = [name for name in DETERMINISTIC_TWIN if has_control or ESTIMATORS[name].control == 0]
    names, basis = names + ["dm"] * has_direct, "dr" if has_control else "ips-r"
    logged = mean_reward(moments)
    values = {name: Estimate.of(ESTIMATORS[name], moments) for name in names}
    others = {n: Estimate.of(ESTIMATORS[n], baseline.rated) if baseline else logged for n in names}
    estimates = {name: standard.value(value) for name, value in values.items()}
    gain = values[basis].value - logged.value if has_direct else gain_within_sources(moments)
    shrunk, usual = logged.value + shrink(gain, moments), estimates[basis]
    estimates[SHRUNK] = Interval(shrunk, min(usual.low, shrunk), max(usual.high, shrunk))
    notes = [
        f"{name} lies outside [0, 1]. It is shown as it is: the weights are too uneven for it."
        for name, estimate in estimates.items()
        if not -1e-9 <= estimate.value <= 1 + 1e-9
    ]
    if has_direct:
        notes.append("dm's interval leaves out the reward model's own error.")
    doubt = unsound_weights(moments, target.asked, "target")
    if baseline and not doubt:
        doubt = unsound_weights(baseline.rated, baseline.asked, "other side")
    if baseline and not baseline.rated.products[DIRECT, DIRECT]:
        others.pop("dm", None)
    gap = None
    if target.asked and not doubt:
        rate = partial(Estimate.of, ESTIMATORS["ips-r"])
        theirs = rate(baseline.asked) if baseline and baseline.asked else mean_reward(target.asked)
        gap = RateGap.of(rate(target.asked), theirs, standard.pairs, unrated_share)
    found = Assessment(
        *_weights(moments),
        standard.value(logged),
        estimates,
        SHRUNK,
        {name: standard.gain(values[name] - others[name]) for name in others},
        **standard.decide(
            values[basis] - others[basis],
            moments.rows,
            doubt,
            _wary(gap, values[basis], others[basis]),
        ),
        notes=notes + _rate_notes(gap),
        baseline_value=others[basis].value,
        baseline_interval=standard.value(others[basis]) if baseline else None,
    )
    return _unless_few(found, too_few_clusters(moments, standard.clusters))


def assess_deterministic(
    target: Moments, has_direct: bool, standard: VerdictCriteria
) -> Assessment:
    """A log that never explored shows only how the target does where it agrees with the log."""
    known = (target.sums[WEIGHTED_REWARD] / target.rows).item() * target.max_weight
    unseen = max(0.0, 1 - target.mean_weight)
    bounds, estimates, notes = (known, known + unseen), {}, []
    if has_direct:
        guess = ESTIMATORS["dm"].value(target).item()
        estimates["dm"] = Interval(guess, min(guess, bounds[0]), max(guess, bounds[1]))
        notes.append("dm is the reward model's guess. Only the bounds limit its error.")
    reason = (
        f"The log is deterministic. {unseen:.0%} of what the target would show was never shown, "
        f"and nothing in the log says how it would be rated. {TO_SETTLE_DETERMINISTIC}"
    )
    if unseen < 1e-9:
        reason = "The log is deterministic, and the target shows the logged output on every row."
    logged = standard.value(mean_reward(target))
    return Assessment(
        *_weights(target), logged, estimates, None, {}, None, CANNOT_TELL, reason, bounds, notes
    )


def assess_ab_test(
    tested: Side,
    control: Side,
    standard: VerdictCriteria,
    most_uneven: str | None = None,
    head_start: float = 0.0,
) -> Assessment:
    """Compare two sets of rows, whose weights make them alike. See `Adjustment` for the rest."""
    ours, theirs = weighted_mean(tested.rated), weighted_mean(control.rated)
    gain, gap, wary = ours - theirs, None, None
    if RATER in standard.clusters:
        gain = difference_within_raters(tested.rated, control.rated)
    hidden = HIDDEN_SHARE * head_start
    gain = replace(gain, missing=(max(hidden, 0), max(-hidden, 0)))
    doubt = too_little_overlap(tested.rated, control.rated, most_uneven)
    if (tested.asked or control.asked) and not doubt:
        gap = RateGap.of(_rate_of(tested), _rate_of(control), standard.pairs)
    if allowed := _wary(gap, ours, theirs):
        wary = replace(gain, missing=tuple(np.add(gain.missing, allowed.missing).tolist()))
    our_mean, their_mean = mean_reward(tested.rated), mean_reward(control.rated)
    notes = _rate_notes(gap)
    if abs(our_mean.value - their_mean.value - gain.value) > gain.error / 2 and not doubt:
        notes.append("The difference compares like with like. The two means are as logged.")
    if head_start and not doubt:
        easier = "first" if head_start > 0 else "second"
        notes.append(
            f"The {easier} of the two had easier requests than chance explains, as when one arm "
            "loses its slow ones. The interval allows for more of that than the log can show."
        )
    found = Assessment(
        tested.rated.rows,
        tested.rated.effective_sample_size,
        1.0,
        1.0,
        standard.value(their_mean),
        {"mean": standard.value(our_mean)},
        "mean",
        {"mean": standard.gain(gain)},
        **standard.decide(gain, tested.rated.rows + control.rated.rows, doubt, wary),
        notes=notes,
        baseline_value=their_mean.value,
    )
    if doubt:
        found = replace(found, differences={}, difference=None)
    few = (too_few_clusters(side.rated, standard.clusters) for side in (tested, control))
    return _unless_few(found, next(filter(None, few), None))


def no_estimate(reason: str) -> Assessment:
    unknown = Interval(math.nan, 0.0, 1.0)
    return Assessment(0, 0.0, math.nan, math.nan, unknown, {}, None, {}, None, CANNOT_TELL, reason)


def _rate_of(side: Side) -> Estimate:
    if side.asked:
        return weighted_mean(side.asked)
    return replace(mean_reward(side.rated).widened(0.0), value=1.0)


def _wary(gap: RateGap | None, target: Estimate, other: Estimate) -> Estimate | None:
    return operator.sub(*gap.allowed_for(target, other)) if gap else None


def _rate_notes(gap: RateGap | None) -> list[str]:
    if gap is None:
        return []
    return [
        f"The rates of rating differ: {gap}. The verdict's interval allows for the missing "
        "ratings being all good or all bad."
    ]


def _unless_few(found: Assessment, reason: str | None) -> Assessment:
    """So few clusters say next to nothing about their own spread, so no interval is given."""
    if reason is None:
        return found
    estimates = {
        name: _within(Interval(one.value, -math.inf, math.inf), 0, 1)
        for name, one in found.estimates.items()
    }
    logged = Interval(found.logging_value.value, 0.0, 1.0)
    found = replace(
        found, logging_value=logged, estimates=estimates, differences={}, baseline_interval=None
    )
    return replace(found, difference=None, verdict=CANNOT_TELL, reason=reason, ratings_needed=None)


def _weights(moments: Moments) -> tuple[int, float, float, float]:
    return moments.rows, moments.effective_sample_size, moments.mean_weight, moments.max_weight


def _within(interval: Interval, floor: float, ceiling: float) -> Interval:
    """Cut an interval to what is possible, though never so far that it loses its own value."""
    low = max(interval.low, min(floor, interval.value))
    return replace(interval, low=low, high=min(interval.high, max(ceiling, interval.value)))
