"""What a kind of feedback provides to the learners and to the simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from cfl.logging.feedback.kinds import StoredFeedback
from cfl.logging.scale import Scale
from cfl.records import Marked, Preference

Grades = NDArray[np.float64]
Texts = tuple[str, str]
"""A source, and the output that was shown."""


class FeedbackItem(ABC):
    """One correction, marked output or choice, in the forms that the learners take."""

    @property
    @abstractmethod
    def rating(self) -> float:
        """The rating in [0, 1] that it implies for the shown output."""

    @abstractmethod
    def grades(self, texts: Sequence[str]) -> Grades:
        """Return a grade for each of some outputs for its source, and NaN where it says nothing.

        Only differences count, and 1 is that between a right text and one with no right word.
        """

    def grade_changes(self, texts: Sequence[str]) -> Grades:
        """Return the grades, less what they would be if the user had left the output as it was."""
        return self.grades(texts)

    @property
    @abstractmethod
    def pair(self) -> Preference | None:
        """A better and a worse text that it gives by itself, whatever the source's list has."""

    @property
    def marked(self) -> Marked | None:
        """A text to learn from word by word. A network takes this, or else the pair."""
        return None

    def first_seen(self, listed: Sequence[str]) -> str | None:
        """Return the text of the pair that the user saw first, if the row or its list shows it."""
        return None


class ImplausibleFeedback(Exception):
    """Feedback that is left out. Its text is the cause, under which it is counted."""


@dataclass(frozen=True)
class UserErrors:
    """How often simulated users err. Each is a share."""

    junk: float = 0.0
    missed_errors: float = 0.0
    false_marks: float = 0.0


@dataclass(frozen=True, kw_only=True)
class UserView:
    """All that a simulated user knows of one row."""

    source: str
    shown: str
    alternatives: Sequence[str]
    """Other outputs for the source, to compare the shown one with."""
    reference: str
    other_references: Sequence[str]
    rate: Callable[[str], float]
    mistakes: UserErrors
    random: Random


class FeedbackKind(StoredFeedback):
    """What the values of one kind of stored feedback teach, and how they are simulated."""

    simulated_by: ClassVar[str]
    """The option of `cfl log` that gives its share of the rows."""
    epochs: ClassVar[int] = 1
    """How many epochs a network trains on it, where there is little of it."""
    signal_test: ClassVar[Literal["pairs", "words"] | None] = "pairs"
    """The test that must show it to depend on the output. With none, plausible is enough."""
    can_judge: ClassVar[bool] = True
    """Whether the ratings that it implies can carry a verdict."""
    scale = Scale()
    """The scale on which those ratings are shown."""

    @staticmethod
    @abstractmethod
    def simulate(view: UserView) -> Any:
        """Return the value that a simulated user gives a row, or None."""

    def calibrate(self, sample: Sequence[Texts], values: Iterable[tuple[Texts, Any]]) -> None:
        """Learn what is normal in a log, from a sample of its rows and from all its values."""

    @abstractmethod
    def feedback_items(self, texts: Texts, value: Any) -> Sequence[FeedbackItem]:
        """Return what one row's value teaches, or raise `ImplausibleFeedback` to leave it out."""
