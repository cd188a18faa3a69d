"""Bandit learning from live feedback, after Kreutzer, Sokolov and Riezler (2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cfl.policies.trainable import Drawn
from cfl.runtime import ranks

# A parameter with less evidence than this borrows the baseline as its coefficient.
PRIOR_VARIANCE = 1e-12


def losses(objective: str, rewards: Sequence[Tensor]) -> Tensor:
    """Δ as [B], from the rewards [B] of one sample an input, or of each side of a pair."""
    if objective == "el":
        return -rewards[0]
    regret = rewards[1] - rewards[0]
    return regret if objective == "pr-cont" else (regret > 0).double()


def duel(first: Drawn, second: Drawn) -> Drawn:
    """Two samples of one policy as a pair, so that whatever raises the winner lowers the loser."""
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
        """`loss` [B] covers the whole batch, and `log_prob` this rank's `part` of it."""
        seen, loss_sum = self.state["seen"], self.state["loss_sum"]
        earlier = (loss_sum + loss.cumsum(0) - loss) / (seen + torch.arange(len(loss))).clamp(min=1)
        weights = loss - self._baseline(loss, earlier) if self.kind == "baseline" else loss
        objective = (weights[part].to(log_prob.device) * log_prob).sum() / len(loss)
        if self.kind == "score":
            self._subtract_score(objective, log_prob.sum() / len(loss), earlier[0].item())
        else:
            objective.backward()
        seen += len(loss)
        loss_sum += loss.sum()

    def _baseline(self, loss: Tensor, earlier: Tensor) -> Tensor:
        """A source's other samples, where it has any, also cancel its difficulty."""
        source = torch.arange(len(loss)) // self.samples
        others = source.bincount()[source] - 1
        return torch.where(others > 0, (source.bincount(loss)[source] - loss) / others, earlier)

    def _subtract_score(self, objective: Tensor, mean_log_prob: Tensor, baseline: float) -> None:
        """X − ĉY, with Y the score function and ĉ = Cov(X, Y)/Var(Y) for each parameter."""
        xs = torch.autograd.grad(
            objective, self.parameters, retain_graph=True, materialize_grads=True
        )
        ys = torch.autograd.grad(mean_log_prob, self.parameters, materialize_grads=True)
        ranks.sum_in_place([*xs, *ys])
        for index, (parameter, x, y) in enumerate(zip(self.parameters, xs, ys, strict=True)):
            covariance, variance = (
                self.state[f"covariance_{index}"],
                self.state[f"variance_{index}"],
            )
            coefficient = (covariance + PRIOR_VARIANCE * baseline) / (variance + PRIOR_VARIANCE)
            parameter.grad = (x - coefficient * y) / ranks.world()
            # Y has mean zero, so these sums need no centring.
            covariance.addcmul_(x, y)
            variance.addcmul_(y, y)
