"""Corrections: the output as a user edited it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein

from cfl.feedback.base import FeedbackItem, FeedbackKind, Grades, Texts, UserView
from cfl.feedback.correction_screen import CorrectionScreen
from cfl.logging.feedback.kinds import StoredCorrections
from cfl.logging.scale import Scale
from cfl.records import Marked, Preference
from cfl.texts import canonical
from cfl.words import split_words

SPAM = (
    "Win a phone today at http://prizes.example",
    "this is wrong, please fix it",
    "no idea what this is supposed to mean",
    "thanks!!",
)


def words_of(text: str) -> list[str]:
    """Split a text into its words and punctuation marks."""
    return split_words(canonical(text))


def edit_distance(text: str, correction: str) -> float:
    """Return the share of words to change, add or remove to turn a text into its correction."""
    return Levenshtein.normalized_distance(words_of(text), words_of(correction))


def rating_of_errors(errors: int, source: str) -> float:
    """Return 1 less the errors per source word. Per output word, padding would raise it."""
    return 1 - min(errors / max(len(words_of(source)), 1), 1.0)


@dataclass(frozen=True)
class Correction(FeedbackItem):
    """`text` is what the user made of `shown`. It grades outputs by their shared words."""

    shown: str
    text: str
    source: str

    @property
    def rating(self) -> float:
        edits = Levenshtein.distance(words_of(self.shown), words_of(self.text))
        return rating_of_errors(edits, self.source)

    def grades(self, texts: Sequence[str]) -> Grades:
        target = words_of(self.text)
        return np.array([Indel.normalized_similarity(words_of(text), target) for text in texts])

    def grade_changes(self, texts: Sequence[str]) -> Grades:
        return self.grades(texts) - replace(self, text=self.shown).grades(texts)

    @property
    def pair(self) -> Preference | None:
        return None if self.text == self.shown else Preference(self.text, self.shown)

    @property
    def marked(self) -> Marked:
        return Marked(self.text, is_whole=True)


class Corrections(StoredCorrections, FeedbackKind):
    simulated_by = "corrected"
    epochs = 7
    signal_test = None
    scale = Scale("edits per 100 source words", 100.0, 0.0)

    @staticmethod
    def simulate(view: UserView) -> str | None:
        random = view.random
        if random.random() >= view.mistakes.junk:
            return view.reference if view.reference.strip() else None
        keys = "".join(random.choices("asdfghjkl ", k=random.randint(5, 30))).strip()
        unrelated = random.choice(view.other_references)
        return random.choice([random.choice(SPAM), view.source, unrelated, keys]) or None

    def calibrate(self, sample: Sequence[Texts], values: Iterable[tuple[Texts, Any]]) -> None:
        self._screen = CorrectionScreen(sample, values)

    def feedback_items(self, texts: Texts, value: str) -> list[FeedbackItem]:
        source, shown, text = canonical(texts[0]), canonical(texts[1]), canonical(value)
        if text != shown:
            self._screen.check(source, shown, text)
        return [Correction(shown, text, source)]
