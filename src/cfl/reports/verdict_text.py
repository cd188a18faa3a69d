"""What `evaluate` and `review` print: the answer in the user's scale, its evidence, what next."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfl.reports.advice import command, what_next
from cfl.reports.feedback_text import edits_text
from cfl.reports.layout import next_step, paragraph, table
from cfl.texts import in_words

if TYPE_CHECKING:
    from cfl.estimators.intervals import Interval
    from cfl.evaluation.judge import EngineGain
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


def best_engine_text(gain: EngineGain | None, scale: Scale) -> str:
    if gain is None:
        return ""
    if gain.is_same:
        return f"It gains nothing over the best single engine, since it is {gain.engine} itself."
    if gain.difference is None:
        return f"The ratings are too few to compare it with the best single engine, {gain.engine}."
    value, interval = _gain(gain.difference, scale, gain.difference.high - gain.difference.low)
    if gain.verdict == "cannot tell":
        return (
            f"It cannot be told from the best single engine, {gain.engine}: the difference is "
            f"{value} ({interval})."
        )
    change = f"gains {value[1:]} over" if gain.verdict == "better" else f"loses {value[1:]} to"
    return f"It {change} the best single engine, {gain.engine} ({interval})."


def evaluate_text(result: EvaluateResult) -> list[str]:
    if result.systems:
        return _ranking_text(result)
    scale, gain, target = result.scale, result.difference, result.target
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
    answer = paragraph(
        f"Verdict: {result.verdict}.", *parts, best_engine_text(result.best_engine, scale)
    )
    edits = edits_text(result.edits, "corrections", (f"for {result.baseline}", "for the policy"))
    if not result.rows:
        return [answer, *edits, *what_next(result.next_command)]
    interval = f"{100 * result.confidence:g}% interval"
    first = result.baseline if result.recommended == "mean" else "as logged"
    rows = [[first, *_rating(result.logging_value, scale, precision), "", ""]]
    if result.baseline_interval:
        rows.append([result.baseline, *_rating(result.baseline_interval, scale, precision), "", ""])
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
    return [*sections, *_closing(result)]


def _closing(result: EvaluateResult) -> list[str]:
    assumed = [paragraph(result.assumed)] if result.assumed else []
    notes = (paragraph("Note:", note) for note in result.notes)
    return [*assumed, *notes, *what_next(result.next_command)]


def _ranking_text(result: EvaluateResult) -> list[str]:
    scale, leader = result.scale, result.systems[0]
    precision = leader.value.high - leader.value.low
    reference = result.baseline if result.has_baseline else leader.system
    rows = [
        [
            one.system,
            f"{one.share:.0%}",
            *_rating(one.value, scale, precision),
            *_gain(one.difference, scale, precision),
            one.verdict * (one.system != reference),
        ]
        for one in result.systems
    ]
    interval = f"{100 * result.confidence:g}% interval"
    return [
        _against_baseline(result) if result.has_baseline else _about_leader(result),
        table(rows, ("engine", "shown", scale.name, interval, "gap", "interval", "verdict")),
        paragraph(
            f"This rests on {result.rows:,} rated rows. Each gap is from {reference}, on the "
            "requests that both could have had, and its interval allows for the number of engines."
        ),
        *_closing(result),
    ]


def _about_leader(result: EvaluateResult) -> str:
    leader, *others = result.systems
    beaten = [one.system for one in others if one.verdict == "worse"]
    if len(beaten) == len(others):
        return paragraph(
            f"{leader.system} is the best engine: it beats each of the others ({result.scale})."
        )
    ruled_out = f"{in_words(beaten)} {'is' if len(beaten) == 1 else 'are'} ruled out."
    return paragraph(
        f"{leader.system} leads, but cannot be told from {result.baseline} ({result.scale}).",
        result.reason,
        ruled_out if beaten else None,
    )


def _against_baseline(result: EvaluateResult) -> str:
    others = [one for one in result.systems if one.system != result.baseline]
    better = [one.system for one in others if one.verdict == "better"]
    if better:
        verb = "beats" if len(better) == 1 else "beat"
        return paragraph(f"{in_words(better)} {verb} {result.baseline} ({result.scale}).")
    return paragraph(
        f"No engine is shown to beat {result.baseline} ({result.scale}). The best of the others "
        f"is {result.target}.",
        result.reason,
    )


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
