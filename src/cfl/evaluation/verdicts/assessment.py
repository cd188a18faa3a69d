"""From the sums of a log to a policy's value, and whether it is safe to ship."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cfl.estimators.formula import ESTIMATORS
from cfl.estimators.intervals import ConfidenceLevel, Estimate, Interval, mean_reward
from cfl.estimators.moments import DIRECT, WEIGHTED_REWARD, Moments
from cfl.evaluation.verdicts.best_guess import best_guess
from cfl.evaluation.verdicts.no_verdict import too_few_clusters, unsound_weights
from cfl.evaluation.verdicts.rating_rates import RATES_DIFFER, RateGap, find_rate_gap
from cfl.logging.scale import Scale
from cfl.records import RATER

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
SHRUNK, MEAN = "shrunk", "mean"
# So many standard errors beyond the margin give a difference four chances in five of showing.
POWER = 0.84
SAME_RATINGS = "The two do not differ on any rated row."
TO_SETTLE_DETERMINISTIC = (
    "To settle it, have a few hundred outputs rated with cfl review, explore on a tenth of the "
    "traffic, or run an A/B test."
)


@dataclass(frozen=True)
class Assessment:
    """What some rated rows say of a target: its estimates, its gain, and the verdict."""

    rows: int
    ess: float
    """The effective sample size."""
    mean_weight: float
    max_weight: float
    logging_value: Interval
    estimates: dict[str, Interval] = field(default_factory=dict)
    recommended: str | None = None
    """The estimate to quote."""
    differences: dict[str, Interval] = field(default_factory=dict)
    """From the incumbent, or from the baseline if one was given."""
    difference: Interval | None = None
    """The one that the verdict rests on; its interval is always the robust one."""
    verdict: str = CANNOT_TELL
    reason: str = ""
    bounds: tuple[float, float] | None = None
    """On a deterministic log: the value if every unseen output were rated 0, and if 1."""
    notes: list[str] = field(default_factory=list)
    baseline_value: float | None = None
    """What `difference` is measured from."""
    ratings_needed: int | None = None
    """About how many more would settle it, where nothing but their number stands in the way."""
    baseline_interval: Interval | None = None
    """Of `baseline_value`, where that is not the mean of the logged ratings."""
    baseline_rows: int | None = None
    """In an A/B test, the other arm's rated rows."""


@dataclass(frozen=True)
class Decision:
    """The fields of an `Assessment` that hold its verdict."""

    difference: Interval | None
    verdict: str
    reason: str
    ratings_needed: int | None = None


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
        """Return the interval of a mean rating, within 0 to 1."""
        return _within(estimate.widened(self.inflation).interval(self.level, self.robust), 0, 1)

    def gain(self, estimate: Estimate) -> Interval:
        """Return the interval of a difference of mean ratings, within −1 to 1."""
        return _within(estimate.widened(self.inflation).interval(self.level, self.robust), -1, 1)

    def decide(
        self, gain: Estimate, ratings: int, doubt: str | None, bounded_gain: Estimate | None = None
    ) -> Decision:
        """Give the verdict on a gain that rests on so many ratings, unless a `doubt` forbids one.

        Where the rates of rating differ, `bounded_gain` allows for the ratings that are missing.
        """
        strict = replace(self, robust=True)
        interval = strict.gain(bounded_gain or gain)
        if doubt:
            return Decision(interval, CANNOT_TELL, doubt)
        if abs(gain.value) + gain.error < 1e-12:
            return Decision(interval, CANNOT_TELL, SAME_RATINGS)
        if interval.low > 0:
            return Decision(interval, BETTER, f"{self._in_words(interval)} lies above zero.")
        if interval.high < 0:
            return Decision(interval, WORSE, f"{self._in_words(interval)} lies below zero.")
        plain = strict.gain(gain)
        if plain.low > 0 or plain.high < 0:
            reason = (
                f"{RATES_DIFFER}, and the ratings that are missing could explain the difference. "
                "More of the same will not settle it: have a random sample of both systems' "
                "outputs rated."
            )
            return Decision(interval, CANNOT_TELL, reason)
        needed, advice = self._what_would_settle(plain, gain.rows, ratings)
        reason = f"{self._in_words(interval)} includes zero. {advice}"
        return Decision(interval, CANNOT_TELL, reason, needed)

    def _in_words(self, interval: Interval) -> str:
        ends = self.scale.ends(interval.low, interval.high)
        return f"The {100 * self.level.confidence:g}% interval of the gain, {ends},"

    def _what_would_settle(self, gain: Interval, rows: float, ratings: int) -> tuple[int, str]:
        """For the difference that was seen or, if that is tiny, for a third of the margin."""
        margin = gain.value - gain.low if gain.value >= 0 else gain.high - gain.value
        size = max(abs(gain.value), margin / 3, 1e-9)
        error, growth = margin / self.level.quantile(rows), 1.0
        # A sequential quantile grows with the rows, so this is solved by iteration.
        for _ in range(3):
            growth = ((self.level.quantile(rows * growth) + POWER) * error / size) ** 2
        needed = int(float(f"{max(ratings * (growth - 1), 10):.2g}"))
        units = ["raters" if name == RATER else f"values of {name}" for name in self.clusters]
        origin = f", from new {' and '.join(units)}," if units else ""
        shown = self.scale.gain(size, size).lstrip("+")
        return needed, f"About {needed:,} more ratings{origin} would show a difference of {shown}."


