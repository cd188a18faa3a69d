"""Float32 linear layers through oneDNN, which on AMD processors can be twice as fast as MKL.

That makes whole commands with t5-small a third faster or more, which pays for the private calls.
"""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# Below this many multiplications, the call's overhead outweighs the gain.
MIN_WORK = 1 << 21
MIN_PACKED = 1 << 17
MAX_PACKED_WEIGHTS = 1 << 28
AVAILABLE = platform.machine() in ("x86_64", "AMD64") and all(
    hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight")
)

# Every batch has new shapes. The code that oneDNN keeps for each would pin gigabytes of the heap.
for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(variable, "48")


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
        self.copies: dict[nn.Module, Tensor | None] = {}
        self.room = MAX_PACKED_WEIGHTS

    def of(self, layer: Any, rows: int, weight: Callable[[], Tensor]) -> Tensor | None:
        """None at a layer's first use, which for an encoder's is the only one."""
        if (copy := self.copies.get(layer)) is not None:
            return copy
        size = layer.weight.numel()
        if layer in self.copies and MIN_PACKED <= size <= self.room:
            self.copies[layer] = torch.ops.mkldnn._reorder_linear_weight(weight(), rows)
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


def _is_plain(input: Tensor) -> bool:
    plain = input.is_cpu and input.dtype == torch.float32
    return AVAILABLE and plain and input.numel() > 0 and not torch.is_autocast_enabled("cpu")


def _while_decoding(layer: Any, input: Tensor, weight: Callable[[], Tensor]) -> Tensor | None:
    packed = _PACKED.get()
    if packed is None or not _is_plain(input):
        return None
    rows = input.reshape(-1, input.shape[-1])
    copy = packed.of(layer, len(rows), weight)
    if copy is None:
        return None
    return _product(rows, copy, layer.bias).view(*input.shape[:-1], -1)


class FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        output = _while_decoding(self, input, lambda: self.weight)
        if output is not None:
            return output
        if _is_plain(input) and input.numel() * self.out_features >= MIN_WORK:
            rows = input.reshape(-1, self.in_features)
            return _Linear.apply(rows, self.weight, self.bias).view(*input.shape[:-1], -1)
        return super().forward(input)


def use_fast_linear(model: nn.Module) -> None:
    """Turn the model's plain linear layers into these, with the same weights."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = FastLinear


def use_fast_adapters(adapted: nn.Module) -> None:
    """Give peft's LoRA layers fewer operations, and one packed weight to decode with."""
    for layer in adapted.modules():
        if isinstance(getattr(layer, "base_layer", None), FastLinear):
            layer.forward = partial(_adapted, layer)


def _adapted(layer: Any, input: Tensor) -> Tensor:
    output = _while_decoding(layer, input, lambda: layer.weight + layer.get_delta_weight("default"))
    if output is not None:
        return output
    rows = input.reshape(-1, input.shape[-1])
    down = nn.functional.linear(rows, layer.lora_A["default"].weight)
    up, scale = layer.lora_B["default"].weight.T, layer.scaling["default"]
    output = torch.addmm(layer.base_layer.forward(rows), down, up, alpha=scale)
    return output.view(*input.shape[:-1], output.shape[1])
