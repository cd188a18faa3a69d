"""The nine estimators as one formula, V = (R − cQ)/Z + cD/n.

Evaluation calls `Estimator.value` and learning differentiates it. After Lawrence, Sokolov and
Riezler (2017), with the corrections that docs/methods.md lists.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cfl.errors import CflError
from cfl.estimators.moments import (
    DIRECT,
    ONE,
    WEIGHT,
    WEIGHTED_PREDICTION,
    WEIGHTED_REWARD,
    Moments,
)
from cfl.estimators.names import DETERMINISTIC_TWIN

# Below this variance the control variate is constant, and ĉ is 0/0.
NEGLIGIBLE_VARIANCE = 1e-14


@dataclass(frozen=True)
class Estimator:
    """One row of the table in docs/methods.md."""

    name: str
    uses_propensity: bool
    """Whether w is π/μ, and not π alone."""
    reweighted: bool
    """Whether Z is the sum of the weights, and not n."""
    control: float | None
    """c, or None where it is estimated from the rows."""
    uses_feedback: bool = True

    @property
    def uses_reward_model(self) -> bool:
        return self.control != 0

    @property
    def is_linear(self) -> bool:
        """Whether the value is a plain mean over rows."""
        return not self.reweighted and self.control is not None

    def without_reweighting(self) -> "Estimator":
        return replace(self, reweighted=False)

    def log_weight(self, log_target: Tensor, log_propensity: Tensor) -> Tensor:
        """Return log w from log π and log μ, all [B]."""
        return log_target.double() - log_propensity if self.uses_propensity else log_target.double()

    def value(self, moments: Moments) -> Tensor:
        """Return V, as a scalar that can be differentiated."""
        return self._value(moments.sums, moments)

    def gradient(self, total: Moments) -> Tensor:
        """Return ∂V/∂sums as [6], with ĉ taken as a constant."""
        with torch.enable_grad():
            sums = total.sums.detach().requires_grad_()
            return torch.autograd.grad(self._value(sums, total), sums)[0]

    def share(self, part: Moments, total: Moments) -> Tensor:
        """Return a scalar whose gradients, added over the parts of `total`, are that of V."""
        return self.gradient(total) @ part.shifted_to(total.shift).sums

    def _value(self, sums: Tensor, moments: Moments) -> Tensor:
        direct = sums[DIRECT] / sums[ONE]
        if not self.uses_feedback:
            return direct
        c = optimal_control(moments) if self.control is None else self.control
        residual = sums[WEIGHTED_REWARD] - c * sums[WEIGHTED_PREDICTION]
        if self.reweighted:
            # The largest weight is stored as 1, so the floor acts only when every weight is 0.
            return residual / sums[WEIGHT].clamp(min=1e-100) + c * direct
        return residual * moments.shift.exp() / sums[ONE] + c * direct


def optimal_control(moments: Moments) -> Tensor:
    """Return ĉ = Cov(X, Y)/Var(Y) for X = wr and Y = wq − d, with w scaled to mean 1."""
    products = moments.products.detach() / moments.sums[ONE].detach()
    scale = moments.weight_scaling(1 / products[ONE, WEIGHT].clamp(min=1e-100))
    products = products * scale.outer(scale)
    covariance = products - products[ONE].outer(products[ONE])
    with_y = covariance[:, WEIGHTED_PREDICTION] - covariance[:, DIRECT]
    variance = with_y[WEIGHTED_PREDICTION] - with_y[DIRECT]
    return torch.where(variance > NEGLIGIBLE_VARIANCE, with_y[WEIGHTED_REWARD] / variance, 1.0)


_STOCHASTIC = (
    Estimator("ips", uses_propensity=True, reweighted=False, control=0.0),
    Estimator("ips-r", uses_propensity=True, reweighted=True, control=0.0),
    Estimator("dr", uses_propensity=True, reweighted=True, control=1.0),
    Estimator("cdr", uses_propensity=True, reweighted=True, control=None),
)
_DETERMINISTIC = [
    replace(twin, name=DETERMINISTIC_TWIN[twin.name], uses_propensity=False) for twin in _STOCHASTIC
]
_DIRECT = Estimator("dm", uses_propensity=False, reweighted=False, control=1.0, uses_feedback=False)
ESTIMATORS = {estimator.name: estimator for estimator in (*_STOCHASTIC, *_DETERMINISTIC, _DIRECT)}


def estimator_for(name: str | None, stochastic: bool) -> Estimator:
    """Return the named estimator or, for None, the doubly robust one that suits the log."""
    if name is None:
        return ESTIMATORS["dr" if stochastic else "dc"]
    if ESTIMATORS[name].uses_propensity and not stochastic:
        raise CflError(
            f"{name} needs a stochastic log, and this one is deterministic. "
            f"Use --estimator {DETERMINISTIC_TWIN[name]}."
        )
    return ESTIMATORS[name]
