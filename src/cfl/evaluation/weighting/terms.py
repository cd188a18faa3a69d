"""The one path from logged rows to the estimators' terms, for learning and for judging."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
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
from cfl.runtime.devices import send


@dataclass(frozen=True)
class Terms:
    """What each of B rows adds to the sums: r, log w and, with a reward model, q and d.

    All are [B], but `bucket` may be [K, B], as in `Moments`.
    """

    reward: Tensor
    log_weight: Tensor
    bucket: Tensor
    prediction: Tensor | None = None
    direct: Tensor | None = None

    @classmethod
    def from_arrays(cls, *columns: NDArray[Any] | None) -> "Terms":
        """Take the fields in their order, as NumPy arrays."""
        tensors: list[Any] = [None if array is None else torch.tensor(array) for array in columns]
        return cls(*tensors)

    @classmethod
    def joined(cls, blocks: Sequence["Terms"]) -> "Terms":
        names = blocks[0]._tensors()
        return cls(**{name: torch.cat([vars(b)[name] for b in blocks], -1) for name in names})

    def take(self, rows: NDArray[np.intp]) -> "Terms":
        return Terms(**{name: tensor[..., rows] for name, tensor in self._tensors().items()})

    def _tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    def with_reward(self, reward: float) -> "Terms":
        """Return the same weights with one reward for every row, and no predictions."""
        return Terms(torch.full_like(self.reward, reward), self.log_weight, self.bucket)

    def moments(self) -> Moments:
        bucket = self.bucket.long()
        return Moments.from_rows(self.reward, self.log_weight, self.prediction, self.direct, bucket)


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
    def from_rows(cls, rows: Rows, lists: Lists) -> "RatedBatch":
        """Take some rows, and their lists laid end to end."""
        if rows.sampled_by_token:
            shown = np.array(list(map(rows.showed, lists.row.tolist(), lists.candidates)))
        else:
            shown = lists.matches(rows.texts)
        arrays = (rows.rewards, rows.log_propensities, rows.buckets, lists.row, shown)
        return cls(*map(torch.tensor, arrays))

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def lists(self) -> Ragged:
        return Ragged(self.row, len(self))

    def to(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {
            name: send(value, device)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return replace(self, **moved)

    def log_prob_of_shown(self, log_probs: Tensor) -> Tensor:
        """Pick log π of the logged outputs [B] from all [N]. A text's copies are added up."""
        return self.lists.log_mass(log_probs, self.shown)

    def terms(self, log_weight: Tensor, log_probs: Tensor, predicted: Tensor | None) -> Terms:
        """Make the terms from the rows' log w [B], and the entries' log π and predictions [N]."""
        if predicted is None:
            return Terms(self.reward, log_weight, self.bucket)
        lists = self.lists
        of_shown = lists.sum(predicted * self.shown) / lists.sum(self.shown.double())
        direct = lists.sum(log_probs.exp() * predicted)
        return Terms(self.reward, log_weight, self.bucket, of_shown, direct)


def terms_of_table(
    table: pa.Table, log_weight: NDArray[np.float64], prediction: NDArray[np.float64] | None = None
) -> Terms:
    """Make the terms of a table's rated rows, from their log w and perhaps q, both [B]."""
    rewards, buckets = table["reward"].to_numpy(), table["bucket"].to_numpy()
    return Terms.from_arrays(rewards, log_weight, buckets, prediction)


def certain_choice(outputs: Sequence[Candidate]) -> Distribution:
    """Return the distribution of a system that always gives these outputs, one for each row."""
    log_probs = torch.zeros(len(outputs), dtype=torch.float64)
    return Distribution([[output] for output in outputs], log_probs)


def terms_of_choice(
    rows: Rows,
    choice: Distribution,
    model: RewardModel | None,
    log_target: Tensor | None = None,
    features: Features | None = None,
) -> Terms:
    """Make the terms of B rows, from the target's distribution over outputs for each.

    Where that is only a sample, `log_target` gives log π of each logged output, [B]. `features`
    are those of the rows' inputs, if they have been computed already.
    """
    # The logged output closes each list with probability 0, so that its reward is predicted too.
    lists = Lists(
        [
            replace(item, candidates=[*outputs, Candidate(shown.text, token_ids=shown.token_ids)])
            for item, outputs, shown in zip(rows.inputs, choice.outputs, rows.outputs, strict=True)
        ]
    )
    log_probs = torch.full((len(lists),), -torch.inf, dtype=torch.float64)
    log_probs[torch.tensor(lists.rank < lists.sizes[lists.row] - 1)] = choice.log_probs.cpu()
    batch, predicted = RatedBatch.from_rows(rows, lists), None
    if model is not None:
        if features is None:
            features = Features(rows.inputs)
        texts = [entry.text for entry in lists.candidates]
        predicted = torch.tensor(model.predict_outputs(features, lists.row.tolist(), texts))
    if log_target is None:
        log_target = batch.log_prob_of_shown(log_probs)
    return batch.terms(log_target.cpu() - batch.log_propensity, log_probs, predicted)
