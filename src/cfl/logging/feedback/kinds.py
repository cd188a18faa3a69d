"""The kinds of feedback that a log stores besides ratings, and how their values are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import pyarrow as pa

from cfl.chats.thoughts import without_thoughts
from cfl.logging.cells import FLAGS, as_flag, as_optional_output
from cfl.logging.feedback.spans import INCOMING_SPAN, StoredSpan, as_spans, in_code_points
from cfl.logging.readers.guards import is_guarded_copy
from cfl.logging.schema import PREFERENCE
from cfl.logging.store import Log
from cfl.records import Preference
from cfl.texts import canonical

StoredPair = dict[str, Any]
"""The fields of a `Preference`."""
TIE_WORDS = ("tie", "equal", "same", "draw", "both", "neither", "both bad", "both good")
ARENA_TIES = ("tie (bothbad)", "bothbad", "tievote", "bothbad vote")
ARENA_WINS = ("model a", "model b", "left", "right", "leftvote", "rightvote")
TIES = FLAGS | dict.fromkeys(TIE_WORDS + ARENA_TIES, True) | dict.fromkeys(ARENA_WINS, False)


class StoredFeedback(ABC):
    """How one kind of feedback is read and merged. A "value" is one row's cell in its column."""

    name: ClassVar[str]
    """A plural noun."""
    column: ClassVar[str]
    roles: ClassVar[Sequence[str]]
    """The options of `cfl import` that name its columns. The first says that there are any."""
    incoming_type: ClassVar[pa.DataType]
    """That of a value that has been read, and not yet aligned with its output."""

    @staticmethod
    @abstractmethod
    def read(cells: Mapping[str, Any], source: str = "") -> Any:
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
    incoming_type = pa.list_(INCOMING_SPAN)

    @staticmethod
    def read(cells: Mapping[str, Any], source: str = "") -> list[StoredSpan] | None:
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
    incoming_type = pa.string()

    @staticmethod
    def read(cells: Mapping[str, Any], source: str = "") -> str | None:
        return as_optional_output(cells["correction"])

    @staticmethod
    def aligned_with_output(value: str, shown: str, in_utf_16: bool) -> str:
        if is_guarded_copy(value, shown):
            return shown
        # An editor may have left the model's thoughts as they were.
        if answer := without_thoughts(value, shown):
            return answer
        raise ValueError("the correction is nothing but a model's thoughts")


class StoredPreferences(StoredFeedback):
    name = "preferences"
    column = "cfl_preferences"
    roles = ("chosen", "rejected", "tie")
    incoming_type = pa.list_(PREFERENCE)

    @staticmethod
    def read(cells: Mapping[str, Any], source: str = "") -> list[StoredPair] | None:
        texts = [as_optional_output(cells[role]) for role in ("chosen", "rejected")]
        if not any(texts):
            return None
        chosen, rejected = (without_thoughts(text or "", source) for text in texts)
        if not (chosen and rejected):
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
