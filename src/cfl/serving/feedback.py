"""Feedback as a server gets it, and the values that it stands for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cfl.errors import CflError
from cfl.logging.feedback.kinds import StoredCorrections, StoredMarks
from cfl.logging.feedback.merging import FeedbackValue
from cfl.logging.importing.cells import OutsideScale, RewardScale, as_id, as_text, is_blank
from cfl.logging.journal.summaries import Summary, text_like


@dataclass(frozen=True)
class Feedback:
    reward: float | None
    correction: str | None
    spans: Sequence[Mapping[str, Any]] | None
    rater: str | int | None
    in_utf_16: bool
    replaces: bool

    def values(self, scale: RewardScale, response: Summary, time: int) -> list[FeedbackValue]:
        try:
            values = {
                "reward": self._reward(scale),
                StoredCorrections.column: self._correction(),
                StoredMarks.column: self._spans(response),
            }
            by = None if is_blank(self.rater) else as_id(self.rater)
        except ValueError as error:
            raise CflError(f"The feedback is refused: {error}.") from None
        given = [
            FeedbackValue(name, one, by, time) for name, one in values.items() if one is not None
        ]
        if not given:
            raise CflError("The feedback is refused: it has no reward, correction or spans.")
        return given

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
        if (spans := StoredMarks.read({"spans": self.spans})) is None:
            return None
        try:
            return StoredMarks.attached(spans, text_like(response), self.in_utf_16)
        except ValueError as error:
            raise ValueError(
                str(error).replace("--offsets utf-16", '"offsets": "utf-16"')
            ) from None
