"""The difference between two arms, beside an effect for each rater that is shrunk toward none."""

from dataclasses import replace

import torch
from torch import Tensor

from cfl.estimators.intervals import Estimate, weighted_mean
from cfl.estimators.moments import REWARD, WEIGHT, WEIGHTED_PREDICTION, WEIGHTED_REWARD, Moments

# However alike a rater's ratings are, they count as no more than this.
MAX_CORRELATION = 0.95


def difference_within_raters(tested: Moments, control: Moments) -> Estimate:
    """Generalised least squares with a random effect for the last grouping, and its jackknife.

    A rater who saw both arms compares them directly. One who saw a single arm counts for less
    with every further rating, as far as raters differ in strictness.
    """
    plain, arms = weighted_mean(tested) - weighted_mean(control), (tested, control)
    rows, sums = (torch.stack(parts, 1) for parts in zip(*map(_by_rater, arms), strict=True))
    present, total = rows.sum(1) > 0, rows.sum(1)
    if ((rows > 0).sum(0) < 2).any():
        return plain
    squares = sum(arm.products[REWARD, REWARD] - arm.rows * arm.mean_reward**2 for arm in arms)
    variance, residual = squares / total.sum(), (sums - rows * sums.sum(0) / rows.sum(0)).sum(1)
    pairs, weight = total * (total - 1).clamp(min=0), 1 / total.clamp(min=1)
    together = weight @ (residual.square() - total * variance) / (weight @ pairs * variance)
    correlation = together.nan_to_num(0.0).clamp(0, MAX_CORRELATION)
    pull = (correlation / (1 + correlation * (total - 1).clamp(min=0)))[:, None]
    # Each rater's part of the normal equations: [G, 2, 2] and [G, 2].
    left = torch.diag_embed(rows) - pull[..., None] * rows[:, :, None] * rows[:, None, :]
    right = sums - pull * rows * sums.sum(1, keepdim=True)
    value = -torch.linalg.solve(left.sum(0), right.sum(0)).diff().item()
    without = torch.linalg.solve(left.sum(0) - left[present], right.sum(0) - right[present])
    influence = plain.spread.influence.clone()
    influence[-1, present] = value + without.diff()[:, 0]
    return replace(plain, value=value, spread=replace(plain.spread, influence=influence))


def _by_rater(arm: Moments) -> tuple[Tensor, Tensor]:
    """How many ratings each rater's weighted ones are worth, and the sum of those, both [G]."""
    sums = arm.by_bucket[-1] * arm.effective_sample_size / arm.sums[WEIGHT].clamp(min=1e-100)
    return sums[:, WEIGHT], sums[:, WEIGHTED_REWARD] - sums[:, WEIGHTED_PREDICTION]
