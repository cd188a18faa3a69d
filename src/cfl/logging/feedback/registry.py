"""The kinds of feedback, besides ratings."""

from cfl.logging.feedback.base import Kind
from cfl.logging.feedback.corrections import Corrections
from cfl.logging.feedback.marks import Marks
from cfl.logging.feedback.preferences import Preferences
from cfl.logging.store import Log

KINDS: list[type[Kind]] = [Marks, Corrections, Preferences]


def kinds_in(log: Log) -> list[type[Kind]]:
    return [kind for kind in KINDS if kind.column in log.manifest.filled]


def rows_with_feedback(log: Log) -> dict[str, int]:
    """By the name of each kind that the log has."""
    return {
        kind.name: sum(len(table[0]) - table[0].null_count for table in log.tables([kind.column]))
        for kind in kinds_in(log)
    }
