"""What `evaluate` and `review` print: the answer in the user's scale, its evidence, what next."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfl.reports.advice import command, what_next
from cfl.reports.feedback_text import edits_text
from cfl.reports.layout import next_step, paragraph, table

if TYPE_CHECKING:
    from cfl.estimators.intervals import Interval
    from cfl.logging.scale import Scale
    from cfl.pipelines.evaluate import EvaluateResult
    from cfl.pipelines.review import ReviewResult

METHODS = {
    "ips": "weighted ratings",
    "ips-r": "weighted ratings, normalised",
    "dr": "ratings and reward model",
    "cdr": "ratings and reward model, tuned",
    "dm": "reward model alone",
    "shrunk": "best single guess",
    "mean": "mean rating",
}


# Between the names of an A/B test's arms, in the result's `target`.
AGAINST = ", against that of "


def evaluate_text(result: EvaluateResult) -> list[str]:
    if result.systems:
        return _ranking_text(result)
    scale, gain, target = result.scale, result.difference, result.target.partition(AGAINST)[0]
    precision, estimate = gain.high - gain.low if gain else 0.01, None
    if gain is not None:
        amount = scale.gain(abs(gain.value), precision).lstrip("+")
        estimate = (
            f"The estimate puts {target} {amount} {'ahead of' if gain.value >= 0 else 'behind'} "
            f"{result.baseline} ({scale})."
        )
    parts = (
        (result.reason, estimate) if result.verdict == "cannot tell" else (estimate, result.reason)
    )
    answer = paragraph(f"Verdict: {result.verdict}.", *parts)
    edits = edits_text(result.edits, "corrections", (f"for {result.baseline}", "for the policy"))
    if not result.rows:
        return [answer, *edits, *what_next(result.next_command)]
    interval = f"{100 * result.confidence:g}% interval"
    first = result.baseline if result.recommended == "mean" else "the logging policy"
    rows = [[first, *_rating(result.logging_value, scale, precision), "", ""]]
    for name, value in result.estimates.items():
        label = target if name == "mean" else f"target, {METHODS[name]} ({name})"
        change = _gain(result.differences.get(name), scale, precision)
        rows.append([label, *_rating(value, scale, precision), *change])
    if result.bounds:
        ends = sorted((scale.rating(end, precision) for end in result.bounds), key=float)
        rows.append(["target, whatever the unseen ratings", "", " to ".join(ends), "", ""])
    sections: list[str] = [
        answer,
        *edits,
        _rests_on(result),
        table(rows, ("", scale.name, interval, "gain", interval)),
    ]
    if result.groups:
        groups = [
            [name, one.rows, *_gain(one.difference, scale, precision), one.verdict]
            for name, one in result.groups.items()
        ]
        sections.append(table(groups, ("group", "rows", "gain", "interval", "verdict")))
    notes = (paragraph("Note:", note) for note in result.notes)
    return [*sections, *notes, *what_next(result.next_command)]


def _ranking_text(result: EvaluateResult) -> list[str]:
    (leader, *others), scale = result.systems, result.scale
    beaten, precision = (
        sum(one.verdict == "worse" for one in others),
        leader.value.high - leader.value.low,
    )
    answer = paragraph(
        f"{leader.system} is the best engine: it beats each of the others ({scale})."
    )
    if beaten < len(others):
        answer = paragraph(
            f"{leader.system} leads, and beats {beaten} of the {len(others)} others ({scale}).",
            f"It cannot be told from {result.baseline}.",
            result.reason,
        )
    rows = [
        [
            one.system,
            f"{one.share:.0%}",
            *_rating(one.value, scale, precision),
            *_gain(one.difference, scale, precision),
            one.verdict * (one is not leader),
        ]
        for one in result.systems
    ]
    return [
        answer,
        table(rows, ("engine", "shown", scale.name, "interval", "gap", "interval", "verdict")),
        paragraph(
            f"This rests on {result.rows:,} rated rows. All the intervals hold together, with a "
            f"confidence of {100 * result.confidence:g}%."
        ),
        *what_next(result.next_command),
    ]


def _rests_on(result: EvaluateResult) -> str:
    weighted = (
        f"Weighted toward the target's outputs, they are worth {result.ess:,.0f} (the effective "
        f"sample size). The mean weight is {result.mean_weight:.3g}, and the largest "
        f"{result.max_weight:.3g}."
    )
    return paragraph(
        f"This rests on {result.rows:,} rated rows.",
        weighted if result.recommended == "shrunk" else None,
        f"Another {result.unrated:,} are unrated." if result.unrated else None,
        f"{result.trained_on:,} that trained either side are left out."
        if result.trained_on
        else None,
    )


def _rating(interval: Interval, scale: Scale, precision: float) -> list[str]:
    ends = [interval.low, interval.high][:: 1 if scale.best > scale.worst else -1]
    value, low, high = (scale.rating(one, precision) for one in (interval.value, *ends))
    return [value, f"{low} to {high}"]


def _gain(interval: Interval | None, scale: Scale, precision: float) -> list[str]:
    if interval is None:
        return ["", ""]
    value, low, high = (scale.gain(one, precision) for one in vars(interval).values())
    return [value, f"{low} to {high}"]


def review_text(result: ReviewResult) -> list[str]:
    scale = ("--reward-range", "1", "5")
    joining = command(
        "import", result.sheet, "--id", "id", "--reward", "rating", *scale, "--out", result.out
    )
    return [
        paragraph(
            f"Wrote {result.sheet}, with {2 * result.sources:,} outputs to rate: two for each of "
            f"{result.sources:,} sources. The two systems differ on {result.differing:,} of "
            f"{result.lines:,} lines."
        ),
        paragraph(
            "Have the rating column filled in, for example from 1 to 5. One person should rate "
            "both outputs of a source. Give the raters only the sheet, which does not say which "
            "system wrote what."
        ),
        next_step(
            "Next, bring the ratings back and get the verdict",
            joining,
            command("evaluate", result.out),
        ),
    ]
