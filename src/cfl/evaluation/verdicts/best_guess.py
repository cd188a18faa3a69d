"""The point estimate to quote: the log's mean plus a difference that is pulled toward none."""

import math

from cfl.estimators.moments import ONE, REWARD, SOURCES, WEIGHT, WEIGHTED_REWARD, Moments

# Two systems typically differ by this share of the rewards' standard deviation.
TYPICAL_DIFFERENCE = 0.1


def best_guess(moments: Moments, logged_value: float, doubly_robust: float | None) -> float:
    """Guess a target's value, from its doubly robust estimate if a reward model gave one."""
    if doubly_robust is None:
        return logged_value + _shrunk(_gain_within_sources(moments), moments)
    return logged_value + _shrunk(doubly_robust - logged_value, moments)


def _gain_within_sources(moments: Moments) -> float:
    """`ips-r` less the log's mean, with a source's difficulty taken from its other ratings.

    The mean of those counts as far as ratings of one source agree. With one row a source, this is
    the plain difference.
    """
    sums = moments.by_bucket[SOURCES, moments.by_bucket[SOURCES, :, ONE] > 0]
    rows, rewards, weights, weighted = sums[:, [ONE, REWARD, WEIGHT, WEIGHTED_REWARD]].T
    mean, variance = moments.mean_reward, moments.reward_variance
    pairs = (rows * (rows - 1)).sum()
    agreement = 0.0
    if variance * pairs > 0:
        between = (rewards - rows * mean).square().sum() - moments.rows * variance
        agreement = (between / (variance * pairs)).clamp(0, 0.99).item()
    trust = agreement / (1 + agreement * (rows - 2))
    overall = weighted - weights * mean - (rewards - rows * mean) * weights.sum() / moments.rows
    gain = (1 - trust * (rows - 1)) * overall + trust * (rows * weighted - rewards * weights)
    return (gain.sum() / weights.sum()).nan_to_num(0.0).item()


def _shrunk(difference: float, moments: Moments) -> float:
    """Pull a noisy difference toward none, as far as it is likelier to be noise than real.

    The noise is what the weights would make of rewards unrelated to them. A difference beyond
    three times that is evidence for its own size, and is shrunk less.
    """
    variance = moments.reward_variance
    if not moments.sums[WEIGHT]:
        return 0.0
    noise = variance * max(1 / moments.effective_sample_size - 1 / moments.rows, 0)
    signal = TYPICAL_DIFFERENCE**2 * variance + max(difference**2 - 9 * noise, 0)
    return difference * signal / (signal + noise) if noise and math.isfinite(signal) else difference
