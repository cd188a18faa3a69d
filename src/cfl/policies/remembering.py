"""The stage that proposes remembered corrections, and shows a chat model earlier translations."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from cfl.errors import warn
from cfl.features.tokens import Hashes
from cfl.memory.entries import Entry, Scope, scope_of
from cfl.memory.gate import Gate
from cfl.memory.memory import Gates, Memory
from cfl.memory.stored import as_parquet, from_parquet
from cfl.policies.stages import Prompter, Proposer, Stage
from cfl.records import Input, Prompt
from cfl.runtime.forks import in_forks
from cfl.runtime.progress import chunks
from cfl.storage.folder import Folder
from cfl.storage.formats import digest, read_checked
from cfl.texts import in_words

FAMILY = "memory"
DEFAULT_EXAMPLES = 3
# Fewer are not worth a fork.
REQUESTS_A_TASK = 128
_BUILDING = threading.Lock()


@dataclass(eq=False)
class MemoryStage(Stage, Prompter, Proposer):
    """Its `entries` and `gates` are what is saved. A server may add more to its `memory`."""

    entries: Sequence[Entry] = ()
    gates: Mapping[str, Any] | None = None
    """As they are stored. None stands for the priors."""
    client_column: str | None = None
    proposes: bool = True
    examples: int = 0
    field_values: Mapping[str, str] = field(default_factory=dict)
    _memory: Memory | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a worker builds an index of its own."""
        return vars(self) | {"_memory": None}

    @property
    def memory(self) -> Memory:
        return self._memory or self.build_index()

    @memory.setter
    def memory(self, memory: Memory) -> None:
        self._memory = memory

    def build_index(self) -> Memory:
        """A server does this at once. Any other command leaves it to the first request."""
        with _BUILDING:
            if self._memory is None:
                memory = Memory(self._learned_gates())
                memory.add(self.entries)
                self._memory = memory
        return self._memory

    def _learned_gates(self) -> Gates | None:
        if self.gates is None:
            return None
        return Gates(**{name: Gate.from_stored(gate) for name, gate in self.gates.items()})

    def without(self, rows: Hashes) -> "MemoryStage":
        """Give the stage less these rows' entries, or itself if it has none of them."""
        is_gone = np.isin(np.array([entry.row for entry in self.entries], np.uint64), rows)
        if not is_gone.any():
            return self
        return replace(self, entries=[self.entries[k] for k in np.flatnonzero(~is_gone).tolist()])

    def use_fields(self, field_values: Mapping[str, str]) -> None:
        self.field_values = field_values

    def _scope(self, item: Input) -> Scope:
        scope = scope_of(item.context, self.client_column, self.field_values)
        if not scope.language:
            languages = self.memory.languages(scope.client)
            if len(languages) > 1 and "" not in languages:
                warn(
                    f"The memory has corrections into {in_words(languages[:5])}, and uses none for "
                    "a source that names no language. Give --field language=CODE."
                )
        return scope

    def propose(self, inputs: Sequence[Input], outputs: Sequence[str]) -> list[str]:
        if not self.proposes:
            return list(outputs)
        # The index is built first, so that the forks share it.
        memory = self.memory

        def edit(requests: list[tuple[str, str, Scope]]) -> list[str]:
            texts = []
            for source, output, scope in requests:
                suggestion = memory.suggest(source, output, scope)
                texts.append(suggestion.text if suggestion else output)
            return texts

        asked = [(x.text, y, self._scope(x)) for x, y in zip(inputs, outputs, strict=True)]
        tasks = list(chunks(asked, REQUESTS_A_TASK))
        return list(chain.from_iterable(in_forks(edit, tasks, len(tasks))))

    def prompt(self, inputs: Sequence[Input], prompts: Sequence[Prompt]) -> Sequence[Prompt]:
        if not self.examples:
            return prompts
        with_examples = []
        for item, prompt in zip(inputs, prompts, strict=True):
            nearest = self.memory.examples(item.text, self._scope(item), self.examples)
            pairs = tuple((entry.source, entry.correction) for entry in reversed(nearest))
            with_examples.append(replace(prompt, examples=pairs))
        return with_examples

    @cached_property
    def _file(self) -> bytes:
        return as_parquet(self.entries)

    @cached_property
    def checksum(self) -> str:
        return digest(self._file)

    def describe(self) -> dict[str, Any]:
        return {
            "family": FAMILY,
            "by": self.client_column,
            "proposes": self.proposes,
            "examples": self.examples,
            "prompts": self.checksum if self.examples else None,
        }

    def content(self) -> Any:
        return [self.describe(), self.checksum, self.gates]

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        # Named after its content, so that `forget` can write the new one beside the old.
        name = f"entries-{self.checksum[:12]}.parquet"
        folder.write(name, self._file)
        return {"sha256": {name: self.checksum}, "gates": self.gates}


def memory_of(stages: Sequence[Stage]) -> MemoryStage | None:
    return next((stage for stage in stages if isinstance(stage, MemoryStage)), None)


def read(folder: Folder, header: Mapping[str, Any], device: torch.device) -> MemoryStage:
    ((name, checksum),) = header["sha256"].items()
    data = read_checked(folder, name, checksum)
    stage = MemoryStage(
        from_parquet(data), header["gates"], header["by"], header["proposes"], header["examples"]
    )
    # Another edition of Arrow might write other bytes, and so change the model's version.
    vars(stage).update(_file=data, checksum=checksum)
    return stage
