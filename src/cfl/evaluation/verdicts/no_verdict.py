"""Reasons for which a log can give no verdict, whatever its intervals say."""

from collections.abc import Sequence

from cfl.estimators.intervals import Estimate, mean_weight
from cfl.estimators.moments import ONE, ROWS, SOURCES, Moments
from cfl.evaluation.study.study import MIN_SOURCES
from cfl.feedback.rated_logs import RatedLogs
from cfl.records import RATER

MIN_EFFECTIVE_ROWS = 20
# The mean weight must lie within this of 1, or within three of its standard errors.
WEIGHT_TOLERANCE = 0.05
WEIGHT_LIMITS = (0.5, 2.0)
HEAVY_WEIGHTS = (
    "the logged propensities are too small for this target. That happens when they are a model's "
    "probabilities of whole sequences while the target chooses from a list, when several engines "
    "gave the same text and their probabilities were not added, or when a few rows outweigh the "
    "rest. Log the chance that the text had of being shown"
)
NOT_RANDOM = (
    "The log has no propensities, so an engine may have had easier requests in ways that no kept "
    "column shows. If the engines were chosen at random, import the log with --propensity."
)
CANNOT_JUDGE = (
    "can teach a model but cannot judge one, since how often an output wins depends on what it "
    "was put beside. Have a few hundred outputs rated with cfl review."
)


def reason_for_no_verdict(logs: RatedLogs) -> str | None:
    """Say why the logs' feedback could give no verdict with any number of rows, if so."""
    if logs.implying_kind and not logs.implying_kind.can_judge:
        return f"{logs.implying_kind.name.capitalize()} {CANNOT_JUDGE}"
    if logs.implying_kind and logs.have_only_wrong_outputs:
        return (
            f"Nearly every row has an error among its {logs.implying_kind.name}, so the "
            "outputs that "
            "nobody corrected or marked seem to be missing, and with them how often each system "
            "is wrong. Import those rows too, or have a sample rated with cfl review."
        )
    if any("|by-rater" in (log.manifest.reward or "") for log in logs):
        return (
            "These rewards were standardised by rater, which erases a difference between systems "
            "that different raters saw. Import the ratings into a new log, to keep them raw."
        )
    return None


def too_few_clusters(moments: Moments, clusters: Sequence[str]) -> str | None:
    """Say what the sums have too few of, if anything: rows, sources, or values of a unit.

    `clusters` names the columns of the groupings that follow those by source and by row.
    """
    counts = (moments.by_bucket[..., ONE] > 0).sum(1).tolist()
    sources = counts[SOURCES]
    remedy = "If the rows are independent of one another all the same, add --cluster none."
    if moments.rows < MIN_SOURCES:
        return f"There are only {moments.rows} rated rows, and a verdict needs {MIN_SOURCES}."
    if sources < MIN_SOURCES:
        noun = "sources" if sources > 1 else "source"
        return (
            f"The rows hold only {sources} different {noun}, and a verdict needs {MIN_SOURCES}. "
            f"{remedy}"
        )
    for name, count in zip(clusters, counts[ROWS + 1 :], strict=False):
        if count < 2:
            unit = "rater" if name == RATER else f"value of {name}"
            return f"All of one system's ratings have the same {unit}. {remedy}"
    return None


def too_little_overlap(tested: Moments, control: Moments, most_uneven: str | None) -> str | None:
    """Say so if two arms have next to no like requests, and blame the factor `most_uneven`."""
    if min(tested.effective_sample_size, control.effective_sample_size) >= MIN_EFFECTIVE_ROWS / 2:
        return None
    return (
        f"The two differ in {most_uneven} so much that next to no requests can be compared, and "
        "that alone could explain any difference. Split the same traffic between them at random, "
        "or have both rated on the same sources with cfl review."
    )


def unsound_weights(rated: Moments, requests: Moments | None, role: str) -> str | None:
    """Say what is wrong with a system's weights, if anything. `role` is what to call it.

    The sums over all `requests` count too, since being rated may follow the weights.
    """
    weights = [mean_weight(moments) for moments in (rated, requests) if moments is not None]
    if all(map(_is_off, weights)):
        cause = HEAVY_WEIGHTS
        if weights[-1].value < 1:
            cause = (
                f"the {role} puts its mass on outputs that the log rarely or never shows. Let "
                f"the {role} serve a share of the traffic, or have its outputs rated"
            )
        return f"The mean weight is {weights[-1].value:.3g}, where it should be 1: {cause}."
    effective = rated.effective_sample_size
    if effective < MIN_EFFECTIVE_ROWS:
        return (
            f"The {role}'s effective sample size is {effective:.1f}, and a verdict needs "
            f"{MIN_EFFECTIVE_ROWS}: too few rated rows show its outputs. Collect more ratings, "
            "explore more, or have its outputs rated with cfl review."
        )
    return None


def _is_off(weight: Estimate) -> bool:
    is_far = abs(weight.value - 1) > max(WEIGHT_TOLERANCE, 3 * weight.error)
    return is_far or not WEIGHT_LIMITS[0] <= weight.value <= WEIGHT_LIMITS[1]
