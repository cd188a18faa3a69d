"""What an experiment consists of: its data, its logging policies and its runs."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from cfl.logging.corpus import Corpus
from cfl.records import Location
from cfl.settings.logs import SimulatedUserFields

Options = Mapping[str, Any]
USER_OPTIONS = [setting.name for setting in fields(SimulatedUserFields)]


@dataclass(frozen=True)
class DataSplit:
    corpus: Corpus
    rows: int
    """How many of its first lines are used."""
    is_whole: bool = True


@dataclass(frozen=True)
class PolicyDesign:
    """A logging policy: a named model, a seed model to train, or else the data's n-best files."""

    model: str | None
    decoding: Options
    seed_corpus: Corpus | None
    seed_options: Options


@dataclass(frozen=True, kw_only=True)
class Run:
    """One learner on one logging policy: a row of the table."""

    kind: str
    """offline, online or oracle."""
    policy: str
    learner: str
    """Its name in the table."""
    options: Options
    feedback: Options
    """How ratings are simulated; for an offline run, with the other options of its log."""
    ratings: int | None
    seeds: tuple[int, ...] = (0,)
    validates: bool = False
    from_scratch: bool = False
    encoder: Location | None = None
    """For an offline run's reward model."""

    @property
    def mode(self) -> str:
        return self.feedback.get("mode", "")

    @property
    def user_options(self) -> list[str]:
        """The options by which its simulated users do anything but rate every row."""
        return [name for name in USER_OPTIONS if name in self.feedback]


@dataclass(frozen=True)
class Design:
    title: str
    splits: Mapping[str, DataSplit]
    policies: Mapping[str, PolicyDesign]
    runs: list[Run]
    featured: str | None = None
    """The learner whose outputs the report shows; by default the first."""
