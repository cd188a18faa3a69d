"""An untrained GRU, with vocabularies and a lexicon from its training text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from cfl.errors import CflError
from cfl.policies.backends.gru.lexicon import learn_lexicon, read_lexicon
from cfl.policies.backends.gru.model import PRESETS
from cfl.policies.backends.gru.network import Gru
from cfl.policies.backends.gru.vocabulary import VOCABULARY_KINDS
from cfl.policies.neural import NeuralDecoder
from cfl.policies.prompts import Decoding
from cfl.records import Location
from cfl.runtime.devices import seeded


@dataclass(frozen=True)
class GruOptions:
    """What the user chose; None leaves a choice to the preset."""

    preset: str | None = None
    lexicon: Location | None = None
    hidden_size: int | None = None
    embedding_size: int | None = None
    dropout: float | None = None
    vocabulary: str | None = None
    vocabulary_size: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def new_gru(
    sources: Sequence[str],
    references: Sequence[str],
    options: GruOptions,
    device: torch.device,
    seed: int,
) -> NeuralDecoder:
    """Build a GRU with random weights, and vocabularies from these parallel texts."""
    preset = options.preset or "cpu"
    sizes = replace(options, preset=None, lexicon=None).given
    shape = replace(PRESETS[preset], **sizes)
    if not all(any(map(str.strip, side)) for side in (sources, references)):
        raise CflError("The sources or the references hold only empty lines.")
    lexicon = {}
    if options.lexicon is not None:
        if shape.vocabulary != "words":
            raise CflError(
                "BPE has no unknown words to replace. Use --lexicon with --vocabulary words."
            )
        lexicon = read_lexicon(options.lexicon, sources, references)
    elif shape.vocabulary == "words":
        lexicon = learn_lexicon(sources, references)
    kind = VOCABULARY_KINDS[shape.vocabulary]
    source = kind.learn(sources, shape.vocabulary_size)
    target = kind.learn(references, shape.vocabulary_size)
    with seeded(seed, device):
        network = Gru(shape, source, target, lexicon, device, preset)
    return NeuralDecoder(network, Decoding(max_length=max(100, shape.max_training_length + 1)))
