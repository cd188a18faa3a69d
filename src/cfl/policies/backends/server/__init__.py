"""A chat server that speaks OpenAI's protocol. Its client loads only once it is asked."""

from collections.abc import Mapping
from typing import Any

import torch

from cfl.policies.backends.server.policy import ServerPolicy
from cfl.policies.prompts import Decoding
from cfl.records import Location, ServerAddress


def from_name(name: Location, device: torch.device) -> ServerPolicy | None:
    if not isinstance(name, ServerAddress):
        return None
    return ServerPolicy(name, "", Decoding(), device, was_typed=True)


def read(folder: object, header: Mapping[str, Any], device: torch.device) -> ServerPolicy:
    decoding = Decoding(**header["decoding"])
    return ServerPolicy(header["address"], header["model"], decoding, device, was_typed=False)
