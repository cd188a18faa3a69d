"""Where tensors live, and in which precision networks run there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from cfl.errors import CflError

CPU = torch.device("cpu")
WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_IS_MIXED = ContextVar("is_mixed", default=False)


def choose_device(name: str) -> torch.device:
    """From the value of --device, give the device. `auto` takes a CUDA GPU if there is one."""
    if name not in ("auto", "cpu", "cuda", "mps"):
        raise CflError(f"device must be one of auto, cpu, cuda and mps, not {name!r}.")
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise CflError("--device mps: PyTorch finds no Apple GPU here. Use --device cpu.")
        return torch.device("mps")
    if name == "cuda" and not torch.cuda.is_available():
        raise CflError(
            "--device cuda: PyTorch finds no GPU here. Use --device cpu, or install a CUDA build."
        )
    if name == "cpu" or not torch.cuda.is_available():
        return CPU
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))


def summing_device(device: torch.device) -> torch.device:
    """Where the float64 sums of a network on `device` are made. Apple's GPU has no float64."""
    return CPU if device.type == "mps" else device


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move a tensor. Unlike a plain copy to a GPU, this does not wait for that to be idle."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's global generator for a while, and give the caller's state back after."""
    with torch.random.fork_rng([device.index] if device.type == "cuda" else []):
        seed_device(seed, device)
        yield


def seed_device(seed: int, device: torch.device) -> None:
    """As `torch.manual_seed`, which takes far longer since it seeds every kind of device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    if device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def mixed_precision(wanted: bool) -> Iterator[None]:
    """Let networks use bfloat16 for a while. Long outputs' probabilities become inexact."""
    token = _IS_MIXED.set(wanted)
    try:
        # In bfloat16 PyTorch prefers cuDNN's attention, which plans anew for each shape of batch.
        with sdpa_kernel(WITHOUT_CUDNN) if wanted else nullcontext():
            yield
    finally:
        _IS_MIXED.reset(token)


@contextmanager
def one_thread() -> Iterator[None]:
    """For small tensors. PyTorch's threads gain nothing on them, and stall on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def cpu_has(instructions: str) -> bool:
    """PyTorch answers only through private functions, so one that is gone means no."""
    return bool(getattr(torch.cpu, f"_is_{instructions}_supported", bool)())


@cache
def _has_bfloat16(kind: str) -> bool:
    """Emulation is slower than float32."""
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return kind == "cpu" and cpu_has("avx512_bf16")


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 within `mixed_precision`, on a device that has it."""
    kind = summing_device(device).type
    return torch.autocast(kind, torch.bfloat16, _IS_MIXED.get() and _has_bfloat16(device.type))
