"""Maximum likelihood on references."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import Epochs, History, Metrics, Validator, optimise
from cfl.learners.recipes import TrainingOptions, recipe_for
from cfl.learners.target_tokens import Pair
from cfl.policies.network import length_batches
from cfl.policies.neural import NeuralDecoder
from cfl.runtime import ranks
from cfl.runtime.progress import chunks

# Pairs are sorted by length within this many batches: little padding, and still mixed.
SORTED_BATCHES = 32


class LikelihoodLearner:
    """Trains a network on pairs of token ids, by the mean log-probability of their targets."""

    def __init__(self, decoder: NeuralDecoder, options: TrainingOptions) -> None:
        self.decoder, self.options = decoder, options

    def validator(self, held_out: Sequence[Pair]) -> Validator:
        return lambda: {"score": self._mean_log_prob(held_out)}

    def run(
        self, pairs: Sequence[Pair], validator: Validator | None, checkpoints: Checkpoints
    ) -> History:
        recipe, seed = recipe_for("supervised", self.decoder, self.options), self.options.seed
        batching = _batches_by_length if recipe.sorts_by_length else _random_batches
        batch_at, module = batching(pairs, recipe.batch_rows, seed), self.decoder.network.module

        def step(index: int) -> Metrics:
            # The only place where dropout can be on.
            module.train(recipe.dropout)
            try:
                return {"loss": -self._mean_log_prob(batch_at(index))}
            finally:
                module.eval()

        schedule = recipe.schedule(recipe.steps(len(pairs), self.options), seed)
        return optimise(self.decoder.parameters(), step, schedule, validator, checkpoints)

    def _mean_log_prob(self, pairs: Sequence[Pair]) -> float:
        """Give it per target token. Where gradients are on, also add that of its negation."""
        tokens = sum(len(target) for _, target in pairs)
        rank_pairs = pairs[ranks.rank() :: ranks.world()]
        lengths = [len(source) + len(target) for source, target in rank_pairs]
        parts = []
        for rows in length_batches(lengths, self.options.tokens_per_pass(self.decoder)):
            sources = [rank_pairs[row][0] for row in rows]
            targets = [[rank_pairs[row][1]] for row in rows]
            part = self.decoder.untempered.of_sequences(sources, targets).sum() / tokens
            if part.requires_grad:
                (-part).backward()
            parts.append(part.detach())
        return ranks.total(float(sum(parts)))


def _random_batches(pairs: Sequence[Pair], rows: int, seed: int) -> Callable[[int], list[Pair]]:
    epochs = Epochs(len(pairs), math.ceil(len(pairs) / rows), seed)
    return lambda step: [pairs[index] for index in epochs.at(step)]


def _batches_by_length(pairs: Sequence[Pair], rows: int, seed: int) -> Callable[[int], list[Pair]]:
    order = np.random.default_rng(seed).permutation(len(pairs)).tolist()
    batches: list[list[Pair]] = []
    for window in chunks((pairs[index] for index in order), rows * SORTED_BATCHES):
        batches += chunks(sorted(window, key=lambda pair: (len(pair[1]), len(pair[0]))), rows)
    epochs = Epochs(len(batches), len(batches), seed)
    return lambda step: batches[epochs.at(step)[0]]
