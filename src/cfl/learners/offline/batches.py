"""Logged rows, made ready once for any number of steps and estimators."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfl.evaluation.splits.held_out import held_out_and_unseen
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.weighting.terms import RatedBatch
from cfl.features.space import Features
from cfl.feedback.logged_lists import complete_lists
from cfl.learners.recipes import TrainingOptions
from cfl.logging.schema import Rows
from cfl.policies.network import length_batches
from cfl.policies.policy import Policy
from cfl.policies.trainable import Encoded, ListScores, Trainable
from cfl.runtime import ranks
from cfl.texts import canonical

Predictions = NDArray[np.float64]
"""[N, 2]: the FULL and the BLIND prediction of each candidate's reward."""
CHARACTERS_PER_TOKEN = 3
# In nats. Searches in float32 are within a tenth of this, and those in int8 far outside it.
SAME_SCORE = 0.01


@dataclass(frozen=True)
class Batch(RatedBatch):
    """Rows for one forward pass."""

    encoded: Encoded
    predictions: Tensor
    sampled_by_token: bool
    """Whether μ is a probability over all sequences, and not over the list."""
    start_within_list: Tensor
    """[N]: the starting policy's log-probabilities within each list."""
    start_log_prob: Tensor
    """[B]: the starting policy's log-probability of the logged output."""

    def logged_log_prob(self, scores: ListScores) -> Tensor:
        """Give log π of the logged outputs as [B], in the space that μ is in."""
        return self.log_prob_of_shown(
            scores.log_probs if self.sampled_by_token else scores.within_list
        )


Unit = list[Batch]
"""Rows that always share a step, cut into batches that fit in memory."""


@dataclass(frozen=True)
class Batching:
    """How blocks of rows become units and batches. None sets no limit."""

    unit_rows: int | None = None
    batch_tokens: int | None = None
    max_candidates: int | None = None
    seed: int = 0
    share: float = 1.0
    """The share of each block's rows that is used."""


def reranker_batching(options: TrainingOptions) -> Batching:
    """Leave each block whole, unless the user gave a batch size."""
    unit_rows = math.ceil(options.batch_size / ranks.world()) if options.batch_size else None
    return Batching(unit_rows, seed=options.seed)


@dataclass(frozen=True)
class Prepared:
    """What one block of rows becomes."""

    units: list[tuple[bool, Unit]]
    """Each with whether it is held out."""
    reward_sums: tuple[float, float]
    """The sum of the rewards, and that of their squares."""


@dataclass(frozen=True)
class Preparer:
    """Turns one block of rows into units. It needs no other block, so any worker can run it."""

    policy: Policy
    predict: Callable[[Features], Predictions]
    batching: Batching
    seen: SeenRows = field(default_factory=SeenRows)

    def __call__(self, block: Rows) -> Prepared:
        block = block.take(range(math.ceil(len(block) * self.batching.share)))
        block = complete_lists(self.policy, block)
        held_out = held_out_and_unseen(block, self.seen)
        units = []
        for is_held_out in (False, True):
            rows = np.flatnonzero(held_out == is_held_out)
            if len(rows):
                units += [(is_held_out, unit) for unit in self._units(block.take(rows))]
        return Prepared(units, (float(block.rewards.sum()), float(block.rewards @ block.rewards)))

    def _units(self, rows: Rows) -> Iterator[Unit]:
        batching, model, features = self.batching, self.policy.trainable, Features(rows.inputs)
        predictions, start = self.predict(features), _StartScorer(model)
        if batching.unit_rows is None:
            yield [_batch(start, rows, features, predictions)]
            return
        predictions_by_row = np.split(predictions, features.starts[1:])
        order = np.random.default_rng([batching.seed, *rows.buckets[:4]]).permutation(len(rows))
        if batching.max_candidates is not None:
            rows, predictions_by_row = _shorten(rows, predictions_by_row, batching.max_candidates)
        for members in np.array_split(order, math.ceil(len(rows) / batching.unit_rows)):
            unit = []
            for positions in _token_batches(rows.take(members), batching.batch_tokens):
                batch_rows = rows.take(members[positions])
                predicted = np.concatenate([predictions_by_row[row] for row in members[positions]])
                unit.append(_batch(start, batch_rows, Features(batch_rows.inputs), predicted))
            yield unit


def _token_batches(rows: Rows, max_tokens: int | None) -> list[list[int]]:
    """Group the rows' positions into forward passes, by a guess at their numbers of tokens."""
    if max_tokens is None:
        return [list(range(len(rows)))]
    tokens = []
    for item in rows.inputs:
        characters = len(item.text) + sum(len(candidate.text) for candidate in item.candidates)
        tokens.append(1 + characters // CHARACTERS_PER_TOKEN)
    return length_batches(tokens, max_tokens)


class _StartScorer:
    """A network's search has scored its lists already. One batch shows if those scores are true."""

    def __init__(self, model: Trainable) -> None:
        self.model = model
        self._trusts_notes: bool | None = None

    def __call__(self, features: Features, encoded: Encoded) -> ListScores:
        noted = self.model.noted_scores(features, encoded)
        if noted and self._trusts_notes:
            return noted
        scores = self.model.list_scores(encoded)
        if noted and self._trusts_notes is None:
            self._trusts_notes = bool((noted.log_probs - scores.log_probs).abs().max() < SAME_SCORE)
        return scores


@torch.no_grad()
def _batch(start: _StartScorer, rows: Rows, features: Features, predictions: Predictions) -> Batch:
    """Encode the rows, and score them under the present parameters, which count as the start."""
    encoded, rated = start.model.encode(features), RatedBatch.from_rows(rows, features)
    scores = start(features, encoded)
    log_probs = scores.log_probs if rows.sampled_by_token else scores.within_list
    return Batch(
        **vars(rated),
        encoded=encoded,
        predictions=torch.tensor(predictions),
        sampled_by_token=rows.sampled_by_token,
        start_within_list=scores.within_list.cpu(),
        start_log_prob=rated.log_prob_of_shown(log_probs.cpu()),
    )


def _shorten(
    rows: Rows, predictions: Sequence[Predictions], limit: int
) -> tuple[Rows, list[Predictions]]:
    """Cut each list, and its predictions, to its first entries and the logged output."""
    inputs, remaining_predictions = [], []
    for item, output, predicted in zip(rows.inputs, rows.outputs, predictions, strict=True):
        shown = canonical(output.text)
        remaining = [
            place
            for place, candidate in enumerate(item.candidates)
            if place < limit or canonical(candidate.text) == shown
        ]
        inputs.append(replace(item, candidates=[item.candidates[place] for place in remaining]))
        remaining_predictions.append(predicted[remaining])
    return replace(rows, inputs=inputs), remaining_predictions
