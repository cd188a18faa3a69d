"""What search, sampling and scoring need from a sequence model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from cfl.policies.prompts import Decoding
from cfl.records import Prompt
from cfl.runtime.devices import send
from cfl.storage.folder import Folder

Ids = Sequence[int]


@dataclass(frozen=True)
class Hypothesis:
    ids: Ids
    """With the end token."""
    log_prob: float


class DecoderState(Protocol):
    """A batch of partly written outputs."""

    def next_hidden(self, previous: Tensor | None) -> Tensor:
        """Take each row's last token [B], or None at the start; return the hidden state [B, H]."""

    def select(self, rows: Tensor) -> None: ...

    def reorder(self, rows: Tensor) -> None:
        """As `select`, where each row stays with its source, whose encoding then need not move."""
        self.select(rows)


class Network(ABC):
    family: str
    device: torch.device
    end_ids: Sequence[int]
    """Any of these ends an output; the first is the one forced at the length limit."""
    banned_ids: Sequence[int]
    max_source_length: int
    max_target_length: int
    max_training_length: int = 1 << 30
    vocabulary_size: int
    known_prefixes: Sequence[str] = ()
    prompting: Collection[str] = ("prefix", "template")
    """The options of `PROMPTING` that apply to it."""
    unknown_id: int | None = None
    """Stands for text that it cannot write."""
    continues_prompts = False
    """Whether an output goes on in the prompt's own line, so that its tokens depend on that."""

    @property
    @abstractmethod
    def module(self) -> nn.Module: ...

    @abstractmethod
    def encode_sources(self, prompts: Sequence[Prompt], decoding: Decoding) -> list[Ids]:
        """Give the token ids that the network reads for each prompt."""

    @abstractmethod
    def encode_targets(
        self, texts: Sequence[str], prompts: Sequence[Prompt] | None = None
    ) -> list[Ids]:
        """Token ids that close with an end token. It gets the prompts if it `continues_prompts`."""

    @abstractmethod
    def decode(self, targets: Sequence[Ids], sources: Sequence[str] | None) -> list[str]:
        """Given the sources, a network with a word vocabulary replaces its unknown words."""

    @abstractmethod
    def start(self, sources: Sequence[Ids]) -> DecoderState:
        """Encode B sources, and give the state before any output token."""

    @abstractmethod
    def hidden_states(self, sources: Sequence[Ids], targets: Sequence[Sequence[Ids]]) -> Tensor:
        """[T, H]: what predicts each token of all the targets, in order and without padding."""

    @abstractmethod
    def project(self, hidden: Tensor) -> Tensor:
        """Hidden states [T, H] to logits [T, V]."""

    @property
    @abstractmethod
    def projection_is_frozen(self) -> bool: ...

    @abstractmethod
    def unfreeze(self, lora_rank: int | None) -> None:
        """Make parameters trainable: an adapter of this rank, all for 0, or the usual for None."""

    @property
    @abstractmethod
    def trains(self) -> str: ...

    @property
    @abstractmethod
    def has_learned(self) -> bool:
        """Whether cfl has trained it."""

    @property
    @abstractmethod
    def vocabulary_key(self) -> str:
        """Equal for networks to which a token id means the same."""

    @abstractmethod
    def weights_key(self) -> str:
        """Equal for networks with equal weights."""

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    @abstractmethod
    def write_weights(self, folder: Folder) -> dict[str, Any]: ...

    def fingerprint(self) -> str:
        """As `weights_key`, but from the content of every file, which may be slow to read."""
        return self.weights_key()

    def export(self, folder: Folder, decoding: Decoding, form: str) -> bool:
        """Write the network in another library's form, and say whether it has any."""
        return False

    def fast_search(
        self, sources: Sequence[Ids], decoding: Decoding
    ) -> list[list[Hypothesis]] | None:
        """N-best lists from a faster search backend, where the network has one."""
        return None


def pad(rows: Sequence[Ids], device: torch.device, left: bool = False) -> tuple[Tensor, Tensor]:
    """Ids padded with 0, and the mask of the real ones, both [B, L]."""
    lengths = torch.tensor([len(row) for row in rows])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    mask = mask.flip(1) if left else mask
    ids = torch.zeros(mask.shape, dtype=torch.long)
    ids[mask] = torch.tensor([token for row in rows for token in row], dtype=torch.long)
    return send(ids, device), send(mask, device)


def real_positions(starts: Ids, lengths: Ids, width: int, device: torch.device) -> Tensor:
    """The flat indices [T] of one span a row. A mask would do, but would make a GPU wait."""
    spans = enumerate(zip(starts, lengths, strict=True))
    flat = [row * width + start + i for row, (start, length) in spans for i in range(length)]
    return send(torch.tensor(flat, dtype=torch.long), device)


def length_batches(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Group indices by length, so that no padded batch of several holds over `max_tokens`."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_tokens:
            batches.append([])
        batches[-1].append(index)
    return batches
