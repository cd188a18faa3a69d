"""Float32 linear layers through oneDNN, which on AMD processors can be twice as fast as MKL."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

# Below this many multiplications, the call's overhead outweighs the gain.
MIN_WORK = 1 << 21
MIN_PACKED, MAX_PACKED_WEIGHTS = 1 << 17, 1 << 28
AVAILABLE = platform.machine() in ("x86_64", "AMD64") and all(
    hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight")
)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            _product(gradient, weight.T) if for_rows else None,
            _product(gradient.T, rows.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


class _Packed:
    """Copies of weights in oneDNN's own layout, which it would otherwise make at every call."""

    def __init__(self) -> None:
        self.copies: dict[nn.Linear, Tensor | None] = {}
        self.room = MAX_PACKED_WEIGHTS

    def of(self, layer: nn.Linear, rows: int) -> Tensor | None:
        """None at a layer's first use, which for an encoder's is the only one."""
        size = layer.weight.numel()
        if layer in self.copies and self.copies[layer] is None and MIN_PACKED <= size <= self.room:
            self.copies[layer] = torch.ops.mkldnn._reorder_linear_weight(layer.weight, rows)
            self.room -= size
        return self.copies.setdefault(layer)


_PACKED: ContextVar[_Packed | None] = ContextVar("packed", default=None)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """For decoding: many small calls, with no gradient and no change of a weight between them."""
    token = _PACKED.set(_Packed())
    try:
        with torch.no_grad():
            yield
    finally:
        _PACKED.reset(token)


class FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        plain = input.is_cpu and input.dtype == torch.float32
        if AVAILABLE and plain and input.numel() and not torch.is_autocast_enabled("cpu"):
            rows, shape = input.reshape(-1, self.in_features), (*input.shape[:-1], -1)
            if (packed := _PACKED.get()) and (weight := packed.of(self, len(rows))) is not None:
                return _product(rows, weight, self.bias).view(shape)
            if rows.numel() * self.out_features >= MIN_WORK:
                return _Linear.apply(rows, self.weight, self.bias).view(shape)
        return super().forward(input)


def use_fast_linear(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = FastLinear
