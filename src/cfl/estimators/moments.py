"""Sums over logged rows, from which every estimate and its error follow."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from cfl.runtime import ranks
from cfl.runtime.devices import CPU
from cfl.storage.folds import BUCKETS

# The entries of z = (1, r, w, wr, wq, d).
ONE, REWARD, WEIGHT, WEIGHTED_REWARD, WEIGHTED_PREDICTION, DIRECT = range(6)
WEIGHTED = slice(WEIGHT, DIRECT)
# The ways of grouping: by source, and then perhaps by row, and by any further clusters.
SOURCES, ROWS = 0, 1
# Stands in for log 0 as a shift, where -inf - -inf would give NaN.
NO_WEIGHT = -1e30


@dataclass(frozen=True)
class Moments:
    """Σzzᵀ over rows, and Σz in each bucket of rows, in float64.

    Weights are stored divided by the largest one, exp(`shift`), so that none overflows.
    """

    products: Tensor
    """[6, 6]."""
    by_bucket: Tensor
    """[K, BUCKETS, 6], for K ways of grouping the rows. See `SOURCES`."""
    shift: Tensor
    """A scalar."""

    @classmethod
    def from_rows(
        cls,
        reward: Tensor,
        log_weight: Tensor,
        prediction: Tensor | None = None,
        direct: Tensor | None = None,
        bucket: Tensor | None = None,
    ) -> "Moments":
        """Sum B rows, from their r, log w, q and d, each [B]. `bucket` is [B] or [K, B]."""
        reward, log_weight = reward.double(), log_weight.double()
        floor = log_weight.new_full((1,), NO_WEIGHT)
        shift = torch.cat([log_weight.detach(), floor]).max()
        weight = (log_weight - shift).exp()
        terms = [torch.ones_like(reward), reward, weight, weight * reward]
        if prediction is not None or direct is not None:
            nothing = torch.zeros_like(reward)
            terms.append(nothing if prediction is None else weight * prediction.double())
            terms.append(nothing if direct is None else direct.double())
        z = torch.stack(terms)
        if bucket is None:
            bucket = torch.arange(len(reward), device=reward.device) % BUCKETS
        groupings = torch.atleast_2d(bucket)
        by_bucket = z.new_zeros(len(groupings), 6, BUCKETS)
        for sums, buckets in zip(by_bucket, groupings, strict=True):
            sums[: len(terms)].index_add_(1, buckets, z.detach())
        absent = 6 - len(terms)
        return cls(pad(z @ z.T, (0, absent, 0, absent)), by_bucket.mT, shift)

    @classmethod
    def empty(cls, device: torch.device | None = None) -> "Moments":
        return cls.from_rows(torch.zeros(0, device=device), torch.zeros(0, device=device))

    def __add__(self, other: "Moments") -> "Moments":
        shift = torch.maximum(self.shift, other.shift)
        left, right = self.shifted_to(shift), other.shifted_to(shift)
        return Moments(left.products + right.products, left.by_bucket + right.by_bucket, shift)

    def shifted_to(self, shift: Tensor) -> "Moments":
        """Return the same sums, with the weights divided by exp(`shift`) instead."""
        scale = self.weight_scaling((self.shift - shift).exp())
        return Moments(self.products * scale.outer(scale), self.by_bucket * scale, shift)

    def with_mean_weight_of_one(self) -> "Moments":
        return replace(self, shift=(self.sums[ONE] / self.sums[WEIGHT].clamp(min=1e-100)).log())

    def weight_scaling(self, factor: Tensor) -> Tensor:
        """Return what to multiply z by, [6], so that its weights are multiplied by `factor`."""
        scale = self.products.new_ones(6)
        scale[WEIGHTED] = factor
        return scale

    def to(self, device: torch.device) -> "Moments":
        return Moments(self.products.to(device), self.by_bucket.to(device), self.shift.to(device))

    def over_ranks(self) -> "Moments":
        """Add up the sums of all torchrun's ranks."""
        if ranks.world() == 1:
            return self
        return ranks.total(self.detach().to(CPU)).to(self.shift.device)

    def detach(self) -> "Moments":
        return replace(self, products=self.products.detach())

    @property
    def sums(self) -> Tensor:
        """Σz, as [6]."""
        return self.products[ONE]

    @property
    def rows(self) -> int:
        return round(self.sums[ONE].item())

    @property
    def mean_reward(self) -> float:
        return (self.sums[REWARD] / self.sums[ONE]).item()

    @property
    def reward_variance(self) -> float:
        return max((self.products[REWARD, REWARD] / self.rows).item() - self.mean_reward**2, 0)

    @property
    def mean_weight(self) -> float:
        return ((self.sums[WEIGHT] / self.sums[ONE]).log() + self.shift).exp().item()

    @property
    def max_weight(self) -> float:
        return self.shift.exp().item()

    @property
    def effective_sample_size(self) -> float:
        return (self.sums[WEIGHT] ** 2 / self.products[WEIGHT, WEIGHT]).nan_to_num(0.0).item()
