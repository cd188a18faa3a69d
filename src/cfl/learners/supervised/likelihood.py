"""Maximum likelihood on references."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import Epochs, History, Metrics, Schedule, Validator, optimise
from cfl.learners.recipes import Recipe
from cfl.learners.target_tokens import Pair
from cfl.policies.network import Ids, length_batches
from cfl.policies.neural import NeuralDecoder
from cfl.runtime import ranks
from cfl.runtime.progress import chunks

# Pairs are sorted by length within this many batches: little padding, and still mixed.
SORTED_BATCHES = 32


class LikelihoodLearner:
    def __init__(self, policy: NeuralDecoder, batch_tokens: int) -> None:
        self.policy, self.batch_tokens = policy, batch_tokens

    def _parts(self, pairs: Sequence[Pair]) -> Iterator[tuple[list[Ids], list[list[Ids]]]]:
        for part in length_batches([len(s) + len(t) for s, t in pairs], self.batch_tokens):
            yield [pairs[i][0] for i in part], [[pairs[i][1]] for i in part]

    def _mean_log_prob(self, pairs: Sequence[Pair]) -> float:
        """Per token. Where gradients are on, adds the gradient of its negation."""
        tokens, model, shares = sum(len(target) for _, target in pairs), self.policy.untempered, []
        for part in self._parts(pairs[ranks.rank() :: ranks.world()]):
            share = model.of_sequences(*part).sum() / tokens
            if share.requires_grad:
                (-share).backward()
            shares.append(share.detach())
        return ranks.total(float(sum(shares)))

    def validator(self, held_out: Sequence[Pair]) -> Validator:
        return lambda: {"score": self._mean_log_prob(held_out)}

    def run(
        self,
        pairs: Sequence[Pair],
        recipe: Recipe,
        schedule: Schedule,
        validator: Validator | None,
        checkpoints: Checkpoints | None,
    ) -> History:
        deal = _by_length if recipe.sorts_by_length else _at_random
        batch_at, module = deal(pairs, recipe.batch_rows, schedule.seed), self.policy.network.module

        def step(index: int) -> Metrics:
            # The only place where dropout can be on.
            module.train(recipe.dropout)
            try:
                return {"loss": -self._mean_log_prob(batch_at(index))}
            finally:
                module.eval()

        return optimise(self.policy.parameters(), step, schedule, validator, checkpoints)


def _at_random(pairs: Sequence[Pair], rows: int, seed: int) -> Callable[[int], list[Pair]]:
    epochs = Epochs(len(pairs), -(-len(pairs) // rows), seed)
    return lambda step: [pairs[index] for index in epochs.at(step)]


def _by_length(pairs: Sequence[Pair], rows: int, seed: int) -> Callable[[int], list[Pair]]:
    shuffled = (pairs[i] for i in np.random.default_rng(seed).permutation(len(pairs)).tolist())
    batches = [
        batch
        for window in chunks(shuffled, rows * SORTED_BATCHES)
        for batch in chunks(sorted(window, key=lambda p: (len(p[1]), len(p[0]))), rows)
    ]
    epochs = Epochs(len(batches), len(batches), seed)
    return lambda step: batches[epochs.at(step)[0]]
