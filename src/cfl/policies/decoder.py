"""The generate stage: what a backend provides, beyond the public `cfl.Decoder`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cfl.checks import check_records
from cfl.errors import CflError, warn
from cfl.policies.prompts import decoding_flag
from cfl.policies.stages import Prompter, Stage
from cfl.policies.trained_on import TrainedOn
from cfl.records import Candidate, Input, Output
from cfl.runtime.devices import CPU
from cfl.storage.folder import Folder
from cfl.storage.formats import digest


class BaseDecoder(Stage, ABC):
    """A decoder that cfl can describe and store. That is enough to log it and to rerank it."""

    family: str
    """Its backend's name in the registry."""
    device: torch.device = CPU
    trained_on = TrainedOn()
    prompters: Sequence[Prompter] = ()
    """Those that follow its template. It runs them itself, since it scores as well as writes."""
    samples_lists = False
    """Whether its candidates are samples, which have a temperature, and not a beam."""
    without_network = "--family {family} needs a network, and there is none. Give --policy NAME."
    """What to tell a user who wants to fine-tune it, if it has no network."""

    @abstractmethod
    def candidates(self, inputs: Sequence[Input]) -> Sequence[Sequence[Candidate]]:
        """Write an n-best list for each input, best first."""

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    def fingerprint(self) -> str:
        """A hash that is equal for decoders that behave alike, wherever their files are."""
        return digest(self.content())

    @property
    def settings(self) -> dict[str, Any]:
        """The decoding options that it has."""
        return {}

    @property
    def length_limit(self) -> int | None:
        """The most tokens that it writes."""
        return None

    @property
    def parallel_calls(self) -> int | None:
        """For a decoder that waits for another machine: how many threads may call it at once."""
        return None

    @property
    def is_chat(self) -> bool:
        """Whether it takes earlier turns and a system prompt."""
        return self.accepts("system_prompt")

    def accepts(self, option: str) -> bool:
        """Whether it has a decoding option of this name."""
        return False

    def configure(self, decoding: Mapping[str, Any]) -> None:
        """Take the decoding options that the user gave."""
        for name in decoding.keys() - {"field_values"}:
            warn(f"{decoding_flag(name)} has no effect: the lists come from another decoder.")

    def trust(self, addresses: Collection[str]) -> None:
        """The user has typed these, so a decoder that remembers one of them may call it."""

    def give_up_after(self, seconds: float, retries: int = 1) -> None:
        """From now on, wait no longer than this for another machine's answer."""

    @property
    def gives_one_answer(self) -> bool:
        """Whether its lists are one call's one answer, which `answer` can stream."""
        return False

    def answer(self, item: Input) -> Candidate:
        return self.candidates([item])[0][0]

    def expect(self, inputs: Iterable[Input]) -> None:
        """It will be asked for these in several parts. One that costs money says now how much."""

    def cache_lists(self) -> None:
        """From now on, store the lists that it decodes, and decode none that is stored."""

    def as_candidates(self, inputs: Sequence[Input], outputs: Sequence[Output]) -> list[Candidate]:
        """Make an entry for each output that its input's list lacks. It ranks with the last."""
        return [
            replace(item.candidates[-1], text=output.text, token_ids=None)
            for item, output in zip(inputs, outputs, strict=True)
        ]

    def export(self, folder: Folder, form: str) -> bool:
        """Write it in a form that runs without cfl, and say whether it has any."""
        return False


def checked_lists(lists: Any, count: int) -> Sequence[Sequence[Candidate]]:
    """Give a decoder's answer to `count` inputs, if it is sound. It may be the user's own."""
    if not hasattr(lists, "__len__") or len(lists) != count or not all(lists):
        raise CflError(f"The decoder must give {count} lists, none of them empty.")
    for candidates in lists:
        check_records(candidates, Candidate, "Each of the decoder's lists")
    if not all(np.isfinite(candidate.score) for candidates in lists for candidate in candidates):
        raise CflError("The decoder gave a candidate whose score is not a finite number.")
    return lists


def decoder_description(description: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """From a policy's description, give that of the decoder which writes its lists."""
    if not description:
        return {}
    return description.get("decoder") or description


def lists_key(description: Mapping[str, Any] | None) -> str | None:
    """From a policy's description, a hash that is equal for policies that get the same lists.

    It is None for an outside decoder.
    """
    decoder = decoder_description(description)
    if not description or "weights_key" not in decoder:
        return None
    stages = [stage.get("prompts", stage) for stage in description.get("stages", ())]
    return digest([decoder["weights_key"], decoder.get("decoding"), *filter(None, stages)])
