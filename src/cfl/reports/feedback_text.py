"""What commands print about corrections, marks and preferences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cfl.reports.layout import paragraph, table

if TYPE_CHECKING:
    from cfl.evaluation.edits import Edits
    from cfl.feedback.screened import FeedbackCounts


def tallies_text(tallies: Sequence[FeedbackCounts]) -> list[str]:
    """Nothing where there are only ratings."""
    if all(counts.kind == "ratings" for counts in tallies):
        return []
    rows = [(counts.kind, counts.used, sum(counts.left_out.values())) for counts in tallies]
    causes = [
        f"Left out of the {t.kind}: {', '.join(f'{n:,} {why}' for why, n in t.left_out.items())}."
        for t in tallies
        if t.left_out
    ]
    limits = [
        f"{t.limited_raters:,} of the raters gave so many of the {t.kind} that each of theirs "
        "counts for less. If you trust them, import theirs without --rater."
        for t in tallies
        if t.limited_raters
    ]
    return [table(rows, ("feedback", "used", "left out")), *map(paragraph, [*causes, *limits])]


def edits_text(edits: Edits | None, corrections: str, sides: tuple[str, str]) -> list[str]:
    if edits is None:
        return []
    change = "They are too few to say how much of that is chance."
    if found := edits.change:
        change = (
            f"That is {100 * found.value:+z.1f} points, with an interval of "
            f"{100 * found.low:+z.1f} to {100 * found.high:+z.1f}."
        )
    return [
        paragraph(
            f"The edit distance to {edits.rows:,} {corrections} is {edits.before:.1%} of the words "
            f"{sides[0]}, and {edits.after:.1%} {sides[1]}.",
            change,
            "Corrections favour the output that was edited, since people keep whatever they can of "
            "it. So a fall is good evidence, and a small rise need not mean a worse model.",
        )
    ]