@dataclass(frozen=True)
class SystemSums:
    """One system's sums over the rated rows and, where some are unrated, over all requests."""

    rated: Moments
    requests: Moments | None = None


def assess(
    target: SystemSums,
    has_model: bool,
    criteria: VerdictCriteria,
    baseline: SystemSums | None = None,
    unrated_share: float = 1.0,
) -> Assessment:
    """Judge a target on a stochastic log, against a baseline or else the ratings as logged.

    `has_model` says that a reward model rated the outputs. The sums over all requests have
    `unrated_share` of the unrated rows.
    """
    moments, logged = target.rated, mean_reward(target.rated)
    # An adjustment predicts ratings too, though not those of other outputs.
    has_control = has_model or bool(moments.products[DIRECT, DIRECT] > 1e-20)
    names = ["ips", "ips-r", "dr", "cdr"] if has_control else ["ips", "ips-r"]
    basis = "dr" if has_control else "ips-r"
    if has_model:
        names.append("dm")
    values = {name: Estimate.from_moments(ESTIMATORS[name], moments) for name in names}
    others = _baseline_values(baseline, names) if baseline else dict.fromkeys(names, logged)

    estimates = {name: criteria.value(value) for name, value in values.items()}
    guess = best_guess(moments, logged.value, values[basis].value if has_model else None)
    estimates[SHRUNK] = _including(guess, estimates[basis].low, estimates[basis].high)
    notes = _notes_on(estimates)

    doubt = unsound_weights(moments, target.requests, "target")
    if baseline and not doubt:
        doubt = unsound_weights(baseline.rated, baseline.requests, "other side")
    bounded_gain = None
    if not doubt and (gap := _rate_gap(target, baseline, criteria.pairs, unrated_share)):
        bounded_gain = gap.bounded_gain(values[basis], others[basis])
        notes.append(gap.note)
    assessment = Assessment(
        *_weight_figures(moments),
        logging_value=criteria.value(logged),
        estimates=estimates,
        recommended=SHRUNK,
        differences={name: criteria.gain(values[name] - others[name]) for name in others},
        **vars(criteria.decide(values[basis] - others[basis], moments.rows, doubt, bounded_gain)),
        notes=notes,
        baseline_value=others[basis].value,
        baseline_interval=criteria.value(others[basis]) if baseline else None,
    )
    too_few = too_few_clusters(moments, criteria.clusters)
    return without_intervals(assessment, too_few) if too_few else assessment


def _baseline_values(baseline: SystemSums, names: Sequence[str]) -> dict[str, Estimate]:
    values = {name: Estimate.from_moments(ESTIMATORS[name], baseline.rated) for name in names}
    if not baseline.rated.products[DIRECT, DIRECT]:
        values.pop("dm", None)
    return values


