"""What a reranker learns from a lesson: to prefer the entries of a list that it grades highest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cfl.features.space import Features
from cfl.feedback.comparisons import graded_lists
from cfl.feedback.screened import FeedbackBatch
from cfl.policies.policy import Policy
from cfl.policies.ragged import Ragged
from cfl.policies.trainable import Encoded
from cfl.rewards.base import GRADE_DEVIATION


@dataclass(frozen=True)
class Graded:
    """B lists with N entries."""

    encoded: Encoded
    sizes: Tensor
    grades: Tensor
    """[N], times their lesson's weight, with NaN for the ungraded."""
    anchor: Tensor
    """[N]: the starting policy's log-probabilities."""


class RerankerFeedbackLoss:
    repeats = False
    weight = 1 / GRADE_DEVIATION

    def __init__(self, policy: Policy, unit_rows: int | None) -> None:
        self.policy, self._unit_rows = policy, unit_rows

    def prepare(self, block: FeedbackBatch, unusable: Counter[str]) -> Iterator[tuple[Graded, int]]:
        parts = -(-len(block) // (self._unit_rows or len(block)))
        for some in map(block.take, np.array_split(np.arange(len(block)), parts)):
            compared = graded_lists(self.policy, some)
            lists = Features(compared.inputs)
            with torch.no_grad():
                encoded = self.policy.trainable.encode(lists)
                anchor = self.policy.trainable.list_scores(encoded).within_list.cpu()
            grades = torch.tensor(compared.grades * compared.weights[lists.row])
            yield Graded(encoded, torch.tensor(lists.sizes), grades, anchor), len(some)

    def _scored(self, one: Graded) -> tuple[Tensor, Tensor, Tensor, Ragged]:
        """Each [N]: log π, the same with -inf for the ungraded, and the grades."""
        log_probs, grades = self.policy.trainable.list_scores(one.encoded).within_list, one.grades
        grades = grades.to(log_probs.device)
        graded = log_probs.masked_fill(grades.isnan(), -torch.inf)
        return log_probs, graded, grades.nan_to_num(), Ragged.of(one.sizes, log_probs.device)

    def losses(self, exercises: Sequence[Graded], kl: float) -> Iterator[Tensor]:
        for one in exercises:
            log_probs, graded, grades, lists = self._scored(one)
            divergence = log_probs.exp() @ (log_probs - one.anchor.to(log_probs))
            yield kl * divergence - lists.log_softmax(graded).exp() @ grades

    def merit(self, exercises: Sequence[Graded]) -> float:
        scored = map(self._scored, exercises)
        return sum(grades[lists.argmax(graded)].sum().item() for _, graded, grades, lists in scored)
