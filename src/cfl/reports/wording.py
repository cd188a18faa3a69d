"""The sentences and tables that the results of several commands share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cfl.reports.sections import paragraph, table

# These load PyTorch, which `cfl import` does without.
if TYPE_CHECKING:
    from cfl.estimators.intervals import Interval
    from cfl.evaluation.summaries.edits import Edits
    from cfl.evaluation.verdicts.judge import EngineGain
    from cfl.feedback.screened import FeedbackCounts
    from cfl.learners.anchor import AnchorResult
    from cfl.logging.scale import Scale

FAMILIES = {"gibbs": "a reranker", "neural": "a fine-tuned network", "gru": "a fine-tuned GRU"}


def log_size_text(mode: str, rows: int, rated: int) -> str:
    return f"It is a {mode} log of {rows:,} rows, {rated:,} of them rated."


def unchanged_text(why: str, out: str) -> str:
    return (
        f"No better model was found. {why}, so {out} holds the policy that learning started from."
    )


def anchor_text(anchor: AnchorResult) -> str:
    which = "held out" if anchor.are_held_out else "trained on; fewer others will be"
    return f"{anchor.unchanged:,} unchanged, of {anchor.checked:,} {which}"


def feedback_sections(feedback: Sequence[FeedbackCounts]) -> list[str]:
    """Tell how much of each kind of feedback was used, unless there are only ratings."""
    if all(counts.kind == "ratings" for counts in feedback):
        return []
    rows = [(counts.kind, counts.used, sum(counts.left_out.values())) for counts in feedback]
    sections: list[str] = [table(rows, ("feedback", "used", "left out"))]
    for counts in feedback:
        if counts.left_out:
            causes = ", ".join(f"{count:,} {why}" for why, count in counts.left_out.items())
            sections.append(paragraph(f"Left out of the {counts.kind}: {causes}."))
    return sections + [
        paragraph(
            f"{counts.limited_raters:,} of the raters gave so many of the {counts.kind} that each "
            "of theirs counts for less. If you trust them, import theirs without --rater."
        )
        for counts in feedback
        if counts.limited_raters
    ]


def edits_paragraph(edits: Edits, corrections: str, before: str, after: str) -> str:
    """Tell the edit distance to some corrections. The other arguments are the words for them."""
    change = "They are too few to say how much of that is chance."
    if edits.change:
        change = (
            f"That is {100 * edits.change.value:+z.1f} points, with an interval of "
            f"{100 * edits.change.low:+z.1f} to {100 * edits.change.high:+z.1f}."
        )
    return paragraph(
        f"The edit distance to {edits.rows:,} {corrections} is {edits.before:.1%} of the words "
        f"{before}, and {edits.after:.1%} {after}.",
        change,
        "Corrections favour the output that was edited, since people keep whatever they can of "
        "it. So a fall is good evidence, and a small rise need not mean a worse model.",
    )


def best_engine_text(gain: EngineGain | None, scale: Scale) -> str:
    """Tell how a model compares with the best single engine, if the log has engines."""
    if gain is None:
        return ""
    if gain.is_same:
        return f"It gains nothing over the best single engine, since it is {gain.engine} itself."
    if gain.difference is None:
        return f"The ratings are too few to compare it with the best single engine, {gain.engine}."
    value, interval = gain_cells(gain.difference, scale, gain.difference.high - gain.difference.low)
    if gain.verdict == "cannot tell":
        return (
            f"It cannot be told from the best single engine, {gain.engine}: the difference is "
            f"{value} ({interval})."
        )
    amount = value.lstrip("+-")
    change = f"gains {amount} over" if gain.verdict == "better" else f"loses {amount} to"
    return f"It {change} the best single engine, {gain.engine} ({interval})."


def rating_cells(rating: Interval, scale: Scale, precision: float) -> list[str]:
    """Give a mean rating and its interval as two table cells, in the ratings' own scale."""
    ends = [scale.rating(end, precision) for end in (rating.low, rating.high)]
    return [scale.rating(rating.value, precision), " to ".join(sorted(ends, key=float))]


def gain_cells(gain: Interval | None, scale: Scale, precision: float) -> list[str]:
    """Give a gain and its interval as two table cells, in the ratings' own scale."""
    if gain is None:
        return ["", ""]
    return [scale.gain(gain.value, precision), scale.ends(gain.low, gain.high, precision)]
