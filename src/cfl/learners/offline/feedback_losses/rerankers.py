"""A reranker's loss on other feedback: it should prefer the entries that are graded highest."""

import math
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
class ListExample:
    """B lists with N entries, some of which the feedback grades."""

    encoded: Encoded
    sizes: Tensor
    grades: Tensor
    """[N], times the weight of their item of feedback, with NaN for the ungraded."""
    start_log_probs: Tensor
    """[N]: the starting policy's log-probabilities within each list."""


class RerankerFeedbackLoss:
    """The `FeedbackLoss` that maximises the expected grade among each list's graded entries."""

    repeats = False
    weight = 1 / GRADE_DEVIATION

    def __init__(self, policy: Policy, unit_rows: int | None) -> None:
        self.policy, self._unit_rows = policy, unit_rows

    def prepare(
        self, block: FeedbackBatch, unusable: Counter[str]
    ) -> Iterator[tuple[ListExample, int]]:
        units = math.ceil(len(block) / self._unit_rows) if self._unit_rows else 1
        for rows in np.array_split(np.arange(len(block)), units):
            graded = graded_lists(self.policy, block.take(rows))
            lists = Features(graded.inputs)
            with torch.no_grad():
                encoded = self.policy.trainable.encode(lists)
                log_probs = self.policy.trainable.list_scores(encoded).within_list.cpu()
            grades = torch.tensor(graded.grades * graded.weights[lists.row])
            yield ListExample(encoded, torch.tensor(lists.sizes), grades, log_probs), len(rows)

    def losses(self, examples: Sequence[ListExample], kl: float) -> Iterator[Tensor]:
        for example in examples:
            log_probs, graded_log_probs, grades, lists = self._forward(example)
            divergence = log_probs.exp() @ (log_probs - example.start_log_probs.to(log_probs))
            yield kl * divergence - lists.log_softmax(graded_log_probs).exp() @ grades

    def score(self, examples: Sequence[ListExample]) -> float:
        total = 0.0
        for example in examples:
            _, graded_log_probs, grades, lists = self._forward(example)
            total += grades[lists.argmax(graded_log_probs)].sum().item()
        return total

    def _forward(self, example: ListExample) -> tuple[Tensor, Tensor, Tensor, Ragged]:
        """Give log π, the same with -inf for the ungraded, the grades, each [N], and the lists."""
        log_probs = self.policy.trainable.list_scores(example.encoded).within_list
        grades = example.grades.to(log_probs.device)
        graded_log_probs = log_probs.masked_fill(grades.isnan(), -torch.inf)
        lists = Ragged.of(example.sizes, log_probs.device)
        return log_probs, graded_log_probs, grades.nan_to_num(), lists
