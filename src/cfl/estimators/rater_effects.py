"""The difference between two arms, with an effect for each rater that is shrunk toward none."""

from dataclasses import replace

import torch
from torch import Tensor

from cfl.estimators.intervals import Estimate, weighted_mean
from cfl.estimators.moments import REWARD, WEIGHT, WEIGHTED_PREDICTION, WEIGHTED_REWARD, Moments

# However alike a rater's ratings are, they count as no more than this.
MAX_CORRELATION = 0.95


def difference_within_raters(tested: Moments, control: Moments) -> Estimate:
    """Estimate the tested arm's gain, from sums whose last grouping is by rater.

    It is generalised least squares with a random effect for each rater, and its jackknife. A rater
    who saw both arms compares them directly. One who saw a single arm counts for less with every
    further rating, as far as raters differ in strictness.
    """
    plain = weighted_mean(tested) - weighted_mean(control)
    rows, sums = torch.stack([_by_rater(tested), _by_rater(control)], 2)
    if ((rows > 0).sum(0) < 2).any():
        return plain
    total = rows.sum(1)
    squares = _squared_deviations(tested) + _squared_deviations(control)
    correlation = _correlation_within_raters(rows, sums, squares / total.sum())
    pull = (correlation / (1 + correlation * (total - 1).clamp(min=0)))[:, None]
    # Each rater's part of the normal equations: [G, 2, 2] and [G, 2].
    left = torch.diag_embed(rows) - pull[..., None] * rows[:, :, None] * rows[:, None, :]
    right = sums - pull * rows * sums.sum(1, keepdim=True)
    value = -torch.linalg.solve(left.sum(0), right.sum(0)).diff().item()
    present = total > 0
    without_rater = torch.linalg.solve(left.sum(0) - left[present], right.sum(0) - right[present])
    influence = plain.spread.influence.clone()
    influence[-1, present] = value + without_rater.diff()[:, 0]
    return replace(plain, value=value, spread=replace(plain.spread, influence=influence))


def _by_rater(arm: Moments) -> Tensor:
    """[2, G]: how many ratings each rater's weighted ones are worth, and the sum of those."""
    sums = arm.by_bucket[-1] * arm.effective_sample_size / arm.sums[WEIGHT].clamp(min=1e-100)
    return torch.stack([sums[:, WEIGHT], sums[:, WEIGHTED_REWARD] - sums[:, WEIGHTED_PREDICTION]])


def _squared_deviations(arm: Moments) -> Tensor:
    return arm.products[REWARD, REWARD] - arm.rows * arm.mean_reward**2


def _correlation_within_raters(rows: Tensor, sums: Tensor, variance: Tensor) -> Tensor:
    """From each rater's number and sum of ratings in each arm, both [G, 2]."""
    total = rows.sum(1)
    residual = (sums - rows * sums.sum(0) / rows.sum(0)).sum(1)
    pairs = total * (total - 1).clamp(min=0)
    weight = 1 / total.clamp(min=1)
    correlation = weight @ (residual.square() - total * variance) / (weight @ pairs * variance)
    return correlation.nan_to_num(0.0).clamp(0, MAX_CORRELATION)
