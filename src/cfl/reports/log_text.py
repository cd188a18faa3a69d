"""What the commands that write and describe logs print."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from cfl.reports.advice import what_next
from cfl.reports.layout import paragraph, table
from cfl.texts import counted

if TYPE_CHECKING:
    from cfl.pipelines.forget import ForgetResult
    from cfl.pipelines.import_log import ImportResult
    from cfl.pipelines.inspect_log import InspectResult
    from cfl.pipelines.log import LogResult
    from cfl.pipelines.serve import ServeResult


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
        f"{result.log} {health} It holds {result.rows:,} rows, {result.rated:,} of them rated.",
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


def import_text(result: ImportResult) -> list[str]:
    news = {"rows": result.added, "ratings": result.ratings_joined, **result.feedback}
    left_out = {
        "left out by --where": result.filtered_out,
        "in the log already": result.repeated,
        "with an id that the log lacks": result.unknown_ids,
        "with an id that the log has forgotten": result.forgotten,
    }
    return [
        paragraph(
            f"Added {_listed(news) or 'nothing'} to {result.out}.",
            _holdings(result.mode, result.rows, result.rows - result.unrated),
            f"Of {result.read:,} rows read, there were {_listed(left_out)}."
            * any(left_out.values()),
        ),
        *what_next(result.next_command),
    ]


def log_text(result: LogResult) -> list[str]:
    done = f"Added {result.added:,} rows to" if result.added else "The log is in"
    facts = {"mean reward": result.mean_reward, "feedback": result.reward, **result.feedback}
    known = [row for row in facts.items() if row[1] is not None]
    return [
        paragraph(f"{done} {result.out}.", _holdings(result.mode, result.rows, result.rated)),
        *[table(known)] * bool(known),
        *what_next(result.next_command),
    ]


def serve_text(result: ServeResult) -> list[str]:
    holdings = f"{result.out} holds {result.rows:,} rows, {result.rated:,} of them rated."
    return [paragraph("The server has stopped.", holdings), *what_next(result.next_command)]


def forget_text(result: ForgetResult) -> list[str]:
    rows, left = counted(result.forgotten, "row"), counted(result.rows, "row")
    answer = f"Removed {rows} from {result.log} for good, which leaves {left}."
    if result.dry_run:
        answer = f"This would remove {rows} from {result.log}, and leave {left}."
    elif not result.forgotten:
        answer = f"None of the rows of {result.log} matches. It holds {left}."
    unknown = (
        f"The log never had {result.unknown_ids:,} of the ids." if result.unknown_ids else None
    )
    if not result.models:
        nobody = "No model in the log, beside it or saved on this machine learned from them."
        return [paragraph(answer, unknown, nobody if result.forgotten else None)]
    which = "them" if result.forgotten else "the rows that were forgotten last"
    models = [
        (one.model, counted(one.rows, "row") if one.rows else "perhaps: it does not list its rows")
        for one in result.models
    ]
    return [
        paragraph(answer, unknown, f"These models learned from {which}:"),
        table(models),
        paragraph(
            "To be rid of what they learned, serve a model that is not listed, learn again, and "
            "delete them."
        ),
    ]


def _holdings(mode: str, rows: int, rated: int) -> str:
    return f"It is a {mode} log of {rows:,} rows, {rated:,} of them rated."


def _listed(counts: Mapping[str, int]) -> str:
    parts = [f"{count:,} {name}" for name, count in counts.items() if count]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
