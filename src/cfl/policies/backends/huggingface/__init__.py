"""Hugging Face seq2seq and causal models. transformers loads only once a model is opened."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from cfl.policies.neural import NeuralDecoder
from cfl.policies.prompts import Decoding
from cfl.records import Location
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY


def from_name(name: Location, device: torch.device) -> NeuralDecoder | None:
    is_model = Path(name, "config.json").is_file() and not Path(name, POLICY.header).exists()
    if not (is_model or _could_be_on_hub(name)):
        return None
    from cfl.policies.backends.huggingface.checkpoint import Checkpoint

    return _decoder(Checkpoint(os.fspath(name), None, device), Decoding())


def read(folder: Folder, header: Mapping[str, Any], device: torch.device) -> NeuralDecoder:
    from cfl.policies.backends.huggingface.checkpoint import Checkpoint

    return _decoder(Checkpoint.read(folder, header, device), Decoding(**header["decoding"]))


def _decoder(checkpoint: Any, decoding: Decoding) -> NeuralDecoder:
    from cfl.policies.backends.huggingface.causal import Causal
    from cfl.policies.backends.huggingface.seq2seq import Seq2Seq

    kind = Seq2Seq if checkpoint.config.is_encoder_decoder else Causal
    return NeuralDecoder(kind(checkpoint), decoding)


def _could_be_on_hub(name: Location) -> bool:
    is_hub_name = isinstance(name, str) and re.fullmatch(r"[^./~][^/]*(/[^/]+)?", name)
    return bool(is_hub_name) and not Path(name).exists()