def _notes_on(estimates: dict[str, Interval]) -> list[str]:
    notes = [
        f"{name} lies outside [0, 1]. It is shown as it is: the weights are too uneven for it."
        for name, estimate in estimates.items()
        if not -1e-9 <= estimate.value <= 1 + 1e-9
    ]
    if "dm" in estimates:
        notes.append("dm's interval leaves out the reward model's own error.")
    return notes


def _rate_gap(
    target: SystemSums, baseline: SystemSums | None, pairs: float, unrated_share: float
) -> RateGap | None:
    if target.requests is None:
        return None
    rate = Estimate.from_moments(ESTIMATORS["ips-r"], target.requests)
    if baseline and baseline.requests:
        baseline_rate = Estimate.from_moments(ESTIMATORS["ips-r"], baseline.requests)
    else:
        baseline_rate = mean_reward(target.requests)
    return find_rate_gap(rate, baseline_rate, pairs, unrated_share)


def assess_deterministic(target: Moments, has_model: bool, criteria: VerdictCriteria) -> Assessment:
    """Bound a target's value on a log that never explored, from the rows where the two agree."""
    known = (target.sums[WEIGHTED_REWARD] / target.rows).item() * target.max_weight
    unseen = max(0.0, 1 - target.mean_weight)
    estimates, notes = {}, []
    if has_model:
        estimates["dm"] = _including(ESTIMATORS["dm"].value(target).item(), known, known + unseen)
        notes.append("dm is the reward model's guess. Only the bounds limit its error.")
    reason = (
        f"The log is deterministic. {unseen:.0%} of what the target would show was never shown, "
        f"and nothing in the log says how it would be rated. {TO_SETTLE_DETERMINISTIC}"
    )
    if unseen < 1e-9:
        reason = "The log is deterministic, and the target shows the logged output on every row."
    return Assessment(
        *_weight_figures(target),
        logging_value=criteria.value(mean_reward(target)),
        estimates=estimates,
        reason=reason,
        bounds=(known, known + unseen),
        notes=notes,
    )


def assessment_of_means(
    *,
    rows: int,
    ess: float,
    mean: Interval,
    baseline: Interval,
    gain: Interval,
    decision: Decision,
    notes: list[str],
) -> Assessment:
    """Put together the assessment of two systems that were both rated, and so need no weights."""
    return Assessment(
        rows,
        ess,
        mean_weight=1.0,
        max_weight=1.0,
        logging_value=baseline,
        estimates={MEAN: mean},
        recommended=MEAN,
        differences={MEAN: gain},
        **vars(decision),
        notes=notes,
        baseline_value=baseline.value,
    )


def no_estimate(reason: str) -> Assessment:
    """Return "cannot tell" for this reason, where no row could be judged."""
    return Assessment(0, 0.0, math.nan, math.nan, Interval(math.nan, 0.0, 1.0), reason=reason)


def without_verdict(assessment: Assessment, reason: str | None) -> Assessment:
    """If there is a reason, withdraw the verdict and the differences. The estimates remain."""
    if reason is None:
        return assessment
    return replace(assessment, differences={}, **vars(Decision(None, CANNOT_TELL, reason)))


def without_intervals(assessment: Assessment, reason: str) -> Assessment:
    """Withdraw the intervals too, as where the clusters are too few to show their own spread."""
    return replace(
        without_verdict(assessment, reason),
        logging_value=Interval(assessment.logging_value.value, 0.0, 1.0),
        estimates={
            name: _within(Interval(estimate.value, -math.inf, math.inf), 0, 1)
            for name, estimate in assessment.estimates.items()
        },
        baseline_interval=None,
    )


def _weight_figures(moments: Moments) -> tuple[int, float, float, float]:
    return moments.rows, moments.effective_sample_size, moments.mean_weight, moments.max_weight


def _including(value: float, low: float, high: float) -> Interval:
    return Interval(value, min(low, value), max(high, value))


def _within(interval: Interval, floor: float, ceiling: float) -> Interval:
    """Cut an interval to what is possible, though never so far that it loses its own value."""
    low = max(interval.low, min(floor, interval.value))
    return replace(interval, low=low, high=min(interval.high, max(ceiling, interval.value)))
