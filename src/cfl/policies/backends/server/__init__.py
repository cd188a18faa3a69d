"""A chat server that speaks OpenAI's protocol."""

from collections.abc import Mapping
from typing import Any

import torch

from cfl.policies.backends.server.decoder import ServerDecoder
from cfl.policies.prompts import Decoding
from cfl.records import Location, ServerAddress


def from_name(name: Location, device: torch.device) -> ServerDecoder | None:
    if not isinstance(name, ServerAddress):
        return None
    return ServerDecoder(name, "", Decoding(), device, was_typed=True)


def read(folder: object, header: Mapping[str, Any], device: torch.device) -> ServerDecoder:
    decoding = Decoding(**header["decoding"])
    decoder = ServerDecoder(header["address"], header["model"], decoding, device, was_typed=False)
    decoder.key_variable = header.get("key_variable", decoder.key_variable)
    return decoder
