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
    """A choice between two texts, which need not include the row's own output, `shown`."""

    shown: str
    preference: Preference

    @property
    def rating(self) -> float:
        """1 if the shown output won, 0 if it lost, and otherwise a half."""
        grade = np.nan_to_num(self.grades([self.shown])[0])
        return float(grade) / MARGIN + 0.5

    def grades(self, texts: Sequence[str]) -> Grades:
        half = 0.0 if self.preference.tie else MARGIN / 2
        by_text = {self.preference.chosen: half, self.preference.rejected: -half}
        return np.array([by_text.get(canonical(text), np.nan) for text in texts])

    @property
    def pair(self) -> Preference | None:
        return self.preference if self.preference.chosen != self.preference.rejected else None

    def first_seen(self, listed: Sequence[str]) -> str | None:
        """Return the output that was shown, or else the earlier in the row's list."""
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
        """Compare the shown output with a random other one, by their ratings."""
        others = [text for text in view.alternatives if canonical(text) != canonical(view.shown)]
        if not others:
            return None
        other = view.random.choice(others)
        lead = view.rate(view.shown) - view.rate(other)
        if lead >= 0:
            return [asdict(Preference(view.shown, other, tie=lead == 0))]
        return [asdict(Preference(other, view.shown, tie=False))]

    def feedback_items(self, texts: Texts, value: list[StoredPair]) -> list[FeedbackItem]:
        _, shown = texts
        choices: list[FeedbackItem] = []
        for pair in value:
            chosen, rejected = canonical(pair["chosen"]), canonical(pair["rejected"])
            preference = Preference(chosen, rejected, bool(pair["tie"]))
            choices.append(PairChoice(canonical(shown), preference))
        return choices
