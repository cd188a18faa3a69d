"""Reductions over lists of unequal length. They lie end to end, so no padding is paid for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cfl.runtime.devices import send

# Stands in for the maximum of a list of -inf, where -inf - -inf would give NaN.
FLOOR = -1e30


@dataclass(frozen=True)
class Ragged:
    """B lists with N entries in all. No list is empty."""

    row: Tensor
    """[N]: the list that each entry belongs to, in rising order."""
    count: int

    @classmethod
    def of(cls, sizes: Tensor, device: torch.device) -> "Ragged":
        """From the lists' lengths, [B]."""
        return cls(send(torch.repeat_interleave(sizes), device), len(sizes))

    def sum(self, values: Tensor) -> Tensor:
        """[N] to [B]."""
        return values.new_zeros(self.count).index_add(0, self.row, values)

    def logsumexp(self, values: Tensor) -> Tensor:
        """[N] to [B]."""
        top = self._reduce(values.detach(), "amax").clamp(min=FLOOR)
        return self.sum((values - top[self.row]).exp()).log() + top

    def log_softmax(self, values: Tensor) -> Tensor:
        """[N] to [N]."""
        return values - self.logsumexp(values).index_select(0, self.row)

    def log_mass(self, log_probs: Tensor, chosen: Tensor) -> Tensor:
        """The log-probability [B] of each list's `chosen` entries together. Both are [N]."""
        return self.logsumexp(log_probs.masked_fill(~chosen, -torch.inf))

    def argmax(self, values: Tensor) -> Tensor:
        """[N] to [B]: the place among all N of each list's first largest value."""
        is_top = values == self._reduce(values.detach(), "amax")[self.row]
        places = torch.arange(len(values), device=values.device)
        return self._reduce(places.masked_fill(~is_top, len(values) - 1), "amin")

    def greedy(self, values: Tensor) -> Tensor:
        """[N] to [N]: the log-probabilities of always taking each list's largest value."""
        return torch.full_like(values, -torch.inf).index_fill(0, self.argmax(values), 0.0)

    def _reduce(self, values: Tensor, how: str) -> Tensor:
        empty = values.new_empty(self.count)
        return empty.scatter_reduce(0, self.row, values, how, include_self=False)
