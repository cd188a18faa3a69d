"""Which lessons a policy takes, and at which steps."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from cfl.evaluation.held_out import can_judge
from cfl.evaluation.seen_rows import SeenRows
from cfl.feedback.screened import FeedbackBatch, FeedbackCounts, ScreenedFeedback
from cfl.learners.loop import Epochs
from cfl.learners.offline.dataset import Units
from cfl.logging.lists import adapted
from cfl.policies.policy import Policy
from cfl.runtime import ranks
from cfl.runtime.progress import chunks, tracked
from cfl.runtime.seeds import derive_seed

# A kind of feedback is gone through several times only as far as that makes this many rows.
REPEATED_ROWS = 4000
EXERCISES_AT_ONCE = 64


class FeedbackLoss(Protocol):
    """Turns lessons into a loss, for one kind of policy."""

    policy: Policy
    repeats: bool
    """Whether a scarce kind of feedback is gone through several times in an epoch."""
    weight: float
    """Of its loss, in standard deviations of the rewards."""

    def prepare(self, block: FeedbackBatch, unusable: Counter[str]) -> Iterator[tuple[Any, int]]:
        """Exercises, each with its number of lessons. Counts the others by their cause."""

    def losses(self, exercises: Sequence[Any], kl: float) -> Iterator[Tensor]:
        """Parts of the sum over the lessons, one for each forward pass."""

    def merit(self, exercises: Sequence[Any]) -> float:
        """A sum over the lessons that is higher for a better policy."""


@dataclass
class FeedbackTerm:
    """The exercises of one kind of feedback."""

    counts: FeedbackCounts
    most_passes: int
    training: Units = field(default_factory=Units)
    held_out: Units = field(default_factory=Units)

    def parts(self, with_held_out: bool) -> list[Units]:
        return [self.training, *[self.held_out] * with_held_out]

    @property
    def passes(self) -> int:
        return int(np.clip(round(REPEATED_ROWS / max(self.training.rows, 1)), 1, self.most_passes))


class FeedbackObjective:
    def __init__(
        self,
        feedback_loss: FeedbackLoss,
        screened_feedback: Sequence[ScreenedFeedback],
        seen: SeenRows,
        reward_deviation: float,
    ) -> None:
        self.feedback_loss = feedback_loss
        self.scale = feedback_loss.weight * reward_deviation
        self.courses = [self._course(screened, seen) for screened in screened_feedback]

    def _course(self, screened: ScreenedFeedback, seen: SeenRows) -> FeedbackTerm:
        course = FeedbackTerm(
            screened.counts, screened.kind.passes if self.feedback_loss.repeats else 1
        )
        unusable = Counter[str]()
        blocks = ((log, block) for log in screened.logs for block in screened.blocks(log))
        for log, block in tracked(blocks, f"preparing {screened.kind.name}", None, "block"):
            block = replace(block, rows=next(adapted(self.feedback_loss.policy, log, [block.rows])))
            block = block.take(range(len(block))[ranks.share(len(block))])
            held = can_judge(block.rows, seen)
            for units, rows in ((course.training, ~held), (course.held_out, held)):
                some = block.take(np.flatnonzero(rows))
                for exercise, count in self.feedback_loss.prepare(some, unusable) if some else ():
                    units.spool.append(exercise)
                    units.rows += count
        for units in course.parts(True):
            units.rows = ranks.total(units.rows)
        course.counts = screened.counts.without(ranks.total(unusable))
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
        for loss in self.feedback_loss.losses(exercises, kl / self.scale):
            (weight * loss).backward()
            total += weight * loss.item()
        return ranks.total(total)

    def held_out_merit(self) -> float:
        """In the rewards' units, for each lesson of the longest course."""
        total = sum(
            course.passes * self.feedback_loss.merit(some)
            for course in self.courses
            for some in chunks(course.held_out.spool, EXERCISES_AT_ONCE)
        )
        rows = max(course.passes * course.held_out.rows for course in self.courses)
        return self.scale * ranks.total(total) / max(rows, 1)
