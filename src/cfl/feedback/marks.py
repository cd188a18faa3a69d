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

from cfl.features.tokens import TOKEN, gravity_of_pieces, hash_token
from cfl.feedback.base import FeedbackItem, FeedbackKind, Grades, Texts, UserView
from cfl.feedback.corrections import rating_of_errors, words_of
from cfl.logging.feedback.kinds import StoredMarks
from cfl.logging.importing.spans import StoredSpan
from cfl.logging.scale import Scale
from cfl.records import Marked, Preference, Span
from cfl.texts import canonical

# As in MQM, where a minor error weighs 1.
WORST_TOTAL = 25.0


@dataclass(frozen=True)
class Marking(FeedbackItem):
    source: str
    shown: Marked
    total_severity: float | None
    usual_gravity: float
    """The mean over all the log's words, most of which have none."""

    @cached_property
    def _words(self) -> tuple[list[str], NDArray[np.float64]]:
        found = list(TOKEN.finditer(self.shown.text))
        gravity = gravity_of_pieces([word.span() for word in found], self.shown.spans)
        return [canonical(word.group()) for word in found], gravity

    @property
    def gravity(self) -> NDArray[np.float64]:
        return self._words[1]

    @property
    def rating(self) -> float:
        if self.total_severity is not None:
            return 1 - min(self.total_severity / WORST_TOTAL, 1.0)
        wrong = np.count_nonzero(self.gravity) + (not self.shown.rest_is_right)
        return rating_of_errors(int(wrong), self.source)

    def grades(self, texts: Sequence[str]) -> Grades:
        """A text gains by each marked word that it drops, and loses by each other one."""
        words, gravity = self._words
        gains = (gravity - self.usual_gravity) / max(len(words), 1)
        return np.array([gains[_dropped(words, words_of(text))].sum() for text in texts])

    @property
    def pair(self) -> Preference | None:
        """The output without its marked words, against the same without as many others."""
        is_fine = self.gravity == 0
        if is_fine.all() or not is_fine.any():
            return None
        shift = 1 + hash_token(self.shown.text) % (len(is_fine) - 1)
        texts = [" ".join(compress(self._words[0], np.roll(is_fine, k))) for k in (0, shift)]
        return Preference(texts[0], texts[1]) if texts[0] != texts[1] else None

    @property
    def marked(self) -> Marked:
        return self.shown


def _dropped(words: Sequence[str], others: Sequence[str]) -> list[int]:
    return [edit.src_pos for edit in Indel.editops(words, others) if edit.tag == "delete"]


class Marks(StoredMarks, FeedbackKind):
    simulated_by = "marked"
    proof = "words"
    _usual_severity: float | None = None
    _usual_gravity = 0.0

    @staticmethod
    def simulate(view: UserView) -> list[StoredSpan]:
        """The words that the reference does not keep. Nobody marks what is missing."""
        found, mistakes = list(TOKEN.finditer(view.shown)), view.mistakes
        words = [canonical(word.group()) for word in found]
        wrong = set(_dropped(words, words_of(view.reference)))
        return [
            {"start": word.start(), "end": word.end(), "severity": None}
            for place, word in enumerate(found)
            if view.random.random()
            < (1 - mistakes.missed_errors if place in wrong else mistakes.false_marks)
        ]

    def study(self, usual: Sequence[Texts], given: Iterable[tuple[Texts, Any]]) -> None:
        # With no usual severity yet, gravity is the root of the severity itself.
        words, gravity, severities = 0, 0.0, np.zeros(2)
        for texts, value in given:
            of_words = self._marking(texts, value).gravity
            words, gravity = words + len(of_words), gravity + of_words.sum()
            stated = [span["severity"] for span in value if span["severity"]]
            severities += (sum(stated), len(stated))
        if severities[1]:
            self._usual_severity = severities[0] / severities[1]
        self._usual_gravity = gravity / max(words, 1) / math.sqrt(self._usual_severity or 1)
        self.scale = Scale("marked words per 100 source words", 100.0, 0.0)
        if self._usual_severity:
            self.scale = Scale("total severity of the marks", WORST_TOTAL, 0.0)

    def feedback_items(self, texts: Texts, value: list[StoredSpan]) -> list[FeedbackItem]:
        return [self._marking(texts, value)]

    def _marking(self, texts: Texts, value: list[StoredSpan]) -> Marking:
        source, shown = texts
        errors = [span for span in value if span["severity"] != 0]
        severities, usual = [span["severity"] or 1.0 for span in errors], self._usual_severity
        spans = [
            Span(span["start"], span["end"], math.sqrt(severity / (usual or 1)))
            for span, severity in zip(errors, severities, strict=True)
            if span["start"] is not None
        ]
        marked = Marked(shown, spans, len(spans) == len(errors))
        return Marking(source, marked, sum(severities) if usual else None, self._usual_gravity)
