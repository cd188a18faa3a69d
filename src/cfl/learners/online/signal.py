"""Do live ratings depend on the output? Then new ones push the way that earlier ones did."""

import math
from collections.abc import Sequence

import torch
from scipy.special import ndtr
from torch import Tensor

from cfl.learners.loop import gradient_of, restore, snapshot
from cfl.runtime import ranks


class SignalTest:
    """Make it while the policy still has its starting parameters.

    If ratings ignore the output, a step's gradient has mean zero whatever came before. So has its
    product with the way that the parameters have come, and the sum of those is a martingale.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters, self._start = parameters, snapshot(parameters)
        names = ("signal_sum", "signal_squares")
        self.state = {name: torch.zeros((), dtype=torch.float64) for name in names}

    @torch.no_grad()
    def observe(self) -> None:
        """After a step's gradient is in."""
        products = []
        for parameter, first in zip(self._parameters, self._start, strict=True):
            moved = (parameter - first).flatten()
            products.append(torch.stack([moved @ gradient_of(parameter).flatten(), moved @ moved]))
        along, length = torch.stack(products).sum(0).tolist()
        agreement = -ranks.total(along) / max(math.sqrt(length), 1e-12)
        self.state["signal_sum"] += agreement
        self.state["signal_squares"] += agreement**2

    @property
    def p_value(self) -> float:
        total, squares = (tensor.item() for tensor in self.state.values())
        return float(ndtr(-total / math.sqrt(squares))) if squares else 1.0

    def go_back(self) -> None:
        """Put the starting parameters back."""
        restore(self._parameters, self._start)
