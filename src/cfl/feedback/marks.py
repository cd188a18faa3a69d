"""Marks: the places in an output that a user found wrong."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel

from cfl.features.tokens import hash_token, worst_marks
from cfl.feedback.base import FeedbackItem, FeedbackKind, Grades, Texts, UserView
from cfl.feedback.corrections import rating_of_errors, words_of
from cfl.logging.feedback.kinds import StoredMarks
from cfl.logging.feedback.spans import StoredSpan
from cfl.logging.scale import Scale
from cfl.records import Marked, Preference, Span
from cfl.texts import canonical
from cfl.words import word_places

# As in MQM, where a minor error weighs 1.
WORST_TOTAL = 25.0


@dataclass(frozen=True)
class Marking(FeedbackItem):
    """One output with its marks.

    A word's gravity is 0 unless it is marked, and then the root of its severity over the usual one.
    """

    source: str
    shown: Marked
    total_severity: float | None
    """None if no mark in the log has a severity."""
    usual_gravity: float
    """The mean over all the log's words, most of which have none."""

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        return word_places(self.shown.text)

    @cached_property
    def _words(self) -> list[str]:
        return [canonical(self.shown.text[start:end]) for start, end in self._places]

    @cached_property
    def gravity(self) -> NDArray[np.float64]:
        return worst_marks(self._places, self.shown.spans)

    @property
    def rating(self) -> float:
        if self.total_severity is not None:
            return 1 - min(self.total_severity / WORST_TOTAL, 1.0)
        errors = int(np.count_nonzero(self.gravity))
        if not self.shown.rest_is_right:
            errors += 1
        return rating_of_errors(errors, self.source)

    def grades(self, texts: Sequence[str]) -> Grades:
        """A text gains by each marked word that it drops, and loses by each other one."""
        gains = (self.gravity - self.usual_gravity) / max(len(self._words), 1)
        return np.array([gains[_dropped(self._words, words_of(text))].sum() for text in texts])

    @property
    def pair(self) -> Preference | None:
        """The output without its marked words, against the same without as many others."""
        is_right = self.gravity == 0
        if is_right.all() or not is_right.any():
            return None
        shift = 1 + hash_token(self.shown.text) % (len(is_right) - 1)
        better = " ".join(compress(self._words, is_right))
        worse = " ".join(compress(self._words, np.roll(is_right, shift)))
        return Preference(better, worse) if better != worse else None

    @property
    def marked(self) -> Marked:
        return self.shown


def _dropped(words: Sequence[str], others: Sequence[str]) -> list[int]:
    """Return the places of the words that an alignment with the others leaves out."""
    return [edit.src_pos for edit in Indel.editops(words, others) if edit.tag == "delete"]


class Marks(StoredMarks, FeedbackKind):
    simulated_by = "marked"
    signal_test = "words"
    _usual_severity: float | None = None
    _usual_gravity = 0.0

    @staticmethod
    def simulate(view: UserView) -> list[StoredSpan]:
        """Mark the words that the reference lacks. Nobody marks what is missing."""
        places = word_places(view.shown)
        words = [canonical(view.shown[start:end]) for start, end in places]
        wrong = set(_dropped(words, words_of(view.reference)))
        spans = []
        for index, (start, end) in enumerate(places):
            chance = (
                1 - view.mistakes.missed_errors if index in wrong else view.mistakes.false_marks
            )
            if view.random.random() < chance:
                spans.append({"start": start, "end": end, "severity": None})
        return spans

    def calibrate(self, sample: Sequence[Texts], values: Iterable[tuple[Texts, Any]]) -> None:
        word_count = severity_count = 0
        total_gravity = total_severity = 0.0
        for texts, spans in values:
            # With no usual severity yet, gravity is the root of the severity itself.
            gravity = self._marking(texts, spans).gravity
            word_count += len(gravity)
            total_gravity += gravity.sum()
            severities = [span["severity"] for span in spans if span["severity"]]
            severity_count += len(severities)
            total_severity += sum(severities)
        self._usual_gravity = total_gravity / max(word_count, 1)
        if severity_count:
            self._usual_severity = total_severity / severity_count
            self._usual_gravity /= math.sqrt(self._usual_severity)
            self.scale = Scale("total severity of the marks", WORST_TOTAL, 0.0)
        else:
            self.scale = Scale("marked words per 100 source words", 100.0, 0.0)

    def feedback_items(self, texts: Texts, value: list[StoredSpan]) -> list[FeedbackItem]:
        return [self._marking(texts, value)]

    def _marking(self, texts: Texts, value: list[StoredSpan]) -> Marking:
        source, shown = texts
        errors = [span for span in value if span["severity"] != 0]
        severities = [span["severity"] or 1.0 for span in errors]
        spans = [
            Span(span["start"], span["end"], math.sqrt(severity / (self._usual_severity or 1)))
            for span, severity in zip(errors, severities, strict=True)
            if span["start"] is not None
        ]
        marked = Marked(shown, spans, rest_is_right=len(spans) == len(errors))
        total_severity = sum(severities) if self._usual_severity else None
        return Marking(source, marked, total_severity, self._usual_gravity)
