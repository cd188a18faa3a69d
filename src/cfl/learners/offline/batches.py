"""Logged rows, made ready once for any number of steps and estimators."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfl.evaluation.held_out import can_judge
from cfl.evaluation.seen_rows import SeenRows
from cfl.evaluation.terms import RatedBatch
from cfl.features.space import Features
from cfl.learners.recipes import TrainingOptions, recipe_for
from cfl.logging.lists import complete_lists
from cfl.logging.schema import Rows
from cfl.policies.network import length_batches
from cfl.policies.policy import Policy
from cfl.policies.trainable import Encoded, ListScores, Trainable
from cfl.runtime import ranks
from cfl.texts import canonical

Predictor = Callable[[Features], NDArray[np.float64]]
"""As `RewardModel.predict`: [N, 2]."""
CHARACTERS_A_TOKEN = 3


@dataclass(frozen=True)
class Batch(RatedBatch):
    """Rows for one forward pass."""

    encoded: Encoded
    predictions: Tensor
    """[N, 2]: the FULL and the BLIND prediction of each entry's reward."""
    sampled_by_token: bool
    """Whether μ is a probability over all sequences, and not over the list."""
    anchor: Tensor
    """[N]: the starting policy's log-probabilities within each list."""
    start_log_prob: Tensor
    """[B]: its log-probability of the logged output."""
    rows: Rows | None = None
    """Kept only where the candidates will be replaced."""

    def log_target(self, scores: ListScores) -> Tensor:
        """log π of the logged outputs as [B], in the space that μ is in."""
        return self.log_prob_of_shown(
            scores.log_probs if self.sampled_by_token else scores.within_list
        )


Unit = list[Batch]
"""Rows that always share a step, cut into batches that fit in memory."""


@dataclass(frozen=True)
class Batching:
    """How blocks of rows become units and batches; None leaves them whole."""

    unit_rows: int | None = None
    batch_tokens: int | None = None
    max_candidates: int | None = None
    keeps_rows: bool = False
    seed: int = 0
    share: float = 1.0
    """Of the rows."""


def reranker_batching(user: TrainingOptions) -> Batching:
    return Batching(user.batch_size and -(-user.batch_size // ranks.world()), seed=user.seed)


def network_batching(policy: Trainable, user: TrainingOptions, candidates: int | None) -> Batching:
    """Without a number of stored `candidates`, rows are kept, to be given fresh ones."""
    rows = -(-recipe_for("offline", policy, user).batch_rows // ranks.world())
    return Batching(rows, user.tokens_a_pass(policy), candidates, candidates is None, user.seed)


@dataclass(frozen=True)
class Prepared:
    """What one block of rows becomes."""

    units: list[tuple[bool, Unit]]
    """Each with whether it is held out."""
    reward_sums: tuple[float, float]


@dataclass(frozen=True)
class Preparer:
    """Works on one block at a time, so it can run on any worker."""

    policy: Policy
    predictor: Predictor
    batching: Batching
    seen: SeenRows = field(default_factory=SeenRows)

    def __call__(self, block: Rows) -> Prepared:
        block = block.take(range(math.ceil(len(block) * self.batching.share)))
        block = complete_lists(self.policy, block)
        held = can_judge(block, self.seen)
        units = [
            (side, unit)
            for side in (False, True)
            if (held == side).any()
            for unit in self._units(block.take(np.flatnonzero(held == side)))
        ]
        sums = float(block.rewards.sum()), float(block.rewards @ block.rewards)
        return Prepared(units, sums)

    def _units(self, rows: Rows) -> Iterator[Unit]:
        features = Features(rows.inputs)
        predictions = self.predictor(features)
        if self.batching.unit_rows is None:
            yield [make_batch(self.policy.trainable, rows, features, predictions)]
            return
        by_row = np.split(predictions, features.starts[1:])
        random = np.random.default_rng([self.batching.seed, *rows.buckets[:4]])
        order = random.permutation(len(rows))
        if (limit := self.batching.max_candidates) is not None:
            rows, by_row = _shorten(rows, by_row, limit)
        for members in np.array_split(order, -(-len(rows) // self.batching.unit_rows)):
            unit = []
            for part in token_batches(rows.take(members), self.batching.batch_tokens):
                some = rows.take(members[part])
                predicted = np.concatenate([by_row[row] for row in members[part]])
                batch = make_batch(self.policy.trainable, some, Features(some.inputs), predicted)
                kept = some.without_lists() if self.batching.keeps_rows else None
                unit.append(replace(batch, rows=kept))
            yield unit


def token_batches(rows: Rows, max_tokens: int | None) -> list[list[int]]:
    if max_tokens is None:
        return [list(range(len(rows)))]
    characters = (len(i.text) + sum(len(c.text) for c in i.candidates) for i in rows.inputs)
    return length_batches([1 + count // CHARACTERS_A_TOKEN for count in characters], max_tokens)


@torch.no_grad()
def make_batch(
    policy: Trainable, rows: Rows, features: Features, predictions: NDArray[np.float64]
) -> Batch:
    encoded = policy.encode(features)
    scores = policy.list_scores(encoded)
    scores = ListScores(scores.log_probs.cpu(), scores.within_list.cpu())
    batch = Batch(
        **vars(RatedBatch.of(rows, features)),
        encoded=encoded,
        predictions=torch.tensor(predictions),
        sampled_by_token=rows.sampled_by_token,
        anchor=scores.within_list,
        start_log_prob=torch.zeros(0),
    )
    return replace(batch, start_log_prob=batch.log_target(scores))


def _shorten(
    rows: Rows, predictions: Sequence[NDArray[np.float64]], limit: int
) -> tuple[Rows, list[NDArray[np.float64]]]:
    """Keep each list's first entries, and the logged output."""
    inputs, shortened = [], []
    for item, output, predicted in zip(rows.inputs, rows.outputs, predictions, strict=True):
        shown = canonical(output.text)
        kept = [k for k, c in enumerate(item.candidates) if k < limit or canonical(c.text) == shown]
        inputs.append(replace(item, candidates=[item.candidates[k] for k in kept]))
        shortened.append(predicted[kept])
    return replace(rows, inputs=inputs), shortened
