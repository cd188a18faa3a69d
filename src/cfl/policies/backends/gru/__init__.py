"""The attention GRU of Kreutzer, Sokolov and Riezler (2017)."""

from collections.abc import Mapping
from typing import Any

import torch

from cfl.policies.backends.gru.network import Gru
from cfl.policies.neural import NeuralDecoder
from cfl.policies.prompts import Decoding
from cfl.storage.folder import Folder


def read(folder: Folder, header: Mapping[str, Any], device: torch.device) -> NeuralDecoder:
    return NeuralDecoder(Gru.read(folder, header, device), Decoding(**header["decoding"]))
