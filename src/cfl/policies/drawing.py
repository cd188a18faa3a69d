"""The draw stage: from the scores of lists to the outputs that are shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from cfl.features.lists import Lists
from cfl.policies.ragged import Ragged
from cfl.policies.stages import Draw
from cfl.records import Candidate


@dataclass(frozen=True)
class Exploration(Draw):
    """Samples from the softmax of the scores at this rate, and otherwise takes the best."""

    rate: float = 1.0

    def log_probs(self, logits: Tensor, lists: Ragged) -> Tensor:
        softmax = lists.log_softmax(logits)
        if self.rate == 1:
            return softmax
        explores, exploits = logits.new_tensor([self.rate, 1 - self.rate]).log()
        return torch.logaddexp(softmax + explores, lists.greedy(softmax) + exploits)

    def describe(self) -> dict[str, Any]:
        return {"exploration": self.rate}


def ragged_of(lists: Lists, device: torch.device) -> Ragged:
    """The shape of these lists, for reductions over their tensors on `device`."""
    return Ragged.of(torch.tensor(lists.sizes), device)


def log_prob_of_texts(lists: Lists, log_probs: Tensor, texts: Sequence[str]) -> Tensor:
    """From each candidate's log-probability [N], give that of one text for each list, [B].

    A text that is listed twice has the chance of both entries, and one that is not has -inf.
    """
    matches = torch.tensor(lists.matches(texts), device=log_probs.device)
    return ragged_of(lists, log_probs.device).log_mass(log_probs, matches).clamp(max=0)


def sample_candidates(
    lists: Lists, log_probs: Tensor, generator: Generator
) -> tuple[list[Candidate], Tensor]:
    """Sample from each list by its log-probabilities [N], with the Gumbel-max trick.

    Gives the B candidates, and the log-probabilities [B] of their texts.
    """
    noise = -torch.empty_like(log_probs).exponential_(generator=generator).log()
    entries = ragged_of(lists, log_probs.device).argmax(log_probs.detach() + noise)
    chosen = [lists.candidates[entry] for entry in entries.tolist()]
    return chosen, log_prob_of_texts(lists, log_probs, [candidate.text for candidate in chosen])
