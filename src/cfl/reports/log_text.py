"""What `inspect` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfl.reports.advice import what_next
from cfl.reports.layout import paragraph, table

if TYPE_CHECKING:
    from cfl.pipelines.inspect_log import InspectResult


def inspect_text(result: InspectResult) -> list[str]:
    scale, rewards, explores = result.scale, result.rewards, result.mode == "stochastic"
    health = "is sound: every checksum matches."
    if result.problems:
        health = f"has {len(result.problems)} problem{'s' * (len(result.problems) > 1)}."
    ability = (
        "It explores, so it can both teach a model and judge one."
        if explores
        else "It never explores, so it can teach a model, but cannot prove that one is better."
    )
    answer = paragraph(
        f"{result.log} {health} It holds {result.rows:,} rows, and {result.rated:,} are rated.",
        f"The mean rating is {scale.rating(rewards.mean)} ({scale})." if rewards else None,
        ability if result.learn_with else None,
    )
    facts = [("problem", text) for text in result.problems]
    if rewards:
        places = (
            rewards.min,
            rewards.lower_quartile,
            rewards.median,
            rewards.upper_quartile,
            rewards.max,
        )
        shown = ", ".join(f"{float(scale.rating(place)):g}" for place in places)
        facts.append(("worst, quartiles and best", shown))
    if explores and (spread := result.propensities):
        chances = f"{spread.min:.3g} to {spread.max:.3g}, with a median of {spread.median:.3g}"
        facts.append(("chance of being shown", chances))
    repeats = result.duplicates
    facts += [
        *((kind, f"{count:,}") for kind, count in result.feedback.items()),
        ("candidates a row", f"{result.candidates_a_row:.3g}"),
        (
            "repeated sources",
            f"{repeats['sources']:,}, and {repeats['pairs']:,} with the same output",
        ),
        ("engines", ", ".join(result.systems)),
        ("kept columns", ", ".join(f"{name} ({kind})" for name, kind in result.kept.items())),
        ("files", f"{result.shards:,}"),
        ("feedback", result.reward or ""),
        ("estimators to learn with", ", ".join(result.learn_with)),
        ("estimators to judge with", ", ".join(result.evaluate_with)),
    ]
    following = [] if result.problems else what_next(result.next_command)
    return [answer, table(row for row in facts if row[1]), *following]
