"""The beliefs about engines, and the shares that follow from them."""

import numpy as np
import pytest

from cfl.learners.traffic.beliefs import NARROWING, Ratings, fit_beliefs
from cfl.learners.traffic.shares import Sharing, trial_shares

ROWS = 3000


def lead_of_second(engines, rewards, lengths=None, units=None):
    lengths = np.ones(ROWS) if lengths is None else lengths
    units = np.arange(ROWS) if units is None else units
    draws = fit_beliefs(Ratings(engines, rewards, lengths, units, {}), 2).overall
    return (draws[:, 1] - draws[:, 0]) * rewards.std()


def test_drift_is_not_taken_for_the_engine_that_got_the_later_traffic():
    draw, is_late = np.random.default_rng(0), np.arange(ROWS) >= ROWS / 2
    engines = (draw.random(ROWS) < np.where(is_late, 0.9, 0.1)).astype(np.intp)
    rewards = draw.normal(0.3 * is_late - 0.1 * engines, 0.3)
    assert rewards[engines == 1].mean() > rewards[engines == 0].mean() + 0.1
    assert lead_of_second(engines, rewards).mean() == pytest.approx(-0.1, abs=0.04)


def test_a_sources_length_and_its_other_ratings_take_noise_out():
    draw = np.random.default_rng(0)
    engines, units = draw.integers(2, size=ROWS), draw.integers(300, size=ROWS)
    lengths = draw.integers(5, 500, 300)[units]
    rewards = draw.normal(draw.normal(0, 0.4, 300)[units] - np.log(lengths), 0.2)
    spreads = [
        lead_of_second(engines, rewards, *more).std() for more in ([], [lengths], [lengths, units])
    ]
    assert spreads[0] > 1.5 * spreads[1] > 2.25 * spreads[2]


def test_one_heavy_users_strictness_is_not_their_engines():
    draw = np.random.default_rng(0)
    units = np.where(draw.random(ROWS) < 0.3, 0, draw.integers(1, 200, ROWS))
    engines, strictness = (units + 1) % 2, np.append(-1, draw.normal(0, 0.2, 199))
    rewards = draw.normal(strictness[units] + 0.15 * engines, 0.3)
    assert rewards[engines == 1].mean() < rewards[engines == 0].mean()
    assert lead_of_second(engines, rewards, units=units).mean() > 0.05


def test_only_an_engine_that_came_late_is_owed_a_trial():
    rated = np.array([0, 1] + [0] * 200 + [2] * 10)
    assert trial_shares(rated, 4) == pytest.approx([0, 0, 0.75 / 8, 1 / 8])


@pytest.mark.parametrize(
    ("budget", "shares"),
    [(99, [0.01, 0.01, 0.98]), (5, [0.01, 0.61375, 0.37625]), (1.055, [0.99, 0.005, 0.005])],
)
def test_a_budget_buys_the_most_quality(budget, shares):
    sharing = Sharing(np.array([[0.0, 0.8, 1.0]]), np.full(3, 0.01), np.ones(3, bool))
    prices = np.array([1.0, 2.0, 10.0])
    assert sharing.within(budget, prices) == pytest.approx(shares, abs=2e-3)


@pytest.mark.parametrize(("lead", "share"), [(3, 0.15), (6, 0)])
def test_the_closest_rival_keeps_a_share_until_it_clearly_trails(lead, share):
    draws = np.random.default_rng(0).normal([lead, 0], [0, NARROWING], (500, 2))
    assert Sharing(draws, np.zeros(2), np.ones(2, bool)).shares()[1] == pytest.approx(share)
