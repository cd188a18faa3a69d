"""What a kind of feedback provides, from the importer to the learners."""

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
    """One piece of feedback, in the forms that the learners take."""

    @property
    @abstractmethod
    def rating(self) -> float:
        """What it implies of the shown output, in [0, 1]."""

    @abstractmethod
    def grades(self, texts: Sequence[str]) -> Grades:
        """Of other outputs for its source, with NaN where it says nothing.

        Only differences count, and 1 is that between a right text and one with no right word.
        """

    def news(self, texts: Sequence[str]) -> Grades:
        """The grades, less what they would be if the user had left the output as it was."""
        return self.grades(texts)

    @property
    @abstractmethod
    def pair(self) -> Preference | None:
        """Two texts that it compares by itself, whatever the source's list."""

    @property
    def marked(self) -> Marked | None:
        """A text to learn from word by word. A network takes this, or else the pair."""
        return None

    def stood_first(self, listed: Sequence[str]) -> str | None:
        """Where a person chose between the pair: the text that came first, if the row shows it."""
        return None


class ImplausibleFeedback(Exception):
    """Feedback that is left out. Its text is the cause, under which it is counted."""


@dataclass(frozen=True)
class UserErrors:
    """How often simulated users err. Each is a share."""

    junk: float = 0.0
    missed_errors: float = 0.0
    false_marks: float = 0.0


@dataclass(frozen=True)
class UserView:
    """What a simulated user has before them."""

    source: str
    shown: str
    rivals: Sequence[str]
    reference: str
    other_references: Sequence[str]
    rate: Callable[[str], float]
    mistakes: UserErrors
    random: Random


class FeedbackKind(StoredFeedback):
    """What the values of one kind of stored feedback teach, and how they are simulated."""

    simulated_by: ClassVar[str]
    """The option of `cfl log` that gives its share of the rows."""
    passes: ClassVar[int] = 1
    """How often a network goes through a few of them."""
    proof: ClassVar[Literal["pairs", "words"] | None] = "pairs"
    """The test that must show it to depend on the output. With none, plausible is enough."""
    can_judge: ClassVar[bool] = True
    """Whether the ratings that it implies can carry a verdict."""
    scale = Scale()
    """Of those ratings."""

    @staticmethod
    @abstractmethod
    def simulate(view: UserView) -> Any: ...

    def study(self, usual: Sequence[Texts], given: Iterable[tuple[Texts, Any]]) -> None:
        """Learn what is normal here, from a sample of the rows and from all the values."""

    @abstractmethod
    def feedback_items(self, texts: Texts, value: Any) -> Sequence[FeedbackItem]:
        """Raises `ImplausibleFeedback` for a value that is to be left out."""
