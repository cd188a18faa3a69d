"""The GRU with its vocabularies, as a network."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from cfl.errors import CflError
from cfl.policies.backends.gru.lexicon import Lexicon
from cfl.policies.backends.gru.model import Architecture, AttentionGru, Memory
from cfl.policies.backends.gru.vocabulary import (
    END,
    UNKNOWN,
    Subwords,
    Vocabulary,
    Words,
    spaced_words,
)
from cfl.policies.network import DecoderState, Ids, Network
from cfl.policies.prompts import Decoding
from cfl.records import Prompt
from cfl.runtime.progress import chunks
from cfl.storage.folder import Folder
from cfl.storage.formats import WEIGHTS, digest, read_arrays, read_checked, write_arrays
from cfl.words import FIRST_RULE

LEXICON = "lexicon.json"
VOCABULARIES = ("source.vocabulary", "target.vocabulary")
REPLACED_AT_ONCE = 256


class Gru(Network):
    family = "gru"
    end_ids = (END,)
    max_source_length = max_target_length = 1024
    projection_is_frozen = False
    has_learned = True

    def __init__(
        self,
        shape: Architecture,
        source: Vocabulary,
        target: Vocabulary,
        lexicon: Lexicon,
        device: torch.device,
        new_from_preset: str | None = None,
    ) -> None:
        self.shape, self.source, self.target, self.lexicon = shape, source, target, lexicon
        self.device, self._new_from_preset = device, new_from_preset
        self.banned_ids = () if isinstance(target, Words) else (UNKNOWN,)
        self.vocabulary_size, self.max_training_length = len(target), shape.max_training_length
        self._model = AttentionGru(shape, len(source), len(target))
        self._model.to(device).eval().requires_grad_(False)

    @property
    def module(self) -> nn.Module:
        return self._model

    @property
    def trains(self) -> str:
        return f"new {self._new_from_preset} gru" if self._new_from_preset else "gru"

    def unfreeze(self, lora_rank: int | None) -> None:
        if lora_rank:
            raise CflError("The GRU has no adapter: all its weights learn. Leave out --lora-rank.")
        self._model.requires_grad_(True)

    def encode_sources(self, prompts: Sequence[Prompt], decoding: Decoding) -> list[Ids]:
        return [[*ids, END] for ids in self.source.encode([prompt.text for prompt in prompts])]

    def encode_targets(
        self, texts: Sequence[str], prompts: Sequence[Prompt] | None = None
    ) -> list[Ids]:
        return [[*ids, END] for ids in self.target.encode(texts)]

    def decode(self, targets: Sequence[Ids], sources: Sequence[str] | None) -> list[str]:
        texts = [self.target.decode([token for token in ids if token != END]) for ids in targets]
        if sources is not None and isinstance(self.target, Words):
            rows = [k for k, ids in enumerate(targets) if UNKNOWN in ids]
            rows = [k for k in rows if spaced_words(sources[k], self.target.rule)]
            for batch in chunks(rows, REPLACED_AT_ONCE):
                replaced = self._replace_unknown(
                    [targets[row] for row in batch], [sources[row] for row in batch]
                )
                for row, text in zip(batch, replaced, strict=True):
                    texts[row] = text
        return texts

    @torch.no_grad()
    def _replace_unknown(self, targets: Sequence[Ids], sources: Sequence[str]) -> list[str]:
        """Each <unk> becomes the most attended source word, translated if the lexicon can."""
        assert isinstance(self.target, Words)
        limit = self.max_source_length - 1
        encoded = [[*ids[:limit], END] for ids in self.source.encode(sources)]
        attention = self._teacher_forced(encoded, [[ids] for ids in targets])[1].cpu()
        texts = []
        for ids, source, rows in zip(
            targets, sources, attention.split([len(t) for t in targets]), strict=True
        ):
            words = [word.strip() for word in spaced_words(source, self.target.rule)[:limit]]
            attended = (words[place] for place in rows[:, : len(words)].argmax(1).tolist())
            pieces = [
                " " + self.lexicon.get(word, word) if token == UNKNOWN else self.target.words[token]
                for token, word in zip(ids, attended, strict=True)
                if token != END
            ]
            texts.append("".join(pieces).strip())
        return texts

    def _teacher_forced(
        self, sources: Sequence[Ids], targets: Sequence[Sequence[Ids]]
    ) -> tuple[Tensor, Tensor]:
        owners = [row for row, group in enumerate(targets) for _ in group]
        shifted = [[END, *ids[:-1]] for group in targets for ids in group]
        return self._model.teacher_forced(self._model.encode(sources), owners, shifted)

    def hidden_states(self, sources: Sequence[Ids], targets: Sequence[Sequence[Ids]]) -> Tensor:
        return self._teacher_forced(sources, targets)[0]

    def start(self, sources: Sequence[Ids]) -> DecoderState:
        return _State(self._model, self._model.encode(sources))

    def project(self, hidden: Tensor) -> Tensor:
        return self._model.output(hidden)

    @cached_property
    def vocabulary_key(self) -> str:
        return digest(self.target.data)

    def _arrays(self) -> dict[str, Any]:
        return {name: p.detach().cpu().numpy() for name, p in self._model.named_parameters()}

    def weights_key(self) -> str:
        return digest([digest(array.tobytes()) for array in self._arrays().values()])

    def describe(self) -> dict[str, Any]:
        return {"architecture": asdict(self.shape)}

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        files = dict(zip(VOCABULARIES, (self.source.data, self.target.data), strict=True))
        files[LEXICON] = json.dumps(self.lexicon, ensure_ascii=False).encode()
        for name, data in files.items():
            folder.write(name, data)
        checksums = {name: digest(data) for name, data in files.items()}
        checksums[WEIGHTS] = write_arrays(folder, WEIGHTS, self._arrays())
        rule = {"word_rule": self.target.rule} if isinstance(self.target, Words) else {}
        return {"sha256": checksums, **rule}

    @classmethod
    def read(cls, folder: Folder, header: Mapping[str, Any], device: torch.device) -> "Gru":
        shape, checksums = Architecture(**header["architecture"]), header["sha256"]
        source, target, lexicon = (
            read_checked(folder, n, checksums[n]) for n in (*VOCABULARIES, LEXICON)
        )
        kind: Callable[[bytes], Vocabulary] = Subwords
        if shape.vocabulary == "words":
            kind = partial(Words, rule=header.get("word_rule", FIRST_RULE))
        network = cls(shape, kind(source), kind(target), json.loads(lexicon), device)
        stored = read_arrays(folder, WEIGHTS, checksums[WEIGHTS])
        for name, parameter in network.module.named_parameters():
            parameter.copy_(torch.tensor(stored[name]))
        return network


class _State(DecoderState):
    def __init__(self, model: AttentionGru, memory: Memory) -> None:
        self.model, self.memory = model, memory

    def next_hidden(self, previous: Tensor | None) -> Tensor:
        if previous is None:
            previous = torch.full_like(self.memory.padding[:, 0], END, dtype=torch.long)
        embedded = self.model.embed(previous)
        self.model.step(self.memory, self.model.word_gates(embedded))
        return self.model.read_out(self.memory.state, self.memory.context, embedded)

    def select(self, rows: Tensor) -> None:
        self.memory = self.memory.select(rows)

    def reorder(self, rows: Tensor) -> None:
        self.memory.state, self.memory.context = self.memory.state[rows], self.memory.context[rows]
