"""The one path from logged rows to the estimators' terms, for learning and for judging."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfl.estimators.moments import Moments
from cfl.features.lists import Lists
from cfl.features.space import Features
from cfl.logging.schema import Rows
from cfl.policies.policy import Distribution
from cfl.policies.ragged import Ragged
from cfl.records import Candidate
from cfl.rewards.base import RewardModel


@dataclass(frozen=True)
class Terms:
    """r, log w and, with a reward model, q and d, each [B]. The buckets are as in `Moments`."""

    reward: Tensor
    log_weight: Tensor
    bucket: Tensor
    prediction: Tensor | None = None
    direct: Tensor | None = None

    @classmethod
    def of_arrays(cls, *columns: NDArray[Any] | None) -> "Terms":
        tensors: list[Any] = [None if part is None else torch.tensor(part) for part in columns]
        return cls(*tensors)

    @classmethod
    def joined(cls, blocks: Sequence["Terms"]) -> "Terms":
        columns = zip(*(vars(block).values() for block in blocks), strict=True)
        parts: list[Any] = [None if one[0] is None else torch.cat(one, -1) for one in columns]
        return cls(*parts)

    def __len__(self) -> int:
        return len(self.reward)

    def take(self, rows: NDArray[np.intp]) -> "Terms":
        parts: list[Any] = [None if one is None else one[..., rows] for one in vars(self).values()]
        return Terms(*parts)

    def moments(self) -> Moments:
        bucket = self.bucket.long()
        return Moments.of(self.reward, self.log_weight, self.prediction, self.direct, bucket)


@dataclass(frozen=True)
class RatedBatch:
    """B rated rows, each with a list of outputs that holds the one it showed: N entries in all."""

    reward: Tensor
    log_propensity: Tensor
    bucket: Tensor
    row: Tensor
    """[N]: each entry's row."""
    shown: Tensor
    """[N]: which entries are the logged output."""

    @classmethod
    def of(cls, rows: Rows, lists: Lists) -> "RatedBatch":
        shown = list(map(rows.showed, lists.row.tolist(), lists.candidates))
        parts = (rows.rewards, rows.log_propensities, rows.buckets, lists.row, shown)
        return cls(*map(torch.tensor, parts))

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def lists(self) -> Ragged:
        return Ragged(self.row, len(self))

    def to(self, device: torch.device) -> Self:
        tensors = {k: v for k, v in vars(self).items() if isinstance(v, Tensor)}
        moved: dict[str, Any] = {k: v.to(device, non_blocking=True) for k, v in tensors.items()}
        return replace(self, **moved)

    def log_prob_of_shown(self, log_probs: Tensor) -> Tensor:
        """[N] to [B]. A text that is listed twice has the sum of both probabilities."""
        return self.lists.log_mass(log_probs, self.shown)

    def terms(self, log_weight: Tensor, log_probs: Tensor, predicted: Tensor | None) -> Terms:
        """From the rows' log w [B], and each entry's log π and predicted reward, both [N]."""
        if predicted is None:
            return Terms(self.reward, log_weight, self.bucket)
        lists = self.lists
        of_shown = lists.sum(predicted * self.shown) / lists.sum(self.shown.double())
        direct = lists.sum(log_probs.exp() * predicted)
        return Terms(self.reward, log_weight, self.bucket, of_shown, direct)


def only(outputs: Sequence[Candidate]) -> Distribution:
    """The choice of a system that always gives these outputs."""
    return Distribution(
        [[output] for output in outputs], torch.zeros(len(outputs), dtype=torch.float64)
    )


def terms_of_choice(
    rows: Rows,
    choice: Distribution,
    model: RewardModel | None,
    log_target: Tensor | None = None,
    features: Features | None = None,
) -> Terms:
    """`log_target` is log π of each logged output, [B], where the choice is not complete."""
    # The logged output closes each list with probability 0, so that its reward is predicted too.
    lists = Lists(
        [
            replace(item, candidates=[*outputs, Candidate(shown.text, token_ids=shown.token_ids)])
            for item, outputs, shown in zip(rows.inputs, choice.outputs, rows.outputs, strict=True)
        ]
    )
    log_probs = torch.full((len(lists),), -torch.inf, dtype=torch.float64)
    log_probs[torch.tensor(lists.rank < lists.sizes[lists.row] - 1)] = choice.log_probs.cpu()
    observed, predicted = RatedBatch.of(rows, lists), None
    if model is not None:
        known = Features(rows.inputs) if features is None else features
        texts = [entry.text for entry in lists.candidates]
        predicted = torch.tensor(model.of_outputs(known, lists.row.tolist(), texts))
    if log_target is None:
        log_target = observed.log_prob_of_shown(log_probs)
    return observed.terms(log_target.cpu() - observed.log_propensity, log_probs, predicted)
