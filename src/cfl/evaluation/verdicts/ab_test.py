"""The verdict on two sets of rows that different systems wrote."""

from dataclasses import replace

from cfl.estimators.intervals import Estimate, Leeway, mean_reward, weighted_mean
from cfl.estimators.rater_effects import difference_within_raters
from cfl.evaluation.verdicts.assessment import (
    Assessment,
    SystemSums,
    VerdictCriteria,
    assessment_of_means,
    without_intervals,
    without_verdict,
)
from cfl.evaluation.verdicts.no_verdict import too_few_clusters, too_little_overlap
from cfl.evaluation.verdicts.rating_rates import find_rate_gap
from cfl.records import RATER

# Arms that differ in what the log shows are taken to differ half as much again in what it does not.
HIDDEN_SHARE = 0.5


def assess_ab_test(
    tested: SystemSums,
    control: SystemSums,
    criteria: VerdictCriteria,
    most_uneven: str | None,
    head_start: float = 0.0,
) -> Assessment:
    """Compare two arms' sums, whose weights make them alike. `Adjustment` explains the rest."""
    tested_value, control_value = weighted_mean(tested.rated), weighted_mean(control.rated)
    gain = tested_value - control_value
    if RATER in criteria.clusters:
        gain = difference_within_raters(tested.rated, control.rated)
    hidden = HIDDEN_SHARE * head_start
    gain = replace(gain, missing=Leeway(max(hidden, 0), max(-hidden, 0)))
    tested_mean, control_mean = mean_reward(tested.rated), mean_reward(control.rated)

    no_overlap = too_little_overlap(tested.rated, control.rated, most_uneven)
    notes, bounded_gain = [], None
    if not no_overlap:
        has_unrated = tested.requests or control.requests
        if has_unrated and (gap := find_rate_gap(_rate(tested), _rate(control), criteria.pairs)):
            lacking = gap.bounded_gain(tested_value, control_value).missing
            both = Leeway(gain.missing.down + lacking.down, gain.missing.up + lacking.up)
            bounded_gain = replace(gain, missing=both)
            notes.append(gap.note)
        notes += _adjustment_notes(tested_mean.value - control_mean.value, gain, head_start)

    ratings = tested.rated.rows + control.rated.rows
    assessment = assessment_of_means(
        rows=tested.rated.rows,
        ess=tested.rated.effective_sample_size,
        mean=criteria.value(tested_mean),
        baseline=criteria.value(control_mean),
        gain=criteria.gain(gain),
        decision=criteria.decide(gain, ratings, no_overlap, bounded_gain),
        notes=notes,
    )
    assessment = replace(assessment, baseline_rows=control.rated.rows)
    for arm in (tested, control):
        if too_few := too_few_clusters(arm.rated, criteria.clusters):
            return without_intervals(assessment, too_few)
    return without_verdict(assessment, no_overlap)


def _rate(arm: SystemSums) -> Estimate:
    """The share of its requests that are rated."""
    if arm.requests:
        return weighted_mean(arm.requests)
    return replace(mean_reward(arm.rated).widened(0.0), value=1.0)


def _adjustment_notes(logged_gain: float, gain: Estimate, head_start: float) -> list[str]:
    notes = []
    if abs(logged_gain - gain.value) > gain.error / 2:
        notes.append("The difference compares like with like. The two means are as logged.")
    if head_start:
        easier = "first" if head_start > 0 else "second"
        notes.append(
            f"The {easier} of the two had easier requests than chance explains, as when one arm "
            "loses its slow ones. The interval allows for more of that than the log can show."
        )
    return notes
