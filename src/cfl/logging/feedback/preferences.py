"""Preferences: which of two outputs a user chose."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cfl.logging.feedback.base import Grades, Kind, Lesson, Sitting, Texts
from cfl.logging.importing.cells import FLAGS, as_flag, as_optional_message
from cfl.logging.scale import Scale
from cfl.records import Preference
from cfl.texts import canonical

Stored = list[dict[str, Any]]
# A choice does not say by how much. It is taken to be about one word in five.
MARGIN = 0.2
TIES = FLAGS | dict.fromkeys(("tie", "equal", "same", "draw"), True)


@dataclass(frozen=True)
class Choice(Lesson):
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


class Preferences(Kind):
    name, column, simulated_by = "preferences", "cfl_preferences", "compared"
    roles = ("chosen", "rejected", "tie")
    # How often an output wins depends on what it was put beside.
    can_judge = False
    scale = Scale("% of comparisons won", 0.0, 100.0)

    @staticmethod
    def read(cells: Mapping[str, Any]) -> Stored | None:
        chosen, rejected = (as_optional_message(cells[role]) for role in ("chosen", "rejected"))
        if chosen is None and rejected is None:
            return None
        if chosen is None or rejected is None:
            raise ValueError("a pair needs both outputs, and one is empty")
        is_tie = as_flag(cells.get("tie"), "the pair is a tie", TIES)
        is_tie |= canonical(chosen) == canonical(rejected)
        return [asdict(Preference(chosen, rejected, is_tie))]

    @staticmethod
    def merged(old: Stored, new: Stored, settle: Callable[[Any, Any], Any]) -> Stored:
        """A row may compare several pairs, each once."""
        known: dict[frozenset[str], dict[str, Any]] = {}
        for entry in [*old, *new]:
            key = frozenset(map(canonical, (entry["chosen"], entry["rejected"])))
            if _winner(first := known.setdefault(key, entry)) != _winner(entry):
                known[key] = settle(first, entry)
        return list(known.values())

    @staticmethod
    def simulate(sitting: Sitting) -> Stored | None:
        """The shown output against a random other one, by their ratings."""
        if not (rivals := [y for y in sitting.rivals if canonical(y) != canonical(sitting.shown)]):
            return None
        texts = sitting.shown, sitting.random.choice(rivals)
        lead = sitting.rate(texts[0]) - sitting.rate(texts[1])
        chosen, rejected = texts if lead >= 0 else texts[::-1]
        return [asdict(Preference(chosen, rejected, lead == 0))]

    def lessons(self, texts: Texts, value: Stored) -> list[Lesson]:
        pairs = (
            Preference(canonical(one["chosen"]), canonical(one["rejected"]), bool(one["tie"]))
            for one in value
        )
        return [Choice(canonical(texts[1]), pair) for pair in pairs]


def _winner(entry: dict[str, Any]) -> str | None:
    return None if entry["tie"] else canonical(entry["chosen"])
