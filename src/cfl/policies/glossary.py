"""The stage that puts a glossary's terms into prompts, edits and the choice of a candidate."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.features.space import Features
from cfl.memory.entries import may_be_same, scope_of
from cfl.memory.terms import Glossary, Term, count_met, targets_by_source, with_terms
from cfl.policies.stages import Guard, Prompter, Proposer, Stage
from cfl.records import Input, Prompt
from cfl.storage.folder import Folder
from cfl.storage.formats import digest, read_checked
from cfl.texts import in_words

FAMILY, TERMS_FILE = "glossary", "terms.json"


class GlossaryStage(Stage, Prompter, Proposer, Guard):
    def __init__(self, terms: Sequence[Term], client_column: str) -> None:
        self.glossary, self.client_column = Glossary(terms), client_column
        self.field_values: Mapping[str, str] = {}

    def use_fields(self, field_values: Mapping[str, str]) -> None:
        self.field_values = field_values

    def _terms(self, item: Input) -> list[Term]:
        scope = scope_of(item.context, self.client_column, self.field_values)
        languages = self.glossary.languages
        if not scope.language and not all(may_be_same(one, languages[0]) for one in languages):
            raise CflError(
                f"The glossary has terms in {in_words(languages[:5])}, and {item.text[:40]!r} "
                "names no target language. Give --field language=CODE."
            )
        return self.glossary.terms_in(item.text, scope)

    def prompt(self, inputs: Sequence[Input], prompts: Sequence[Prompt]) -> list[Prompt]:
        with_notes = []
        for item, prompt in zip(inputs, prompts, strict=True):
            lines = [
                f'Translate "{source}" as ' + " or ".join(f'"{one}"' for one in targets) + "."
                for source, targets in targets_by_source(self._terms(item)).items()
            ]
            with_notes.append(replace(prompt, instructions=(*prompt.instructions, *lines)))
        return with_notes

    def propose(self, inputs: Sequence[Input], outputs: Sequence[str]) -> list[str]:
        pairs = zip(inputs, outputs, strict=True)
        return [with_terms(self._terms(item), item.text, output) for item, output in pairs]

    def passes(self, lists: Features) -> NDArray[np.bool_]:
        """Those of each list pass that have the most terms."""
        counts = []
        for item in lists.inputs:
            terms = self._terms(item)
            counts += [count_met(terms, c.text) if terms else 0 for c in item.candidates]
        return np.array(counts) == np.maximum.reduceat(counts, lists.starts)[lists.row]

    @cached_property
    def _file(self) -> bytes:
        return json.dumps(list(map(asdict, self.glossary.terms)), ensure_ascii=False).encode()

    @cached_property
    def _checksum(self) -> str:
        return digest(self._file)

    def describe(self) -> dict[str, Any]:
        return {"family": FAMILY, "by": self.client_column, "prompts": self._checksum}

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        folder.write(TERMS_FILE, self._file)
        return {"sha256": {TERMS_FILE: self._checksum}}


def read(folder: Folder, header: Mapping[str, Any], device: torch.device) -> GlossaryStage:
    stored = json.loads(read_checked(folder, TERMS_FILE, header["sha256"][TERMS_FILE]))
    return GlossaryStage([Term(**term) for term in stored], header["by"])
