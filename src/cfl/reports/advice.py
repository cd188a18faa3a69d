"""The command to run next."""

import os
import shlex
from collections.abc import Sequence

from cfl.reports.layout import next_step

PURPOSES = {
    "review": "Next, have people rate the two where they differ",
    "translate": "Next, put it to use",
    "import": "Next, add ratings",
    "learn": "Next, learn from the log",
    "evaluate": "Next, see how the single engines compare",
}


def command(*words: object) -> str:
    """A Python object, which no command line can name, stands as POLICY."""
    named = (os.fspath(w) if isinstance(w, str | os.PathLike) else "POLICY" for w in words)
    return shlex.join(["cfl", *named])


def _texts(needs_lists: bool) -> list[str]:
    return ["--source", "SOURCES.txt", *["--nbest", "LISTS"] * needs_lists]


def to_ship(policy: object, needs_lists: bool = False) -> str:
    return command("translate", "--policy", policy, *_texts(needs_lists))


def to_review(
    policy: object, baseline: object | None, needs_lists: bool = False, rows: int | None = None
) -> str:
    """Without a baseline that cfl can run, a file of the present system's outputs serves."""
    sides = ("--policy", policy, "--baseline", baseline or "PRESENT_OUTPUTS.txt")
    size = ("larger-review/", "--rows", str(rows)) if rows else ("review/",)
    return command("review", *sides, *_texts(needs_lists), "--out", *size)


def to_add_ratings(log: object) -> str:
    return command("import", "RATINGS.csv", "--id", "ID", "--reward", "RATING", "--out", log)


def to_learn(logs: Sequence[object], has_policy: bool, *options: object) -> str:
    start = () if has_policy else ("--policy", "MODEL")
    return command("learn", *logs, *options, *start, "--out", "model/")


def what_next(line: str) -> list[str]:
    return [next_step(PURPOSES[line.split()[1]], line)] if line else []
