"""What a frozen multilingual encoder makes of a source and its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from cfl.features.lists import Lists
from cfl.policies.network import length_batches
from cfl.runtime.devices import choose_device, summing_device
from cfl.runtime.int8_linear import use_int8
from cfl.runtime.progress import progress_bar
from cfl.storage.caches import Cache
from cfl.storage.formats import digest

# As shares of the encoder's depth. Its last layer knows the meaning, and the middle the wording.
ALIGNED_DEPTHS = (2 / 6, 3 / 6, 4 / 6, 5 / 6, 1.0)
# Which of those depths gives the texts' embeddings.
EMBEDDING_DEPTH = 2
MAX_CACHED_PAIRS = 250_000
MEASURES = (
    "sentence_cosine",
    *(f"{text}_{how}_match" for text in ("source", "output") for how in ("mean", "worst", "poor")),
    "mutual_matches",
)
NAMES = [f"encoder:{name}@{depth:.0%}" for depth in ALIGNED_DEPTHS for name in MEASURES]
MAX_TOKENS = 256
BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}
CACHE_VERSION = 1


@dataclass
class Encoder:
    """A Hugging Face encoder, which is loaded only if some pair is not in the cache."""

    name: str
    revision: str | None = None
    device: str = "auto"

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Encoder, (self.name, self.revision, self.device)

    @cached_property
    def _checkpoint(self) -> Any:
        from cfl.policies.backends.huggingface.checkpoint import Checkpoint

        return Checkpoint(self.name, self.revision, choose_device(self.device))

    @cached_property
    def _model(self) -> Any:
        model = self._checkpoint.bare_encoder()
        if self._checkpoint.device.type == "cpu":
            use_int8(model)
        return model

    @cached_property
    def fingerprint(self) -> str:
        return self._checkpoint.fingerprint()

    def describe(self) -> dict[str, Any]:
        return {"name": self._checkpoint.name, "revision": self._checkpoint.revision}

    def __call__(self, lists: Lists) -> NDArray[np.float16]:
        """Return [N, A + 3H]: the A `NAMES`, the source's embedding, and the difference of the
        output's embedding from that, with and without its sign.
        """
        sources = [lists.source_texts[row] for row in lists.row]
        # Neighbours in this order share their source, and need little padding.
        order = sorted(range(len(lists)), key=lambda k: (len(sources[k]), sources[k]))
        pairs = [(sources[k], lists.texts[k]) for k in order]
        name = digest([CACHE_VERSION, self.fingerprint, self._checkpoint.device.type])[:32]
        cache = Cache(f"encoder/{name}.sqlite", MAX_CACHED_PAIRS)
        with progress_bar("encoding", len(pairs), "output") as bar:

            def compute(places: list[int]) -> list[bytes]:
                bar.update(len(places))
                return [row.tobytes() for row in self._features([pairs[k] for k in places])]

            keys = [digest(pair)[:32] for pair in pairs]
            rows = cache.get_or_compute(keys, [source for source, _ in pairs], compute)
        stored = np.stack([np.frombuffer(row, np.float16) for row in rows])
        source, output = np.split(stored[:, len(NAMES) :], 2, 1)
        # As a difference, the output's embedding takes no credit for what the source's explains.
        parts = [stored[:, : len(NAMES)], source, output - source, abs(output - source)]
        return np.hstack(parts)[np.argsort(order)]

    @torch.no_grad()
    def _features(self, pairs: Sequence[tuple[str, str]]) -> NDArray[np.float16]:
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        states = self._states(texts)
        return torch.stack([_compare(states[x], states[y]) for x, y in pairs]).half().cpu().numpy()

    def _states(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """Return for each text [depths, 1 + T, H] of unit length: its mean, and then its tokens."""
        tokenizer, device = self._checkpoint.tokenizer, self._checkpoint.device
        limit = min(MAX_TOKENS, tokenizer.model_max_length)
        encoded = tokenizer(
            texts, truncation=True, max_length=limit, return_special_tokens_mask=True
        )
        ids = [torch.tensor(text_ids or [0]) for text_ids in encoded["input_ids"]]
        states = {}
        for batch in length_batches(list(map(len, ids)), BATCH_TOKENS[summing_device(device).type]):
            padded = pad_sequence([ids[k] for k in batch], True, tokenizer.pad_token_id or 0)
            mask = pad_sequence([torch.ones_like(ids[k]) for k in batch], True)
            hidden = self._model(
                input_ids=padded.to(device),
                attention_mask=mask.to(device),
                output_hidden_states=True,
            ).hidden_states
            aligned = [hidden[round(depth * (len(hidden) - 1))] for depth in ALIGNED_DEPTHS]
            for k, layers in zip(batch, torch.stack(aligned, 1), strict=True):
                is_special = encoded["special_tokens_mask"][k]
                words = [place for place, special in enumerate(is_special) if not special]
                mean = layers[:, : len(ids[k])].mean(1, keepdim=True)
                states[texts[k]] = normalize(torch.cat([mean, layers[:, words or [0]]], 1), dim=-1)
        return states


def _compare(source: Tensor, output: Tensor) -> Tensor:
    """Turn two texts' states into their `MEASURES` at each depth and their embeddings, [A + 2H]."""
    cosines = source @ output.mT
    token_cosines, measures = cosines[:, 1:, 1:], [cosines[:, 0, 0]]
    source_best, output_token = token_cosines.max(2)
    output_best, source_token = token_cosines.max(1)
    for best in (source_best, output_best):
        measures += [best.mean(1), best.amin(1), best.quantile(0.25, dim=1)]
    places = torch.arange(token_cosines.shape[1], device=cosines.device)
    measures.append((source_token.gather(1, output_token) == places).float().mean(1))
    embeddings = [source[EMBEDDING_DEPTH, 0], output[EMBEDDING_DEPTH, 0]]
    return torch.cat([torch.stack(measures, 1).flatten(), *embeddings])
