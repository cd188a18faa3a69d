"""The command to run next."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cfl.logging.feedback.kinds import kinds_in
from cfl.logging.store import Log
from cfl.reports.layout import next_step
from cfl.storage.folder import name_of

if TYPE_CHECKING:
    from cfl.feedback.rated_logs import RatedLogs

PURPOSES = {
    "review": "Next, have people rate the two where they differ",
    "translate": "Next, put it to use",
    "serve": "Next, give the winner all the traffic",
    "import": "Next, add ratings",
    "learn": "Next, learn from the log",
    "evaluate": "Next, compare the two models",
    "--systems": "Next, see how the single engines compare",
}


def command(*words: object) -> str:
    """A Python object, which no command line can name, stands as POLICY."""
    return shlex.join(["cfl", *(name_of(word, "POLICY") for word in words)])


def arguments_for(logs: RatedLogs) -> list[str]:
    """What gives another command the same rows."""
    return [*map(str, logs), *(word for one in logs.where for word in ("--where", one))]


def _texts(needs_lists: bool, engines: Sequence[str]) -> list[str]:
    lists = [word for name in engines for word in ("--system", f"{name}=FILE")]
    return ["--source", "SOURCES.txt", *(lists or ["--nbest", "LISTS"]) * needs_lists]


def to_ship(policy: object, needs_lists: bool = False, engines: Sequence[str] = ()) -> str:
    return command("translate", "--policy", policy, *_texts(needs_lists, engines))


def to_review(
    policy: object,
    baseline: object | None,
    needs_lists: bool = False,
    rows: int | None = None,
    engines: Sequence[str] = (),
) -> str:
    """Without a baseline that cfl can run, a file of the present system's outputs serves."""
    sides = ("--policy", policy, "--baseline", baseline or "PRESENT_OUTPUTS.txt")
    size = ("larger-review/", "--rows", str(rows)) if rows else ("review/",)
    return command("review", *sides, *_texts(needs_lists, engines), "--out", *size)


def to_add_ratings(log: object) -> str:
    return command("import", "RATINGS.csv", "--id", "ID", "--reward", "RATING", "--out", log)


def to_learn(logs: Sequence[object], has_policy: bool, *options: object) -> str:
    start = () if has_policy else ("--policy", "MODEL")
    return command("learn", *logs, *options, *start, "--out", "model/")


def to_use(log: Log) -> str:
    """What follows the writing of a log."""
    name, split = str(log), log.manifest.split
    if split and split.until is None:
        return command("evaluate", name)
    has_feedback = log.rated or kinds_in(log)
    return to_learn([name], log.can_start_learning) if has_feedback else to_add_ratings(name)


def what_next(line: str) -> list[str]:
    if not line:
        return []
    return [next_step(PURPOSES["--systems" if "--systems" in line else line.split()[1]], line)]
