"""Linear layers in int8, for frozen networks on a CPU: `fit-dm --encoder` gains 30% by them."""

import torch
from torch import Tensor, nn

from cfl.runtime.devices import cpu_has
from cfl.runtime.fast_linear import use_fast_linear


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so a result does not depend on the rest of its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight, scale = _quantised(layer.weight.detach())
        self.weight, self.scale, self.bias = weight.T, scale.T, layer.bias

    def forward(self, input: Tensor) -> Tensor:
        rows, scale = _quantised(input.flatten(0, -2))
        product = torch._int_mm(rows, self.weight).float().mul_(scale).mul_(self.scale)
        product = product if self.bias is None else product.add_(self.bias)
        return product.unflatten(0, input.shape[:-1])


def _quantised(rows: Tensor) -> tuple[Tensor, Tensor]:
    """[R, C] in int8, and each row's scale as [R, 1]."""
    scale = torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_(min=1e-8) / 127
    return (rows / scale).round_().to(torch.int8), scale


def use_int8(model: nn.Module) -> None:
    """Only where the processor has VNNI, without which PyTorch's int8 is slower than float32."""
    if not (cpu_has("vnni") and hasattr(torch, "_int_mm")):
        use_fast_linear(model)
        return
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Linear):
                setattr(module, name, Int8Linear(child))
