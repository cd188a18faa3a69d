"""The offline objective, and its exact gradient over any number of batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cfl.estimators.formula import Estimator
from cfl.estimators.moments import Moments
from cfl.learners.loop import Metrics, gradient_of
from cfl.learners.offline.batches import Batch
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.trainable import Trainable
from cfl.rewards.base import FULL
from cfl.runtime import ranks
from cfl.runtime.devices import CPU
from cfl.runtime.threads import in_threads

DEFAULT_CLIP = 2.0
# A row that starts with a weight above 1, as a rarely explored one does, is clipped that much
# later, up to this factor.
MAX_STARTING_WEIGHT = 10.0


class BatchSums(NamedTuple):
    """The objective's terms, each summed over the rows of one batch."""

    moments: Moments
    divergence: Tensor
    likelihood: Tensor | float


@dataclass(frozen=True)
class Objective:
    """V − kl·KL(π ‖ π₀), where V is the estimator's value with clipped weights.

    Without the penalty and the clip, it is that of Lawrence, Gajane and Riezler (2017).
    """

    estimator: Estimator
    clip: float | None = None
    kl: float = 0.0
    prediction_column: int = FULL
    """Which of the reward model's predictions it takes: FULL, or BLIND to the held-out rows."""
    uses_ratings: bool = True
    """False where the ratings show no signal, which leaves only the penalty."""
    imitation: float = 0.0
    """Rewards a network for writing the entries that it prefers, and not only ranking them."""

    def moments(self, batch: Batch, log_prob: Tensor, within_list: Tensor) -> Moments:
        """Give the estimator's sums, from log π of the logged outputs [B] and of the lists [N]."""
        log_weight = self.estimator.log_weight(log_prob, batch.log_propensity)
        if self.clip is not None:
            start_log_weight = self.estimator.log_weight(batch.start_log_prob, batch.log_propensity)
            ceiling = self.clip * start_log_weight.exp().clamp(1, MAX_STARTING_WEIGHT)
            log_weight = log_weight.clamp(max=ceiling.log())
        predicted = batch.predictions[:, self.prediction_column]
        return batch.terms(log_weight, within_list, predicted).moments()

    def backward(self, model: Trainable, batches: Sequence[Batch]) -> Metrics:
        """Accumulate the gradient of the negated objective over all rows of all ranks together."""
        rows = ranks.total(sum(map(len, batches)))
        if not rows:
            return {}
        backward = self._backward_in_threads if batches_run_in_threads(model) else self._backward
        moments, divergence = Moments.empty(model.device), torch.zeros((), device=model.device)
        for sums in backward(model, batches, rows):
            moments = moments + sums.moments.detach()
            divergence = divergence + sums.divergence.detach()
        # One wait for the device, and not one for each figure.
        moments = moments.to(CPU).over_ranks()
        return {
            "objective": self.estimator.value(moments).item(),
            "kl": ranks.total(divergence.item()) / rows,
            "mean_weight": moments.mean_weight,
            "max_weight": moments.max_weight,
            "effective_share": moments.effective_sample_size / rows,
        }

    def _forward(self, model: Trainable, batch: Batch) -> BatchSums:
        batch = batch.to(model.device)
        scores = model.list_scores(batch.encoded)
        moments = self.moments(batch, batch.logged_log_prob(scores), scores.within_list)
        log_ratio = scores.within_list - batch.start_within_list
        chances = scores.within_list.exp()
        likelihood = 0.0 if scores.ranking is None else chances.detach() @ scores.ranking
        return BatchSums(moments, (chances * log_ratio).sum(), likelihood)

    def _backward(
        self, model: Trainable, batches: Sequence[Batch], rows: int
    ) -> Iterator[BatchSums]:
        """Keep one batch's graph in memory at a time, at the price of a second forward pass."""
        with torch.no_grad():
            first_pass = (self._forward(model, batch) for batch in batches)
            totals = self._step_totals(model, batches, first_pass)
        for batch in batches:
            sums = self._forward(model, batch)
            self._loss(sums, totals, len(batch), rows).backward()
            yield sums

    def _backward_in_threads(
        self, model: Trainable, batches: Sequence[Batch], rows: int
    ) -> list[BatchSums]:
        """Gradients are added in the batches' order, so the number of threads changes nothing."""
        sums = list(in_threads(partial(self._forward, model), batches))
        totals, parameters = self._step_totals(model, batches, sums), model.parameters()

        def batch_gradients(index: int) -> Sequence[Tensor]:
            loss = self._loss(sums[index], totals, len(batches[index]), rows)
            return torch.autograd.grad(loss, parameters, materialize_grads=True)

        for gradients in in_threads(batch_gradients, range(len(batches))):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                gradient_of(parameter).add_(gradient)
        return sums

    def _step_totals(
        self, model: Trainable, batches: Sequence[Batch], sums: Iterable[BatchSums]
    ) -> Moments | None:
        """The normaliser and ĉ belong to all of a step's rows. None where a batch can do alone."""
        if self.estimator.is_linear or (len(batches) <= 1 and ranks.world() == 1):
            return None
        totals = sum((part.moments.detach() for part in sums), Moments.empty(model.device))
        return totals.over_ranks()

    def _loss(self, sums: BatchSums, totals: Moments | None, batch_rows: int, rows: int) -> Tensor:
        penalty = (self.kl * sums.divergence - self.imitation * sums.likelihood) / rows
        if not self.uses_ratings:
            return penalty
        if totals is None:
            return penalty - self.estimator.value(sums.moments) * batch_rows / rows
        return penalty - self.estimator.share(sums.moments, totals)


def batches_run_in_threads(model: Trainable) -> bool:
    """Say whether its tensors are so small that whole batches, not operations, share the cores."""
    return isinstance(model, GibbsRanker) and model.device.type == "cpu"
