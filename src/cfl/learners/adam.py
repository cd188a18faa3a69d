"""PyTorch's fused Adam, by its function. The class would load the compiler, for half a second."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(
        self, parameters: Sequence[Tensor], betas: tuple[float, float], epsilon: float
    ) -> None:
        self.parameters, self.betas, self.epsilon = list(parameters), betas, epsilon
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = [torch.zeros((), device=parameter.device) for parameter in parameters]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Every parameter must have a gradient."""
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        adam(
            *(self.parameters, gradients, self.means, self.squares, [], self.steps),
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=rate,
            weight_decay=0.0,
            eps=self.epsilon,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        """Give its own tensors, by their names in a checkpoint."""
        kinds = {"step": self.steps, "exp_avg": self.means, "exp_avg_sq": self.squares}
        return {
            f"adam.{index}.{name}": tensor
            for name, tensors in kinds.items()
            for index, tensor in enumerate(tensors)
        }
