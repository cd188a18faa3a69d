"""What a stage provides so that it can learn. A Gibbs ranker and a network both do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from cfl.features.space import Features
from cfl.records import Input

Encoded = dict[str, Tensor]
"""Inputs and their lists, in a form that only the stage that made it reads."""


@dataclass(frozen=True)
class ListScores:
    """A value for each of the N candidates of some inputs."""

    log_probs: Tensor
    """[N]: the model's own log-probability of each entry."""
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


class Trainable(ABC):
    """A model with parameters, whose scores are differentiable."""

    device: torch.device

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
    def list_scores(self, encoded: Encoded) -> ListScores:
        """Score the encoded candidates under the present parameters."""

    def noted_scores(self, features: Features, encoded: Encoded) -> ListScores | None:
        """Give the scores that the candidates bring from their search, if they may be its own."""
        return None

    @abstractmethod
    def draw(
        self, inputs: Sequence[Input], encoded: Encoded, generator: Generator, pairs: bool
    ) -> Drawn:
        """Sample for online learning; with `pairs`, one output from p⁺ and one from p⁻."""
