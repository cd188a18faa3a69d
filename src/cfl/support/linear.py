"""Float32 linear layers through oneDNN, which on AMD processors is twice as fast as MKL."""

import platform
from typing import Any

import torch
from torch import Tensor, nn

# Below this many multiplications, the call's overhead outweighs the gain.
MIN_WORK = 1 << 21
AVAILABLE = platform.machine() in ("x86_64", "AMD64") and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            _product(slope, weight.T) if for_rows else None,
            _product(slope.T, rows.T) if for_weight else None,
            slope.sum(0) if for_bias else None,
        )


class FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if (
            AVAILABLE
            and input.is_cpu
            and input.dtype == torch.float32
            and input.numel() * self.out_features >= MIN_WORK
            and not torch.is_autocast_enabled("cpu")
        ):
            flat = _Linear.apply(input.reshape(-1, self.in_features), self.weight, self.bias)
            return flat.view(*input.shape[:-1], -1)
        return super().forward(input)


def use_fast_linear(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = FastLinear
