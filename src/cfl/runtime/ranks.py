"""The processes that torchrun starts. In a lone process, every function here is the identity."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Have the ranks that torchrun started work as one group for a while."""
    if launched() == 1 or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # An optimiser would import this later, and its default arguments would then refer to the
    # group. The group's threads would outlive Python, and sometimes abort a finished command.
    import_module("torch.distributed.nn.functional")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
        dist.barrier()
    finally:
        dist.destroy_process_group()


def world() -> int:
    """How many ranks work together now."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def launched() -> int:
    """How many processes were started, whether or not they have joined yet."""
    return max(world(), int(os.environ.get("WORLD_SIZE", 1)))


def rank() -> int:
    return dist.get_rank() if world() > 1 else 0


def share(size: int) -> slice:
    """This rank's part of so many items."""
    return slice(size * rank() // world(), size * (rank() + 1) // world())


def gathered(value: T) -> list[T]:
    """Every rank's value, in rank order. Tensors in it must be on the CPU."""
    values: list[Any] = [value] * world()
    if world() > 1:
        dist.all_gather_object(values, value)
    return values


def total(value: T) -> T:
    """Add up every rank's value, such as a number, an array or a list."""
    return reduce(operator.add, gathered(value))


def from_first(compute: Callable[[], T]) -> T:
    """Compute on rank 0 alone, and give every rank the result."""
    box: list[Any] = [compute() if rank() == 0 else None]
    if world() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def divided(work: Callable[[slice], Sequence[R]], size: int) -> list[R]:
    """Each rank works on its share of the items, and all get the whole result."""
    part = share(size)
    return total(list(work(part)) if part.stop > part.start else [])


def sum_in_place(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over all ranks."""
    if world() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, summed in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(summed.view_as(tensor))
