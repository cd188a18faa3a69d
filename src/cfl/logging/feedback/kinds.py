"""The kinds of feedback that a log stores besides ratings, and how their values are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from cfl.logging.cells import FLAGS, as_flag, as_optional_message
from cfl.logging.feedback.spans import StoredSpan, as_spans, in_code_points
from cfl.logging.store import Log
from cfl.records import Preference
from cfl.texts import canonical

StoredPair = dict[str, Any]
"""The fields of a `Preference`."""
TIES = FLAGS | dict.fromkeys(("tie", "equal", "same", "draw"), True)


class StoredFeedback(ABC):
    """How one kind of feedback is read and merged. A "value" is one row's cell in its column."""

    name: ClassVar[str]
    """A plural noun."""
    column: ClassVar[str]
    roles: ClassVar[Sequence[str]]
    """The options of `cfl import` that name its columns. The first says that there are any."""

    @staticmethod
    @abstractmethod
    def read(cells: Mapping[str, Any]) -> Any:
        """Return a row's value, or None, from its cells by role. Bad cells raise ValueError."""

    @staticmethod
    def aligned_with_output(value: Any, shown: str, in_utf_16: bool) -> Any:
        """Return the value as it is stored with this output. A misfit raises ValueError."""
        return value

    @staticmethod
    def merged(old: Any, new: Any, settle: Callable[[Any, Any], Any]) -> Any:
        """Join two values for one row. `settle` chooses between those that contradict."""
        return old if old == new else settle(old, new)


class StoredMarks(StoredFeedback):
    name = "marked outputs"
    column = "cfl_spans"
    roles = ("spans",)

    @staticmethod
    def read(cells: Mapping[str, Any]) -> list[StoredSpan] | None:
        return as_spans(cells["spans"])

    @staticmethod
    def aligned_with_output(
        value: list[StoredSpan], shown: str, in_utf_16: bool
    ) -> list[StoredSpan]:
        return in_code_points(value, shown, in_utf_16)


class StoredCorrections(StoredFeedback):
    name = "corrections"
    column = "cfl_correction"
    roles = ("correction",)

    @staticmethod
    def read(cells: Mapping[str, Any]) -> str | None:
        return as_optional_message(cells["correction"])


class StoredPreferences(StoredFeedback):
    name = "preferences"
    column = "cfl_preferences"
    roles = ("chosen", "rejected", "tie")

    @staticmethod
    def read(cells: Mapping[str, Any]) -> list[StoredPair] | None:
        chosen = as_optional_message(cells["chosen"])
        rejected = as_optional_message(cells["rejected"])
        if chosen is None and rejected is None:
            return None
        if chosen is None or rejected is None:
            raise ValueError("a pair needs both outputs, and one is empty")
        is_tie = as_flag(cells.get("tie"), "the pair is a tie", TIES)
        is_tie |= canonical(chosen) == canonical(rejected)
        return [asdict(Preference(chosen, rejected, is_tie))]

    @staticmethod
    def merged(
        old: list[StoredPair], new: list[StoredPair], settle: Callable[[Any, Any], Any]
    ) -> list[StoredPair]:
        """A row may compare several pairs, each once."""
        by_texts: dict[frozenset[str], StoredPair] = {}
        for pair in [*old, *new]:
            texts = frozenset([canonical(pair["chosen"]), canonical(pair["rejected"])])
            earlier = by_texts.setdefault(texts, pair)
            if _winner(earlier) != _winner(pair):
                by_texts[texts] = settle(earlier, pair)
        return list(by_texts.values())


def _winner(pair: StoredPair) -> str | None:
    return None if pair["tie"] else canonical(pair["chosen"])


STORED_KINDS: list[type[StoredFeedback]] = [StoredMarks, StoredCorrections, StoredPreferences]


def kinds_in(log: Log) -> list[type[StoredFeedback]]:
    """Return the kinds of feedback, besides ratings, that any row of the log has."""
    return [kind for kind in STORED_KINDS if kind.column in log.manifest.filled]


def rows_with_feedback(log: Log) -> dict[str, int]:
    """Count the rows that have each kind of feedback, by the kind's name."""
    counts = {}
    for kind in kinds_in(log):
        columns = (table[kind.column] for table in log.tables([kind.column]))
        counts[kind.name] = sum(len(column) - column.null_count for column in columns)
    return counts
