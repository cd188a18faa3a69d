"""Preferences: which of two outputs a user chose."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from cfl.feedback.base import FeedbackItem, FeedbackKind, Grades, Texts, UserView
from cfl.logging.feedback.kinds import StoredPair, StoredPreferences
from cfl.logging.scale import Scale
from cfl.records import Preference
from cfl.texts import canonical

# A choice does not say by how much. It is taken to be about one word in five.
MARGIN = 0.2


@dataclass(frozen=True)
class PairChoice(FeedbackItem):
    shown: str
    preference: Preference

    @property
    def rating(self) -> float:
        return float(np.nan_to_num(self.grades([self.shown])[0])) / MARGIN + 0.5

    def grades(self, texts: Sequence[str]) -> Grades:
        half = 0.0 if self.preference.tie else MARGIN / 2
        known = {self.preference.chosen: half, self.preference.rejected: -half}
        return np.array([known.get(canonical(text), np.nan) for text in texts])

    @property
    def pair(self) -> Preference | None:
        return self.preference if self.preference.chosen != self.preference.rejected else None

    def stood_first(self, listed: Sequence[str]) -> str | None:
        """The output that was shown, or else the earlier in the row's list."""
        texts = {self.preference.chosen, self.preference.rejected}
        if self.shown in texts:
            return self.shown
        in_order = [text for text in map(canonical, listed) if text in texts]
        return in_order[0] if texts == set(in_order) else None


class Preferences(StoredPreferences, FeedbackKind):
    simulated_by = "compared"
    # How often an output wins depends on what it was put beside.
    can_judge = False
    scale = Scale("% of comparisons won", 0.0, 100.0)

    @staticmethod
    def simulate(view: UserView) -> list[StoredPair] | None:
        """The shown output against a random other one, by their ratings."""
        if not (rivals := [y for y in view.rivals if canonical(y) != canonical(view.shown)]):
            return None
        texts = view.shown, view.random.choice(rivals)
        lead = view.rate(texts[0]) - view.rate(texts[1])
        chosen, rejected = texts if lead >= 0 else texts[::-1]
        return [asdict(Preference(chosen, rejected, lead == 0))]

    def feedback_items(self, texts: Texts, value: list[StoredPair]) -> list[FeedbackItem]:
        pairs = (
            Preference(canonical(one["chosen"]), canonical(one["rejected"]), bool(one["tie"]))
            for one in value
        )
        return [PairChoice(canonical(texts[1]), pair) for pair in pairs]
