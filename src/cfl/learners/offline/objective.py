"""The offline objective, and its exact gradient over any number of batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cfl.estimators.degeneracy import LoggedMass
from cfl.estimators.moments import Moments
from cfl.estimators.table import Estimator
from cfl.learners.loop import Metrics, gradient_of
from cfl.learners.offline.batches import Batch
from cfl.policies.base import Trainable
from cfl.rewards.base import FULL
from cfl.runtime import ranks

# A row that starts with a weight above 1, as a rarely explored one does, is clipped that much
# later, up to this factor.
MAX_STARTING_WEIGHT = 10.0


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

    def moments(self, batch: Batch, log_prob: Tensor, within_list: Tensor) -> Moments:
        """The sums, from a policy's log-probability of the logged outputs [B] and the lists [N]."""
        log_weight = self.estimator.log_weight(log_prob, batch.log_propensity)
        if self.clip is not None:
            start = self.estimator.log_weight(batch.start_log_prob, batch.log_propensity).exp()
            ceiling = self.clip * start.clamp(1, MAX_STARTING_WEIGHT)
            log_weight = log_weight.clamp(max=ceiling.log())
        predicted = batch.predictions[:, self.predictions]
        return batch.terms(log_weight, within_list, predicted).moments()

    def _forward(self, policy: Trainable, batch: Batch) -> tuple[Moments, Tensor]:
        """The sums, and that of the divergence."""
        batch = batch.to(policy.device)
        scores = policy.list_scores(batch.encoded)
        moments = self.moments(batch, batch.log_target(scores), scores.within_list)
        log_ratio = scores.within_list - batch.anchor
        return moments, (scores.within_list.exp() * log_ratio).sum()

    def backward(self, policy: Trainable, batches: Sequence[Batch]) -> Metrics:
        """Accumulate the gradient of the negated objective over all rows of all ranks together."""
        rows = ranks.total(sum(map(len, batches)))
        if not rows:
            return {}
        whole = None
        if (len(batches) > 1 or ranks.world() > 1) and not self.estimator.is_linear:
            # The normaliser and ĉ belong to all the rows, so they are found first.
            with torch.no_grad():
                parts = (self._forward(policy, batch)[0] for batch in batches)
                whole = sum(parts, Moments.empty(policy.device)).over_ranks()
        seen, divergence = Moments.empty(policy.device), torch.zeros((), device=policy.device)
        for batch in batches:
            moments, kl = self._forward(policy, batch)
            if whole is None:
                value = self.estimator.value(moments) * len(batch) / rows
            else:
                value = self.estimator.share(moments, whole)
            (self.kl * kl / rows - self.uses_value * value).backward()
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


@torch.no_grad()
def logged_mass(policy: Trainable, batches: Iterable[Batch]) -> tuple[LoggedMass, LoggedMass]:
    """How the starting policy and the current one treat these logged outputs."""
    before = after = Moments.empty(policy.device)
    for batch in (batch.to(policy.device) for batch in batches):
        now = batch.log_target(policy.list_scores(batch.encoded))
        before += Moments.of(batch.reward, batch.start_log_prob)
        after += Moments.of(batch.reward, now)
    return LoggedMass.of(before.over_ranks()), LoggedMass.of(after.over_ranks())
