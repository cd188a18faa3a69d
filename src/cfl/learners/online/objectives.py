"""Bandit learning's gradients, after Kreutzer, Sokolov and Riezler (2017), and a test of them."""

import math
from collections.abc import Sequence

import torch
from scipy.special import ndtr
from torch import Tensor

from cfl.learners.loop import gradient_of, snapshot
from cfl.policies.trainable import Drawn
from cfl.runtime import ranks
from cfl.runtime.devices import send

# A parameter with less evidence than this borrows the baseline as its coefficient.
PRIOR_VARIANCE = 1e-12


def losses(objective: str, rewards: Sequence[Tensor]) -> Tensor:
    """Give Δ as [B], from the rewards [B] of one sample an input, or of both outputs of a pair."""
    if objective == "el":
        return -rewards[0]
    regret = rewards[1] - rewards[0]
    return regret if objective == "pr-cont" else (regret > 0).double()


def duel(first: Drawn, second: Drawn) -> Drawn:
    """Pair two samples of one policy, so that whatever raises the winner lowers the loser."""
    return Drawn([*first.texts, *second.texts], first.log_prob - second.log_prob)


class Control:
    """Turns Δ and log p into a gradient. Each source has `samples` consecutive rows.

    A control variate uses only the feedback on other outputs, which keeps the gradient unbiased.
    """

    def __init__(self, kind: str, parameters: Sequence[Tensor], samples: int = 1) -> None:
        self.kind, self.parameters, self.samples = kind, parameters, samples
        self.state = {name: torch.zeros((), dtype=torch.float64) for name in ("seen", "loss_sum")}
        if kind == "score":
            for index, parameter in enumerate(parameters):
                self.state[f"covariance_{index}"] = torch.zeros_like(parameter)
                self.state[f"variance_{index}"] = torch.zeros_like(parameter)

    def backward(self, loss: Tensor, log_prob: Tensor, part: slice = slice(None)) -> None:
        """Leave the gradient. `loss` [B] covers the batch, and `log_prob` this rank's `part`."""
        seen, loss_sum = self.state["seen"], self.state["loss_sum"]
        earlier_rows = (seen + torch.arange(len(loss))).clamp(min=1)
        earlier_mean = (loss_sum + loss.cumsum(0) - loss) / earlier_rows
        weights = loss - self._baseline(loss, earlier_mean) if self.kind == "baseline" else loss
        objective = (send(weights[part], log_prob.device) * log_prob).sum() / len(loss)
        if self.kind == "score":
            self._subtract_score(objective, log_prob.sum() / len(loss), earlier_mean[0].item())
        else:
            objective.backward()
        seen += len(loss)
        loss_sum += loss.sum()

    def _baseline(self, loss: Tensor, earlier_mean: Tensor) -> Tensor:
        """A source's other samples, where it has any, also cancel its difficulty."""
        source = torch.arange(len(loss)) // self.samples
        others = source.bincount()[source] - 1
        others_mean = (source.bincount(loss)[source] - loss) / others
        return torch.where(others > 0, others_mean, earlier_mean)

    def _subtract_score(self, objective: Tensor, mean_log_prob: Tensor, baseline: float) -> None:
        """X − ĉY, with Y the score function and ĉ = Cov(X, Y)/Var(Y) for each parameter."""
        xs = torch.autograd.grad(
            objective, self.parameters, retain_graph=True, materialize_grads=True
        )
        ys = torch.autograd.grad(mean_log_prob, self.parameters, materialize_grads=True)
        ranks.sum_in_place([*xs, *ys])
        for index, (parameter, x, y) in enumerate(zip(self.parameters, xs, ys, strict=True)):
            covariance = self.state[f"covariance_{index}"]
            variance = self.state[f"variance_{index}"]
            coefficient = (covariance + PRIOR_VARIANCE * baseline) / (variance + PRIOR_VARIANCE)
            parameter.grad = (x - coefficient * y) / ranks.world()
            # Y has mean zero, so these sums need no centring.
            covariance.addcmul_(x, y)
            variance.addcmul_(y, y)


class SignalTest:
    """Tests whether new ratings push the way that earlier ones did. Make it before the first step.

    If ratings ignore the output, a step's gradient has mean zero whatever came before. So has its
    product with the way that the parameters have come, and the sum of those is a martingale.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters, self.start_weights = parameters, snapshot(parameters)
        names = ("signal_sum", "signal_squares")
        self.state = {name: torch.zeros((), dtype=torch.float64) for name in names}

    @torch.no_grad()
    def observe(self) -> None:
        """Add the present gradient, before the optimiser has taken its step."""
        products = []
        for parameter, start in zip(self._parameters, self.start_weights, strict=True):
            moved = (parameter - start).flatten()
            products.append(torch.stack([moved @ gradient_of(parameter).flatten(), moved @ moved]))
        along, squared_distance = torch.stack(products).sum(0).tolist()
        agreement = -ranks.total(along) / max(math.sqrt(squared_distance), 1e-12)
        self.state["signal_sum"] += agreement
        self.state["signal_squares"] += agreement**2

    @property
    def p_value(self) -> float:
        total, squares = self.state["signal_sum"].item(), self.state["signal_squares"].item()
        return float(ndtr(-total / math.sqrt(squares))) if squares else 1.0
