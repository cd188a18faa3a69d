"""The objective's terms for corrections, marks and preferences, and the steps that take them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from cfl.evaluation.splits.held_out import held_out_and_unseen
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.feedback.logged_lists import usable_rows
from cfl.feedback.screened import FeedbackBatch, FeedbackCounts, ScreenedFeedback
from cfl.learners.offline.dataset import Split
from cfl.policies.policy import Policy
from cfl.runtime import ranks
from cfl.runtime.progress import chunks, tracked
from cfl.runtime.seeds import derive_seed

# A kind of feedback is gone through several times only as far as that makes this many rows.
REPEATED_ROWS = 4000
EXAMPLES_AT_ONCE = 64


class FeedbackLoss(Protocol):
    """Turns items of feedback into training examples, and those into a loss, for one policy."""

    policy: Policy
    repeats: bool
    """Whether a scarce kind of feedback is gone through several times in an epoch."""
    weight: float
    """The weight of its loss, in standard deviations of the rewards."""

    def prepare(self, block: FeedbackBatch, unusable: Counter[str]) -> Iterator[tuple[Any, int]]:
        """Give examples, each with its number of items. Count the other items by their cause."""

    def losses(self, examples: Sequence[Any], kl: float) -> Iterator[Tensor]:
        """Give the sum of the examples' losses in parts, one for each forward pass."""

    def score(self, examples: Sequence[Any]) -> float:
        """Give a sum over the examples that is higher for a better policy."""


@dataclass(frozen=True)
class FeedbackTerm:
    """The examples of one kind of feedback."""

    examples: Split
    counts: FeedbackCounts
    max_passes: int

    @property
    def passes(self) -> int:
        """How often an epoch goes through them."""
        wanted = round(REPEATED_ROWS / max(self.examples.training.rows, 1))
        return min(max(wanted, 1), self.max_passes)


class FeedbackObjective:
    """One term for each kind of feedback. Make it while the policy has its starting parameters."""

    def __init__(
        self,
        loss: FeedbackLoss,
        kinds: Sequence[ScreenedFeedback],
        seen: SeenRows,
        reward_deviation: float,
    ) -> None:
        self.loss = loss
        self.scale = loss.weight * reward_deviation
        self.terms = [_prepare_term(loss, screened, seen) for screened in kinds]

    @property
    def repeats(self) -> bool:
        return any(term.max_passes > 1 for term in self.terms)

    def most_rows(self) -> int:
        """Count the items of the most frequent kind."""
        return max(term.examples.rows() for term in self.terms)

    def rows_per_epoch(self, with_held_out: bool) -> int:
        """Count the items that the longest term takes in an epoch, with their repeats."""
        return max(term.passes * term.examples.rows(with_held_out) for term in self.terms)

    def examples_by_step(
        self, with_held_out: bool, steps_per_epoch: int, seed: int
    ) -> Callable[[int], list[Any]]:
        """Give a function from a step's index to its examples. Each term is spread evenly."""
        by_term = [
            term.examples.units_by_step(
                with_held_out, math.ceil(steps_per_epoch / term.passes), derive_seed(seed, number)
            )
            for number, term in enumerate(self.terms, 1)
        ]
        return lambda step: [example for examples_at in by_term for example in examples_at(step)]

    def backward(self, examples: Sequence[Any], weight: float, kl: float) -> float:
        """Add the gradient of the weighted loss, and give that loss. `kl` is in rewards' units."""
        total = 0.0
        for loss in self.loss.losses(examples, kl / self.scale):
            (weight * loss).backward()
            total += weight * loss.item()
        return ranks.total(total)

    def held_out_score(self) -> float:
        """Score the held-out examples, in the rewards' units, per item of the longest term."""
        total = sum(
            term.passes * self.loss.score(examples)
            for term in self.terms
            for examples in chunks(term.examples.held_out.spool, EXAMPLES_AT_ONCE)
        )
        rows = max(term.passes * term.examples.held_out.rows for term in self.terms)
        return self.scale * ranks.total(total) / max(rows, 1)


def _prepare_term(loss: FeedbackLoss, screened: ScreenedFeedback, seen: SeenRows) -> FeedbackTerm:
    examples, unusable = Split(), Counter[str]()
    blocks = ((log, block) for log in screened.logs for block in screened.batches(log))
    for log, block in tracked(blocks, f"preparing {screened.kind.name}", None, "block"):
        block = replace(block, rows=next(usable_rows(loss.policy, log, [block.rows])))
        block = block.take(range(len(block))[ranks.share(len(block))])
        held_out = held_out_and_unseen(block.rows, seen)
        for is_held_out in (False, True):
            if part := block.take(np.flatnonzero(held_out == is_held_out)):
                for example, items in loss.prepare(part, unusable):
                    examples.add(example, items, is_held_out)
    examples.count_over_ranks()
    counts = screened.counts.without(ranks.total(unusable))
    return FeedbackTerm(examples, counts, screened.kind.epochs if loss.repeats else 1)
