"""Where tensors live, and in which precision networks run there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cfl.support.errors import CflError

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise CflError(
            "--device cuda: PyTorch finds no GPU here. Use --device cpu, or install a CUDA build."
        )
    if name == "cpu" or not torch.cuda.is_available():
        return CPU
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's global generator for a while, and give the caller's state back after."""
    with torch.random.fork_rng([device.index] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it; full precision everywhere else."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
