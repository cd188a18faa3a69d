"""What a kind of feedback provides, from the importer to the learners."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from cfl.logging.scale import Scale
from cfl.records import Marked, Preference

Grades = NDArray[np.float64]
Texts = tuple[str, str]
"""A source, and the output that was shown."""


class Lesson(ABC):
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


class Implausible(Exception):
    """Feedback that is left out. Its text is the cause, under which it is counted."""


@dataclass(frozen=True)
class Mistakes:
    """How often simulated users err. Each is a share."""

    junk: float = 0.0
    missed_errors: float = 0.0
    false_marks: float = 0.0


@dataclass(frozen=True)
class Sitting:
    """What a simulated user has before them."""

    source: str
    shown: str
    rivals: Sequence[str]
    reference: str
    other_references: Sequence[str]
    rate: Callable[[str], float]
    mistakes: Mistakes
    random: Random


class Kind(ABC):
    """A value is what one row holds in the kind's column, as Arrow gives it to Python."""

    name: ClassVar[str]
    """A plural noun."""
    column: ClassVar[str]
    roles: ClassVar[Sequence[str]]
    """The options of `cfl import` that name its columns. The first says that there are any."""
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
    def read(cells: Mapping[str, Any]) -> Any:
        """A row's value from its cells by role, or None. Faults are raised as ValueError."""

    @staticmethod
    def attached(value: Any, shown: str, in_utf_16: bool) -> Any:
        """The value as it is stored with this output. Faults are raised as ValueError."""
        return value

    @staticmethod
    def merged(old: Any, new: Any, settle: Callable[[Any, Any], Any]) -> Any:
        """Of two values for one row. `settle` chooses between those that contradict each other."""
        return old if old == new else settle(old, new)

    @staticmethod
    @abstractmethod
    def simulate(sitting: Sitting) -> Any: ...

    def study(self, usual: Sequence[Texts], given: Iterable[tuple[Texts, Any]]) -> None:  # noqa: B027
        """Learn what is normal here, from a sample of the rows and from all the values."""

    @abstractmethod
    def lessons(self, texts: Texts, value: Any) -> Sequence[Lesson]:
        """Raises `Implausible` for a value that is to be left out."""
