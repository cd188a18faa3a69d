"""Tensors with notes in JSON, as one safetensors file. Reading one runs no code."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

NOTES = "notes"


def to_bytes(tensors: Mapping[str, Tensor], notes: Any) -> bytes:
    """Serialise named tensors from any device, and `notes` of any JSON value."""
    # safetensors refuses tensors that share memory.
    stored = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    stored[NOTES] = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
    return safetensors.torch.save(stored)


def from_bytes(data: bytes) -> tuple[dict[str, Tensor], Any]:
    """Give back what `to_bytes` took, with the tensors on the CPU."""
    tensors = safetensors.torch.load(data)
    return tensors, json.loads(tensors.pop(NOTES).numpy().tobytes())
