"""The stages of a policy, in the order in which a request passes them.

    route → prompt → generate → propose → guard → rank → draw

`Policy` runs them. The protocol of "generate" is the public `cfl.Decoder`. Shapes use B for
requests, and N for all their candidates laid end to end.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfl.features.space import Features
from cfl.policies.ragged import Ragged
from cfl.records import Input, Prompt
from cfl.storage.folder import Folder


class Stage(Protocol):
    """What a stage needs to be saved with its policy."""

    def describe(self) -> dict[str, Any]:
        """The settings that define it, as JSON values, with its `family` in the registry.

        With `prompts` as None, it says that it leaves every prompt as it is.
        """

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        """Store what `describe` leaves out, and give the header's fields about that."""
        return {}

    def content(self) -> Any:
        """JSON values that are equal for two stages just if they behave alike."""
        return self.describe()

    def use_fields(self, field_values: Mapping[str, str]) -> None:
        """Take the fields that the user gave for inputs that lack them. They are not stored."""
        return None


@runtime_checkable
class Prompter(Protocol):
    """Prompt: says what a network or a chat server is asked."""

    def prompt(self, inputs: Sequence[Input], prompts: Sequence[Prompt]) -> Sequence[Prompt]:
        """Take the B prompts of the prompters before it, and give them with its own part."""


@runtime_checkable
class Proposer(Protocol):
    """Propose: edits the ranker's favourite. The edit is one more candidate, ranked first."""

    def propose(self, inputs: Sequence[Input], outputs: Sequence[str]) -> Sequence[str]:
        """Take B favourites as the proposers before it left them, and give each, edited or not."""


@runtime_checkable
class Guard(Protocol):
    """Guard: rules candidates out, unless that would leave a request with none."""

    def passes(self, lists: Features) -> NDArray[np.bool_]:
        """Say of each candidate, [N], whether it may be shown."""


class Ranker(Stage, Protocol):
    """Rank: scores each list's candidates."""

    device: torch.device

    def logits(self, lists: Features) -> Tensor:
        """Give each candidate's score, [N] in float64. A list's highest is its best."""

    @property
    def engines(self) -> Sequence[str]:
        """The engines that it needs, if it chooses among engines."""


class Router(Ranker, Protocol):
    """Route: scores the engines from the request alone, before any of them is called."""

    engine_names: Sequence[str]
    """All that it may name, if only to explore."""


class Draw(Protocol):
    """Draw: turns scores into the chance with which each candidate is shown."""

    def log_probs(self, logits: Tensor, lists: Ragged) -> Tensor:
        """Take the ranker's logits [N], and give log-probabilities [N] within each list."""

    def describe(self) -> dict[str, Any]:
        """Its fields in a saved policy's header."""
