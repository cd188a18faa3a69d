"""A network's loss on other feedback: on a text token by token, or on one text over another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cfl.features.tokens import worst_marks
from cfl.feedback.base import FeedbackItem
from cfl.feedback.screened import FeedbackBatch
from cfl.learners.target_tokens import encode_pairs, token_places
from cfl.policies.network import Ids, Network, length_batches
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.records import Marked

# The first token of an error counts this much more than a right one. The rest only follow from it.
ERROR_WEIGHT = 2.5
# A mark on a token that the network is sure of may be a slip, so its push is bounded.
UNLIKELIHOOD_MARGIN = 0.1
# For at most so many errors of a text, leaving the error out is pushed down too.
MAX_OMISSIONS = 8
# The β of direct preference optimisation: a pair is settled once its odds have moved a few 1/β.
DPO_BETA = 0.5
UNWRITABLE = "as empty, too long for the network or outside its vocabulary"


@dataclass(frozen=True)
class TokenExample:
    """Likelihood for the right tokens of a text, and unlikelihood for the wrong ones.

    This follows Lawrence and Riezler (2018), and Kreutzer, Berger and Riezler (2020).
    """

    source: Ids
    targets: Sequence[Ids]
    right: Tensor
    """[T]: the weight with which each token of the targets is pushed up."""
    wrong: Tensor
    """[T]: the weight with which it is pushed down."""

    def loss(self, log_probs: Tensor) -> Tensor:
        unlikelihood = torch.log1p(UNLIKELIHOOD_MARGIN - log_probs.exp())
        return -(self.right.to(log_probs) @ log_probs + self.wrong.to(log_probs) @ unlikelihood)

    def score(self, log_probs: Tensor) -> Tensor:
        return -self.loss(log_probs)


def token_example(
    network: Network, marked: Marked, source: Ids, target: Ids, weight: float
) -> TokenExample:
    """Weigh the tokens of a marked or corrected text, which `target` spells."""
    severity = np.zeros(len(target))
    if marked.spans:
        severity = worst_marks(token_places(network, marked.text, target), marked.spans)
    is_right = severity == 0
    follows_right = np.append(True, is_right[:-1])
    right = np.where(is_right & marked.rest_is_right, 1.0, 0.0)
    wrong = np.where(follows_right, severity, 0.0)
    # Few people mark what is missing, so to reward the end token would teach short outputs.
    if not marked.is_whole:
        right[-1] = 0
    # For the same reason, going straight on to the next right token is made to count as wrong too.
    targets = [target]
    for error in np.flatnonzero(wrong)[:MAX_OMISSIONS].tolist():
        if is_right[error:].any():
            next_right = error + is_right[error:].argmax()
            targets.append([*target[:error], target[next_right]])
            right = np.concatenate([right, np.zeros(error + 1)])
            wrong = np.concatenate([wrong, np.zeros(error), [wrong[error]]])
    return TokenExample(
        source, targets, torch.tensor(weight * right), torch.tensor(weight * ERROR_WEIGHT * wrong)
    )


@dataclass(frozen=True)
class PairExample:
    """Direct preference optimisation (Rafailov et al. 2023) of the first target over the second."""

    source: Ids
    targets: Sequence[Ids]
    first_wins: float
    """The chance that the first is the better: 1, or a half for a tie."""
    weight: float
    start_margin: float = 0.0

    def margin(self, log_probs: Tensor) -> Tensor:
        """Give how far the first text has gained on the second, from their tokens' log p [T]."""
        chosen, rejected = log_probs.split([len(ids) for ids in self.targets])
        return chosen.sum() - rejected.sum() - self.start_margin

    def loss(self, log_probs: Tensor) -> Tensor:
        log_odds = DPO_BETA * self.margin(log_probs)
        wanted = log_odds.new_tensor(self.first_wins)
        return self.weight * binary_cross_entropy_with_logits(log_odds, wanted)

    def score(self, log_probs: Tensor) -> Tensor:
        """It is bounded, so that a few confident mistakes do not outweigh many right choices."""
        chance = (DPO_BETA * self.margin(log_probs)).sigmoid()
        return self.weight * (2 * self.first_wins - 1) * chance


Example = TokenExample | PairExample
E = TypeVar("E", bound=Example)


class NetworkFeedbackLoss:
    """The `FeedbackLoss` with one `TokenExample` or `PairExample` for each item of feedback."""

    repeats = True
    weight = 1.4

    def __init__(self, policy: Policy, decoder: NeuralDecoder, batch_tokens: int) -> None:
        self.policy, self._decoder, self._batch_tokens = policy, decoder, batch_tokens
        self._typical_length = 0.0

    def prepare(
        self, block: FeedbackBatch, unusable: Counter[str]
    ) -> Iterator[tuple[Example, int]]:
        items = block.feedback_items
        inputs, texts = [], []
        for request, item in zip(block.rows.inputs, items, strict=True):
            for text in _target_texts(item):
                inputs.append(request)
                texts.append(text)
        encoded = encode_pairs(self._decoder, inputs, texts)[0] if texts else []
        if not self._typical_length and any(encoded):
            self._typical_length = float(np.mean([len(pair[1]) for pair in encoded if pair]))

        remaining, preferences = iter(encoded), []
        for item, weight in zip(items, block.weights.tolist(), strict=True):
            wanted = len(_target_texts(item))
            pairs = [pair for pair in islice(remaining, wanted) if pair]
            if len(pairs) < wanted:
                unusable[UNWRITABLE] += 1
            elif item.marked:
                [(source, target)] = pairs
                weight /= self._typical_length
                yield token_example(self._decoder.network, item.marked, source, target, weight), 1
            elif item.pair:
                [(source, chosen), (_, rejected)] = pairs
                first_wins = 0.5 if item.pair.tie else 1.0
                preferences.append(PairExample(source, [chosen, rejected], first_wins, weight))
        with torch.no_grad():
            scored = [pair for batch in self._forward(preferences) for pair in batch]
        for example, log_probs in scored:
            yield replace(example, start_margin=example.margin(log_probs).item()), 1

    def losses(self, examples: Sequence[Example], kl: float) -> Iterator[Tensor]:
        for batch in self._forward(examples):
            yield torch.stack([example.loss(log_probs) for example, log_probs in batch]).sum()

    def score(self, examples: Sequence[Example]) -> float:
        return sum(
            example.score(log_probs).item()
            for batch in self._forward(examples)
            for example, log_probs in batch
        )

    def _forward(self, examples: Sequence[E]) -> Iterator[list[tuple[E, Tensor]]]:
        """Give each example with its tokens' log-probabilities [T], one forward pass at a time."""
        sizes = [sum(map(len, example.targets)) for example in examples]
        lengths = [len(example.source) + sizes[index] for index, example in enumerate(examples)]
        for indices in length_batches(lengths, self._batch_tokens):
            batch = [examples[index] for index in indices]
            log_probs = self._decoder.untempered.of_steps(
                [example.source for example in batch], [example.targets for example in batch]
            )
            by_example = log_probs.split([sizes[index] for index in indices])
            yield list(zip(batch, by_example, strict=True))


def _target_texts(item: FeedbackItem) -> list[str]:
    if item.marked:
        return [item.marked.text]
    return [item.pair.chosen, item.pair.rejected] if item.pair else []
