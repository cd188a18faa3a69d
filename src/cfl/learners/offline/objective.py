"""The offline objective, and its exact gradient over any number of batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cfl.estimators.degeneracy import LoggedMass
from cfl.estimators.moments import Moments
from cfl.estimators.table import Estimator
from cfl.learners.loop import Metrics, gradient_of
from cfl.learners.offline.batches import Batch
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.trainable import Trainable
from cfl.rewards.base import FULL
from cfl.runtime import ranks
from cfl.runtime.threads import in_threads

# A row that starts with a weight above 1, as a rarely explored one does, is clipped that much
# later, up to this factor.
MAX_STARTING_WEIGHT = 10.0


class Sums(NamedTuple):
    """Over a batch's rows."""

    moments: Moments
    divergence: Tensor
    likelihood: Tensor | float


@dataclass(frozen=True)
class Objective:
    """V − kl·KL(π ‖ π₀) − l2·‖θ‖²/2, with V's weights clipped."""

    estimator: Estimator
    clip: float | None = None
    kl: float = 0.0
    l2: float = 0.0
    predictions: int = FULL
    uses_value: bool = True
    """False where the ratings hold no signal, which leaves the penalties."""
    imitation: float = 0.0
    """Rewards a network for writing the entries that it prefers, and not only ranking them."""

    def moments(self, batch: Batch, log_prob: Tensor, within_list: Tensor) -> Moments:
        """The sums, from a policy's log-probability of the logged outputs [B] and the lists [N]."""
        log_weight = self.estimator.log_weight(log_prob, batch.log_propensity)
        if self.clip is not None:
            start = self.estimator.log_weight(batch.start_log_prob, batch.log_propensity).exp()
            ceiling = self.clip * start.clamp(1, MAX_STARTING_WEIGHT)
            log_weight = log_weight.clamp(max=ceiling.log())
        predicted = batch.predictions[:, self.predictions]
        return batch.terms(log_weight, within_list, predicted).moments()

    def _forward(self, policy: Trainable, batch: Batch) -> Sums:
        batch = batch.to(policy.device)
        scores = policy.list_scores(batch.encoded)
        moments = self.moments(batch, batch.log_target(scores), scores.within_list)
        log_ratio = scores.within_list - batch.anchor
        chances = scores.within_list.exp()
        likelihood = 0.0 if scores.ranking is None else chances.detach() @ scores.ranking
        return Sums(moments, (chances * log_ratio).sum(), likelihood)

    def backward(self, policy: Trainable, batches: Sequence[Batch]) -> Metrics:
        """Accumulate the gradient of the negated objective over all rows of all ranks together."""
        rows = ranks.total(sum(map(len, batches)))
        if not rows:
            return {}
        descend = self._side_by_side if is_light(policy) else self._in_turn
        seen, divergence = Moments.empty(policy.device), torch.zeros((), device=policy.device)
        for moments, kl, _ in descend(policy, batches, rows):
            seen, divergence = seen + moments.detach(), divergence + kl.detach()
        # The ranks' gradients are added up afterwards, so one rank alone adds the penalty.
        if self.l2 and ranks.rank() == 0:
            for parameter in policy.parameters():
                gradient_of(parameter).add_(parameter.detach(), alpha=self.l2)
        seen = seen.over_ranks()
        return {
            "objective": self.estimator.value(seen).item(),
            "kl": ranks.total(divergence.item()) / rows,
            "mean_weight": seen.mean_weight,
            "max_weight": seen.max_weight,
            "effective_share": seen.effective_sample_size / rows,
        }

    def _in_turn(self, policy: Trainable, batches: Sequence[Batch], rows: int) -> Iterator[Sums]:
        """One batch's graph at a time, at the price of a second forward pass."""
        with torch.no_grad():
            whole = self._whole(policy, batches, (self._forward(policy, one) for one in batches))
        for batch in batches:
            sums = self._forward(policy, batch)
            self._loss(sums, whole, len(batch), rows).backward()
            yield sums

    def _side_by_side(self, policy: Trainable, batches: Sequence[Batch], rows: int) -> list[Sums]:
        """Gradients are added in the batches' order, so the number of threads changes nothing."""
        parts = list(in_threads(partial(self._forward, policy), batches))
        whole, parameters = self._whole(policy, batches, parts), policy.parameters()

        def gradients(index: int) -> Sequence[Tensor]:
            loss = self._loss(parts[index], whole, len(batches[index]), rows)
            return torch.autograd.grad(loss, parameters, materialize_grads=True)

        for found in in_threads(gradients, range(len(batches))):
            for parameter, gradient in zip(parameters, found, strict=True):
                gradient_of(parameter).add_(gradient)
        return parts

    def _whole(
        self, policy: Trainable, batches: Sequence[Batch], parts: Iterable[Sums]
    ) -> Moments | None:
        """The normaliser and ĉ belong to all the rows, so they are found first."""
        if self.estimator.is_linear or (len(batches) <= 1 and ranks.world() == 1):
            return None
        whole = sum((part.moments.detach() for part in parts), Moments.empty(policy.device))
        return whole.over_ranks()

    def _loss(self, sums: Sums, whole: Moments | None, own_rows: int, rows: int) -> Tensor:
        moments, kl, likelihood = sums
        if whole is None:
            value = self.estimator.value(moments) * own_rows / rows
        else:
            value = self.estimator.share(moments, whole)
        return (self.kl * kl - self.imitation * likelihood) / rows - self.uses_value * value


def is_light(policy: Trainable) -> bool:
    """Whether its tensors are so small that whole batches, and not operations, share the cores."""
    return isinstance(policy, GibbsRanker) and policy.device.type == "cpu"


@torch.no_grad()
def logged_mass(policy: Trainable, batches: Iterable[Batch]) -> tuple[LoggedMass, LoggedMass]:
    """How the starting policy and the current one treat these logged outputs."""
    before = after = Moments.empty(policy.device)
    for batch in (batch.to(policy.device) for batch in batches):
        now = batch.log_target(policy.list_scores(batch.encoded))
        before += Moments.of(batch.reward, batch.start_log_prob)
        after += Moments.of(batch.reward, now)
    return LoggedMass.of(before.over_ranks()), LoggedMass.of(after.over_ranks())
