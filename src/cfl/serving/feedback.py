"""Feedback as a server gets it: checking it against its response, and storing it."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cfl.errors import CflError
from cfl.logging.cells import OutsideScale, RewardScale, as_id, as_text, is_blank
from cfl.logging.feedback.kinds import StoredCorrections, StoredMarks
from cfl.logging.feedback.merging import Contradiction, FeedbackValue, Repeats
from cfl.logging.journal.entries import as_body
from cfl.logging.journal.summaries import FEEDBACK_DAYS, Summary, note_feedback, stand_in_text
from cfl.logging.late_feedback import feedback_fields
from cfl.logging.scale import served_scale
from cfl.logging.writing import WRITER_WAIT_SECONDS
from cfl.serving.live_log import LiveLog
from cfl.storage.locks import InUse

if TYPE_CHECKING:
    from cfl.logging.journal.journal import JournalState, Transaction


class UnknownId(CflError):
    pass


@dataclass(frozen=True)
class ReceivedFeedback:
    reward: float | None
    correction: str | None
    spans: Sequence[Mapping[str, Any]] | None
    rater: str | int | None
    in_utf_16: bool
    replaces: bool

    def values(self, scale: RewardScale, response: Summary, now: int) -> list[FeedbackValue]:
        """Give its values as a row stores them, and refuse it if one is wrong or it has none."""
        try:
            by_column = {
                "reward": self._reward(scale),
                StoredCorrections.column: self._correction(),
                StoredMarks.column: self._spans(response),
            }
            by = None if is_blank(self.rater) else as_id(self.rater)
        except ValueError as error:
            raise CflError(f"The feedback is refused: {error}.") from None
        values = [
            FeedbackValue(column, value, by, now)
            for column, value in by_column.items()
            if value is not None
        ]
        if not values:
            raise CflError("The feedback is refused: it has no reward, correction or spans.")
        return values

    def _reward(self, scale: RewardScale) -> float | None:
        if isinstance(self.reward, bool | np.bool_):
            # A thumb up is the best, whichever end of the scale that is.
            return float(self.reward)
        try:
            reward = scale(self.reward, False)
        except OutsideScale as error:
            raise ValueError(f"{error.fact}, the --reward-range of this log") from None
        except ValueError:
            raise ValueError(f"the reward {self.reward!r:.40} is not a number") from None
        return None if math.isnan(reward) else reward

    def _correction(self) -> str | None:
        """It is the text itself, even where that looks like chat messages."""
        return as_text(self.correction) if self.correction and self.correction.strip() else None

    def _spans(self, response: Summary) -> Any:
        spans = StoredMarks.read({"spans": self.spans})
        if spans is None:
            return None
        # The journal knows only the widths of a response's characters, so no quote can be checked.
        spans = [span | {"quote": None} for span in spans]
        try:
            return StoredMarks.aligned_with_output(spans, stand_in_text(response), self.in_utf_16)
        except ValueError as error:
            message = str(error).replace("--offsets utf-16", '"offsets": "utf-16"')
            raise ValueError(message) from None


def store_feedback(log: LiveLog, id: str, feedback: ReceivedFeedback) -> bool:
    """Write feedback on a response to the journal, and say whether any of it was new.

    It waits while an import or a forget changes the rows that it is checked against.
    """
    deadline = time.monotonic() + WRITER_WAIT_SECONDS
    while True:
        with log.transaction(1) as transaction:
            state = transaction.state
            if _takes_feedback(log, state):
                return _add_feedback(transaction, id, feedback, served_scale(log.known.manifest))
        if time.monotonic() > deadline:
            raise InUse.by_another_process(log.folder)
        log.catch_up(state.steps)
        if not _takes_feedback(log, state):
            _wait_for_writer(log)


def _takes_feedback(log: LiveLog, state: "JournalState") -> bool:
    """Not before the server knows of the latest import, which may have given the log its scale."""
    if state.is_paused or state.steps is None:
        return False
    return state.steps <= len(log.known.manifest.history)


def _wait_for_writer(log: LiveLog) -> None:
    """If the writer that paused the feedback has died, this flush ends the pause."""
    with log.writer() as writer:
        log.known = log.stored()
        if not _takes_feedback(log, log.journal.state()):
            writer.flush(merge_late=False)


def _add_feedback(
    transaction: "Transaction", id: str, feedback: ReceivedFeedback, scale: RewardScale
) -> bool:
    summary = transaction.read_summary(id) if id.isprintable() else None
    if summary is None:
        raise UnknownId(
            f"No response of the last {FEEDBACK_DAYS} days has this id. For older ones, use cfl "
            "import."
        )
    values = feedback.values(scale, summary, time.time_ns() // 1000)
    repeats: Repeats = "last" if feedback.replaces else "refuse"
    try:
        new = [value for value in values if note_feedback(summary, value, repeats)]
    except Contradiction:
        raise Contradiction(
            "This response already has other feedback of that kind, which stands. To change it, "
            'add "replace": true.'
        ) from None
    if new:
        transaction.update_summary(id, summary)
        transaction.add("feedback", [as_body(feedback_fields(id, new, feedback.replaces))])
    return bool(new)
