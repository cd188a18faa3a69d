"""What a network learns from a lesson: a text token by token, or else one text over another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cfl.features.tokens import gravity_of_pieces
from cfl.feedback.base import FeedbackItem
from cfl.feedback.screened import FeedbackBatch
from cfl.learners.target_tokens import Pair, encode_pairs, token_places
from cfl.policies.network import Ids, length_batches
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.records import Marked

# The first token of an error counts this much more than a right one. The rest only follow from it.
ERROR_WEIGHT = 2.5
# A mark on a token that the network is sure of may be a slip, so its push is bounded.
SLIP = 0.1
MAX_SKIPS = 8
# The β of direct preference optimisation: a pair is settled once its odds have moved a few 1/β.
SHARPNESS = 0.5
UNWRITABLE = "as empty, too long for the network or outside its vocabulary"


@dataclass(frozen=True)
class Tokenwise:
    """Likelihood for the right tokens of a text, and unlikelihood for the wrong ones."""

    source: Ids
    targets: Sequence[Ids]
    right: Tensor
    wrong: Tensor
    """Each token's weight on either side, [T]."""

    def loss(self, log_probs: Tensor) -> Tensor:
        against = torch.log1p(SLIP - log_probs.exp())
        return -(self.right.to(log_probs) @ log_probs + self.wrong.to(log_probs) @ against)

    def merit(self, log_probs: Tensor) -> Tensor:
        return -self.loss(log_probs)


@dataclass(frozen=True)
class Pairwise:
    """The first of two texts gains on the second, from where the starting network had them."""

    source: Ids
    targets: Sequence[Ids]
    chance: float
    """That the first is the better: 1, or a half for a tie."""
    weight: float
    first_lead: float = 0.0

    def lead(self, log_probs: Tensor) -> Tensor:
        chosen, rejected = log_probs.split([len(ids) for ids in self.targets])
        return chosen.sum() - rejected.sum() - self.first_lead

    def loss(self, log_probs: Tensor) -> Tensor:
        odds = SHARPNESS * self.lead(log_probs)
        return self.weight * binary_cross_entropy_with_logits(odds, odds.new_tensor(self.chance))

    def merit(self, log_probs: Tensor) -> Tensor:
        """Bounded, so that a few confident mistakes do not outweigh many right choices."""
        return self.weight * (2 * self.chance - 1) * (SHARPNESS * self.lead(log_probs)).sigmoid()


Exercise = Tokenwise | Pairwise
E = TypeVar("E", bound=Exercise)


class NetworkFeedbackLoss:
    repeats = True
    weight = 1.4

    def __init__(self, policy: Policy, network: NeuralDecoder, batch_tokens: int) -> None:
        self.policy = policy
        self._neural, self._batch_tokens = network, batch_tokens
        self._typical_length = 0.0

    def prepare(
        self, block: FeedbackBatch, unusable: Counter[str]
    ) -> Iterator[tuple[Exercise, int]]:
        texts = [_texts_of(feedback_item) for feedback_item in block.feedback_items]
        inputs = [i for i, some in zip(block.rows.inputs, texts, strict=True) for _ in some]
        flat = [text for some in texts for text in some]
        pairs = encode_pairs(self._neural, inputs, flat)[0] if flat else []
        if not self._typical_length and any(pairs):
            self._typical_length = float(np.mean([len(pair[1]) for pair in pairs if pair]))
        encoded, compared = iter(pairs), []
        for feedback_item, weight, some in zip(
            block.feedback_items, block.weights.tolist(), texts, strict=True
        ):
            own = [next(encoded) for _ in some]
            if None in own:
                unusable[UNWRITABLE] += 1
            elif feedback_item.marked:
                yield self._tokenwise(feedback_item.marked, *cast(Pair, own[0]), weight), 1
            elif feedback_item.pair:
                (source, chosen), (_, rejected) = cast(list[Pair], own)
                chance = 0.5 if feedback_item.pair.tie else 1.0
                compared.append(Pairwise(source, [chosen, rejected], chance, weight))
        with torch.no_grad():
            scored = [pair for part in self._scored(compared) for pair in part]
        for one, log_probs in scored:
            yield replace(one, first_lead=one.lead(log_probs).item()), 1

    def _tokenwise(self, marked: Marked, source: Ids, target: Ids, weight: float) -> Tokenwise:
        gravity = np.zeros(len(target))
        if marked.spans:
            places = token_places(self._neural.network, marked.text, target)
            gravity = gravity_of_pieces(places, marked.spans)
        is_right, targets = gravity == 0, [target]
        right, wrong = 1.0 * is_right * marked.rest_is_right, gravity * np.r_[True, is_right[:-1]]
        # Few people mark what is missing, so to reward the end token would teach short outputs.
        right[-1] *= marked.is_whole
        # For the same reason, leaving a wrong word out is made to count as wrong too.
        for start in np.flatnonzero(wrong)[:MAX_SKIPS].tolist():
            if is_right[start:].any():
                targets.append([*target[:start], target[start + is_right[start:].argmax()]])
                right, wrong = (
                    np.r_[right, np.zeros(start + 1)],
                    np.r_[wrong, np.zeros(start), wrong[start]],
                )
        scale = weight / self._typical_length
        return Tokenwise(
            source, targets, torch.tensor(scale * right), torch.tensor(scale * ERROR_WEIGHT * wrong)
        )

    def _scored(self, exercises: Sequence[E]) -> Iterator[list[tuple[E, Tensor]]]:
        """Each with its tokens' log-probabilities, one forward pass at a time."""
        sizes = [sum(map(len, one.targets)) for one in exercises]
        lengths = [len(one.source) + size for one, size in zip(exercises, sizes, strict=True)]
        for part in length_batches(lengths, self._batch_tokens):
            some = [exercises[index] for index in part]
            log_probs = self._neural.untempered.of_steps(
                [one.source for one in some], [one.targets for one in some]
            )
            yield list(zip(some, log_probs.split([sizes[index] for index in part]), strict=True))

    def losses(self, exercises: Sequence[Exercise], kl: float) -> Iterator[Tensor]:
        for part in self._scored(exercises):
            yield torch.stack([one.loss(log_probs) for one, log_probs in part]).sum()

    def merit(self, exercises: Sequence[Exercise]) -> float:
        return sum(
            one.merit(scores).item() for part in self._scored(exercises) for one, scores in part
        )


def _texts_of(feedback_item: FeedbackItem) -> list[str]:
    if feedback_item.marked:
        return [feedback_item.marked.text]
    return [feedback_item.pair.chosen, feedback_item.pair.rejected] if feedback_item.pair else []
