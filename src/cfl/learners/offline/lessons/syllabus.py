"""Which lessons a policy takes, and at which steps."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from cfl.evaluation.held_out import can_judge
from cfl.evaluation.seen_rows import SeenRows
from cfl.learners.loop import Epochs
from cfl.learners.offline.dataset import Units
from cfl.logging.feedback.survey import Survey, Tally, Taught
from cfl.logging.lists import adapted
from cfl.policies.base import Trainable
from cfl.runtime import ranks
from cfl.runtime.progress import chunks, tracked
from cfl.runtime.seeds import derive_seed

# A kind of feedback is gone through several times only as far as that makes this many rows.
REPEATED_ROWS = 4000
EXERCISES_AT_ONCE = 64


class Tutor(Protocol):
    """Turns lessons into a loss, for one kind of policy."""

    policy: Trainable
    repeats: bool
    """Whether a scarce kind of feedback is gone through several times in an epoch."""
    weight: float
    """Of its loss, in standard deviations of the rewards."""

    def prepare(self, block: Taught, unusable: Counter[str]) -> Iterator[tuple[Any, int]]:
        """Exercises, each with its number of lessons. Counts the others by their cause."""

    def losses(self, exercises: Sequence[Any], kl: float) -> Iterator[Tensor]:
        """Parts of the sum over the lessons, one for each forward pass."""

    def merit(self, exercises: Sequence[Any]) -> float:
        """A sum over the lessons that is higher for a better policy."""


@dataclass
class Course:
    """The exercises of one kind of feedback."""

    tally: Tally
    most_passes: int
    training: Units = field(default_factory=Units)
    held_out: Units = field(default_factory=Units)

    def parts(self, with_held_out: bool) -> list[Units]:
        return [self.training, *[self.held_out] * with_held_out]

    @property
    def passes(self) -> int:
        return int(np.clip(round(REPEATED_ROWS / max(self.training.rows, 1)), 1, self.most_passes))


class Syllabus:
    def __init__(
        self, tutor: Tutor, surveys: Sequence[Survey], seen: SeenRows, reward_deviation: float
    ) -> None:
        self.tutor = tutor
        self.scale = tutor.weight * reward_deviation
        self.courses = [self._course(survey, seen) for survey in surveys]

    def _course(self, survey: Survey, seen: SeenRows) -> Course:
        course = Course(survey.tally, survey.kind.passes if self.tutor.repeats else 1)
        unusable = Counter[str]()
        blocks = ((log, block) for log in survey.logs for block in survey.blocks(log))
        for log, block in tracked(blocks, f"preparing {survey.kind.name}", None, "block"):
            block = replace(block, rows=next(adapted(self.tutor.policy, log, [block.rows])))
            block = block.take(range(len(block))[ranks.share(len(block))])
            held = can_judge(block.rows, seen)
            for units, rows in ((course.training, ~held), (course.held_out, held)):
                some = block.take(np.flatnonzero(rows))
                for exercise, count in self.tutor.prepare(some, unusable) if some else ():
                    units.spool.append(exercise)
                    units.rows += count
        for units in course.parts(True):
            units.rows = ranks.total(units.rows)
        course.tally = survey.tally.without(ranks.total(unusable))
        return course

    def rows_an_epoch(self, with_held_out: bool) -> int:
        """Those of the longest course."""
        return max(
            course.passes * sum(part.rows for part in course.parts(with_held_out))
            for course in self.courses
        )

    def dealer(
        self, with_held_out: bool, steps_per_epoch: int, seed: int
    ) -> Callable[[int], list[Any]]:
        """Gives each step's exercises. Every course is spread evenly over the epoch."""
        dealt = []
        for number, course in enumerate(self.courses, 1):
            places = Units.places(course.parts(with_held_out))
            steps = -(-steps_per_epoch // course.passes)
            dealt.append((places, Epochs(len(places), steps, derive_seed(seed, number))))
        return lambda step: [
            spool[position]
            for places, epochs in dealt
            for spool, position in (places[item] for item in epochs.at(step))
        ]

    def backward(self, exercises: Sequence[Any], weight: float, kl: float) -> float:
        """Add the gradient of the weighted loss. `kl` is in the rewards' units."""
        total = 0.0
        for loss in self.tutor.losses(exercises, kl / self.scale):
            (weight * loss).backward()
            total += weight * loss.item()
        return ranks.total(total)

    def held_out_merit(self) -> float:
        """In the rewards' units, for each lesson of the longest course."""
        total = sum(
            course.passes * self.tutor.merit(some)
            for course in self.courses
            for some in chunks(course.held_out.spool, EXERCISES_AT_ONCE)
        )
        rows = max(course.passes * course.held_out.rows for course in self.courses)
        return self.scale * ranks.total(total) / max(rows, 1)
