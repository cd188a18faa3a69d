"""The command to run next."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cfl.logging.feedback.kinds import kinds_in
from cfl.logging.store import Log
from cfl.reports.sections import next_step
from cfl.storage.folder import display_name

if TYPE_CHECKING:
    from cfl.feedback.rated_logs import RatedLogs

PURPOSES = {
    "review": "Next, have people rate the two where they differ",
    "translate": "Next, put it to use",
    "serve": "Next, give the winner all the traffic",
    "import": "Next, add ratings",
    "learn": "Next, learn from the log",
    "evaluate": "Next, see which did best",
}


def command(*words: object) -> str:
    """Join words into a cfl command line. A Python object, which has no name, stands as POLICY."""
    return shlex.join(["cfl", *(display_name(word, "POLICY") for word in words)])


def log_arguments(logs: RatedLogs) -> list[str]:
    """Return the arguments that give another command the same rows."""
    words = [str(log) for log in logs]
    for condition in logs.where:
        words += ["--where", condition]
    return words


def _input_options(needs_lists: bool, engines: Sequence[str]) -> list[str]:
    words = ["--source", "SOURCES.txt"]
    if not needs_lists:
        return words
    for name in engines:
        words += ["--system", f"{name}=FILE"]
    return words if engines else [*words, "--nbest", "LISTS"]


def translate_command(
    policy: object, needs_lists: bool = False, engines: Sequence[str] = ()
) -> str:
    """Return the command that translates with a policy, from these engines' outputs if any."""
    return command("translate", "--policy", policy, *_input_options(needs_lists, engines))


def review_command(
    policy: object,
    baseline: object | None,
    needs_lists: bool = False,
    rows: int | None = None,
    engines: Sequence[str] = (),
) -> str:
    """Return the command that starts a review, or with `rows` a larger one.

    Without a baseline that cfl can run, a file of the present system's outputs serves.
    """
    systems = ("--policy", policy, "--baseline", baseline or "PRESENT_OUTPUTS.txt")
    out = ("--out", "larger-review/", "--rows", str(rows)) if rows else ("--out", "review/")
    return command("review", *systems, *_input_options(needs_lists, engines), *out)


def add_ratings_command(log: object) -> str:
    return command("import", "RATINGS.csv", "--id", "ID", "--reward", "RATING", "--out", log)


def learn_command(logs: Sequence[object], has_policy: bool, *options: object) -> str:
    """Return the command that learns from logs. `has_policy` says if they hold a model to start."""
    start = () if has_policy else ("--policy", "MODEL")
    return command("learn", *logs, *options, *start, "--out", "model/")


def command_after_logging(log: Log) -> str:
    """Return the command to run after writing a log: to judge its A/B test, learn, or rate it."""
    name, split = str(log), log.manifest.split
    if (split and split.until is None) or (log.is_routed and log.rated):
        return command("evaluate", name)
    if log.rated or kinds_in(log):
        return learn_command([name], log.can_start_learning)
    return add_ratings_command(name)


def next_step_sections(line: str) -> list[str]:
    """Return the section that advises this command line, or no section for an empty one."""
    if not line:
        return []
    return [next_step(PURPOSES[line.split()[1]], line)]
