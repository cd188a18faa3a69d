"""What a backend provides: a `Policy`, which may also be a `Sampler` or `Trainable`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from cfl.checks import check_records
from cfl.errors import CflError, warn
from cfl.features.space import Features
from cfl.policies.trained_on import TrainedOn
from cfl.records import Candidate, Input, Output
from cfl.runtime.devices import CPU
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY, digest

Encoded = dict[str, Tensor]
"""Inputs and their lists, in a form that only the policy that made it reads."""


class Policy(ABC):
    """A `Decoder` that cfl can describe and store. That is enough to log it and to rerank it."""

    family: str
    """Its backend's name in the registry."""
    device: torch.device = CPU
    trained_on = TrainedOn()
    takes_lists = False
    """Whether it chooses from the candidates that come with an input."""
    writes_text = True
    """False where it only names the engine to call."""
    samples_lists = False
    """Whether its candidates are samples, which have a temperature, and not a beam."""
    was_saved = False
    """Whether it comes from a log or a saved model, and so remembers how it is prompted."""
    without_network = "--family {family} needs a network, and there is none. Give --policy NAME."
    """What to tell a user who wants to fine-tune it, if it has no network."""

    @abstractmethod
    def candidates(self, inputs: Sequence[Input]) -> Sequence[Sequence[Candidate]]:
        """The n-best list of each input. Its first entry is what the policy ships."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The settings that define the policy, as JSON values, with its `family`."""

    @property
    def decoder(self) -> "Policy":
        """What writes the policy's lists, before any reranking."""
        return self

    @property
    def needs_lists(self) -> bool:
        """Whether it cannot decode, so that every input must bring its candidates."""
        return self.decoder is not self and self.decoder.needs_lists

    @property
    def engines(self) -> Sequence[str]:
        """Those that it needs, if it chooses among engines."""
        return ()

    @property
    def left_out(self) -> Sequence[str]:
        """Other engines that it knows, and does without."""
        return ()

    def leave_out(self, engines: Sequence[str]) -> None:  # noqa: B027
        """From now on, pass over these engines' outputs, and only theirs."""

    def scores(self, features: Features) -> NDArray[np.float64]:
        """[N], for inputs that have their lists. Each list's highest is what it ships."""
        return -features.rank.astype(float)

    @property
    def length_limit(self) -> int | None:
        """The most tokens that it writes."""
        return None

    @property
    def default_family(self) -> str:
        """What learns from this policy, unless the user chooses."""
        return "gibbs"

    def configure(self, decoding: Mapping[str, Any]) -> None:
        """Take the decoding options that the user gave."""
        for name in decoding.keys() - {"field_values"}:
            warn(f"--{name.replace('_', '-')} has no effect: the lists come from another decoder.")

    @property
    def settings(self) -> dict[str, Any]:
        """The decoding options that it has."""
        return {}

    def accepts(self, option: str) -> bool:
        return False

    @property
    def parallel_calls(self) -> int | None:
        """For a decoder that waits for another machine: how many threads may call it at once."""
        return None

    def trust(self, addresses: Collection[str]) -> None:  # noqa: B027
        """The user has typed these, so a decoder that remembers one of them may call it."""

    def give_up_after(self, seconds: float) -> None:  # noqa: B027
        """From now on, wait no longer than this for another machine's answer."""

    def keep_lists(self) -> None:  # noqa: B027
        """From now on, store the lists that it decodes, and decode none that is stored."""

    def with_lists(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """The inputs, with whatever the policy needs beside their text."""
        return add_candidates(self.decoder, inputs) if self.takes_lists else inputs

    def as_candidates(self, inputs: Sequence[Input], outputs: Sequence[Output]) -> list[Candidate]:
        """Entries for outputs that the inputs' lists lack. By default they rank with the last."""
        pairs = zip(inputs, outputs, strict=True)
        return [replace(item.candidates[-1], text=o.text, token_ids=None) for item, o in pairs]

    def ranked(self, features: Features) -> Sequence[Sequence[Candidate]]:
        """`candidates`, for inputs whose features another will need too."""
        return self.candidates(features.inputs)

    def best(self, inputs: Sequence[Input]) -> list[str]:
        return [candidates[0].text for candidates in self.candidates(inputs)]

    def chooser(self, features: Features) -> Callable[[], list[str]]:
        """`best` for inputs that are asked about again as the parameters change."""
        return lambda: self.best(features.inputs)

    def generator(self, seed: int) -> Generator:
        return Generator(self.device).manual_seed(seed)

    def fingerprint(self) -> str:
        """Equal for policies that behave alike, wherever their files are."""
        return digest(self.describe())

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        """Store what `describe` leaves out, and return the header's fields about it."""
        return {}

    def save(self, folder: Folder, provenance: Mapping[str, Any] | None = None) -> None:
        header = {**self.describe(), **self.write_weights(folder), **(provenance or {})}
        POLICY.write(folder, header | self.trained_on.write(folder))

    def export(self, folder: Folder, form: str = "transformers") -> None:
        """Write the policy in a form that runs without cfl."""
        raise CflError(
            f"This model is of the family {self.family}, which has no Hugging Face form. "
            "Only models learned with --family neural can be exported."
        )


@dataclass(frozen=True)
class Choice:
    """What a policy may show for each of B inputs: N outputs in all, with their weights."""

    outputs: Sequence[Sequence[Candidate]]
    log_probs: Tensor
    """[N]. Each input's weights sum to 1."""
    is_complete: bool = True
    """False where the outputs are only a few samples, of equal weight."""


@runtime_checkable
class Sampler(Protocol):
    """A policy that gives outputs with their true log-probability, and scores given outputs."""

    @property
    def support(self) -> str:
        """What its samples can be: `candidates`, `all` sequences or a `truncated` set of them."""

    def sample(self, inputs: Sequence[Input], generator: Generator) -> list[Output]: ...

    def log_prob(self, inputs: Sequence[Input], outputs: Sequence[Output]) -> Tensor:
        """log π(y|x) as [B] in float64, with -inf for what the policy cannot produce."""

    def distribution(self, inputs: Sequence[Input], seed: int) -> Choice:
        """Outputs over which a weighted mean estimates the expectation under π without bias."""


@dataclass(frozen=True)
class ListScores:
    """A value for each of the N candidates of some inputs."""

    log_probs: Tensor
    """[N]: the policy's own log-probability of each entry."""
    within_list: Tensor
    """[N]: the log of a distribution over each list alone."""
    ranking: Tensor | None = None
    """[N]: a network's logits of that distribution, which rise with the chance of writing each."""


@dataclass(frozen=True)
class Drawn:
    """Samples for each of B inputs: one, or a pair."""

    texts: Sequence[Sequence[str]]
    """`texts[0]` holds every input's first sample."""
    log_prob: Tensor
    """[B], with its gradient: the joint log-probability of the samples, or a duel's log-ratio."""


class Trainable(Policy, Sampler):
    """A sampler with parameters, whose scores are differentiable."""

    @property
    @abstractmethod
    def trains(self) -> str:
        """What kind of parameters it has, which decides the optimiser's defaults."""

    @abstractmethod
    def parameters(self) -> list[Tensor]:
        """The tensors that learning changes."""

    @abstractmethod
    def encode(self, features: Features) -> Encoded:
        """Do once the work on some inputs that does not depend on the parameters."""

    @abstractmethod
    def list_scores(self, encoded: Encoded) -> ListScores: ...

    @abstractmethod
    def draw(
        self, inputs: Sequence[Input], encoded: Encoded, generator: Generator, pairs: bool
    ) -> Drawn:
        """Sample for online learning; with `pairs`, one output from p⁺ and one from p⁻."""


def add_candidates(decoder: Policy, inputs: Sequence[Input]) -> Sequence[Input]:
    """Decode the inputs that have no list yet."""
    check_records(inputs, Input, "inputs")
    missing = [item for item in inputs if not item.candidates]
    if not missing:
        return inputs
    decoded = iter(checked_lists(decoder.candidates(missing), len(missing)))
    return [item if item.candidates else replace(item, candidates=next(decoded)) for item in inputs]


def checked_lists(lists: Any, count: int) -> Sequence[Sequence[Candidate]]:
    """A decoder may be the user's own, so its answer is checked."""
    if not hasattr(lists, "__len__") or len(lists) != count or not all(lists):
        raise CflError(f"The decoder must give {count} lists, none of them empty.")
    for found in lists:
        check_records(found, Candidate, "Each of the decoder's lists")
    if not all(np.isfinite(candidate.score) for found in lists for candidate in found):
        raise CflError("The decoder gave a candidate whose score is not a finite number.")
    return lists


def lists_origin(description: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """From a policy's description, that of the decoder whose lists it takes."""
    return (description or {}).get("decoder") or description or {}


def lists_key(description: Mapping[str, Any] | None) -> str | None:
    """Equal for policies whose decoders write the same lists; None for an outside decoder."""
    origin = lists_origin(description)
    if "weights_key" not in origin:
        return None
    return digest([origin["weights_key"], origin.get("decoding")])
