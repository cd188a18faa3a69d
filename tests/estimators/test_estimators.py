"""Estimators and gradients against exact enumeration, with two sources and three outputs."""

import itertools
import math
from typing import get_args

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cfl.estimators.degeneracy import LoggedMass, degeneracy
from cfl.estimators.formula import DETERMINISTIC_TWIN, ESTIMATORS, optimal_control
from cfl.estimators.intervals import Estimate
from cfl.estimators.moments import Moments
from cfl.settings.learning import EstimatorName


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


REWARD = tensor([[0.9, 0.2, 0.5], [0.1, 0.7, 0.4]])
PREDICTION = tensor([[0.6, 0.4, 0.45], [0.3, 0.5, 0.6]])
LOGGING = tensor([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]])
# Each (x, y) appears exactly as often as the logging policy would show it.
PERFECT_LOG = [
    (x, y) for x in range(2) for y in range(3) for _ in range(round(10 * LOGGING[x, y].item()))
]
SKEWED_LOG = [(0, 0), (0, 2), (1, 1), (1, 0), (1, 1), (0, 1), (0, 0)]


def logits():
    return tensor([[0.3, -0.2, 1.0], [0.5, 0.1, -0.7]]).requires_grad_()


def moments_of(name, theta, rows):
    x, y = torch.tensor(rows).T
    log_policy = theta.log_softmax(1)
    log_weight = ESTIMATORS[name].log_weight(log_policy[x, y], LOGGING[x, y].log())
    direct = (log_policy.exp() * PREDICTION).sum(1)
    return Moments.from_rows(REWARD[x, y], log_weight, PREDICTION[x, y], direct[x])


def written_out(name, theta, rows):
    """Each objective straight from its definition, with no sums shared."""
    x, y = torch.tensor(rows).T
    policy = theta.softmax(1)
    w = policy[x, y] / (LOGGING[x, y] if name in DETERMINISTIC_TWIN else 1)
    r, q, d = REWARD[x, y], PREDICTION[x, y], (policy * PREDICTION).sum(1)[x]
    scaled = w / w.mean()
    covariance = torch.cov(torch.stack([scaled * r, scaled * q - d])).detach()
    c = covariance[0, 1] / covariance[1, 1]
    return {
        "dpm": (w * r).mean(),
        "dpm-r": (scaled * r).mean(),
        "dc": (scaled * (r - q) + d).mean(),
        "cdc": (scaled * (r - c * q) + c * d).mean(),
        "dm": d.mean(),
    }[DETERMINISTIC_TWIN.get(name, name)]


def value_and_gradient(function):
    theta = logits()
    value = function(theta)
    return torch.cat([value.detach()[None], torch.autograd.grad(value, theta)[0].flatten()])


def true_value(theta):
    return (theta.softmax(1) * REWARD).sum(1).mean()


def test_the_command_line_offers_every_estimator():
    assert set(get_args(EstimatorName)) == set(ESTIMATORS)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_value_and_gradient_match_the_definition(name):
    ours = value_and_gradient(lambda t: ESTIMATORS[name].value(moments_of(name, t, SKEWED_LOG)))
    torch.testing.assert_close(ours, value_and_gradient(lambda t: written_out(name, t, SKEWED_LOG)))


@pytest.mark.parametrize("name", DETERMINISTIC_TWIN)
def test_a_perfect_log_gives_the_true_value_and_gradient(name):
    ours = value_and_gradient(lambda t: ESTIMATORS[name].value(moments_of(name, t, PERFECT_LOG)))
    torch.testing.assert_close(ours, value_and_gradient(true_value))


@pytest.mark.parametrize("name", ["ips", "dr"])
def test_unnormalised_estimators_are_unbiased_over_all_logs_of_two_rows(name):
    estimator = ESTIMATORS[name].without_reweighting()

    def expectation(theta):
        logs = itertools.product(itertools.product(range(2), range(3)), repeat=2)
        return sum(
            LOGGING[a] * LOGGING[b] / 4 * estimator.value(moments_of(name, theta, [a, b]))
            for a, b in logs
        )

    torch.testing.assert_close(value_and_gradient(expectation), value_and_gradient(true_value))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(sorted(ESTIMATORS)),
    st.permutations(SKEWED_LOG),
    st.sets(st.integers(1, len(SKEWED_LOG) - 1)),
)
def test_any_split_of_the_rows_gives_the_same_value_and_gradient(name, rows, cuts):
    estimator, theta = ESTIMATORS[name], logits()
    spans = itertools.pairwise([0, *sorted(cuts), len(rows)])
    parts = [moments_of(name, theta, rows[start:end]) for start, end in spans]
    total = sum((part.detach() for part in parts), Moments.empty())
    sum(estimator.share(part, total) for part in parts).backward()
    whole = value_and_gradient(lambda t: written_out(name, t, SKEWED_LOG))
    torch.testing.assert_close(estimator.value(total), whole[0])
    torch.testing.assert_close(theta.grad.flatten(), whole[1:])


def best_probabilities(name, rewards, propensity):
    """Search a grid of π(y|x), one for each logged row."""
    estimator, grid = ESTIMATORS[name], [0.0, 0.01, 0.5, 1.0]
    values = {
        point: estimator.value(
            Moments.from_rows(rewards, estimator.log_weight(tensor(point).log(), propensity.log()))
        ).item()
        for point in itertools.product(grid, repeat=len(rewards))
    }
    return {point for point, value in values.items() if value > max(values.values()) - 1e-12}


@pytest.mark.parametrize("name", ["ips", "dpm"])
def test_theorem_1_every_logged_output_gets_probability_one(name):
    assert best_probabilities(name, tensor([0.9, 0.01, 0.4]), tensor([0.5, 0.2, 0.7])) == {
        (1, 1, 1)
    }


@pytest.mark.parametrize("name", ["ips-r", "dpm-r"])
def test_theorem_2_only_the_best_row_keeps_any_probability(name):
    best = best_probabilities(name, tensor([0.9, 0.89, 0.4]), tensor([0.5, 0.2, 0.7]))
    assert best == {(0.01, 0, 0), (0.5, 0, 0), (1, 0, 0)}


@pytest.mark.parametrize(
    ("after", "expected"),
    [([0.99] * 20, "memorises"), ([0.9] + [1e-6] * 19, "flees"), ([0.6] * 10 + [0.3] * 10, None)],
)
def test_degeneracies_are_told_apart(after, expected):
    rewards = torch.linspace(1, 0, 20)
    states = [
        LoggedMass.from_moments(Moments.from_rows(rewards, tensor(p).log()))
        for p in ([0.4] * 20, after)
    ]
    message = degeneracy(*states)
    assert message is None if expected is None else expected in message


def test_log_probabilities_near_minus_2000_give_finite_correct_estimates():
    rewards, log_target = tensor([1.0, 0.0]), tensor([-2000.0, -2000.0 - math.log(3)])
    tiny = Moments.from_rows(rewards, log_target)
    assert ESTIMATORS["dpm-r"].value(tiny).item() == pytest.approx(0.75)
    ratio = Moments.from_rows(
        rewards, ESTIMATORS["ips"].log_weight(log_target, tensor([-2001.0, -2000.0]))
    )
    assert ESTIMATORS["ips"].value(ratio).item() == pytest.approx(math.e / 2)
    assert (
        ESTIMATORS["dpm-r"].value(tiny + Moments.from_rows(tensor([0.2]), tensor([0.0]))).item()
        == 0.2
    )


def test_a_constant_reward_has_no_error_when_reweighted():
    moments = Moments.from_rows(torch.ones(100), tensor([0.1] * 90 + [9.1] * 10).log())
    assert ESTIMATORS["ips-r"].value(moments).item() == pytest.approx(1)
    assert Estimate.from_moments(ESTIMATORS["ips-r"], moments).error == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_identical_rows_have_no_negative_variance(name):
    same = tensor([0.751] * 100)
    moments = Moments.from_rows(same, torch.zeros(100), same, same)
    assert ESTIMATORS[name].value(moments).item() == pytest.approx(0.751)
    assert 0 <= Estimate.from_moments(ESTIMATORS[name], moments).error < 1e-12
    assert optimal_control(moments) == 1


def test_rows_of_one_source_count_as_one_observation():
    rewards = torch.rand(50, generator=torch.Generator().manual_seed(0)).double()
    copies = Moments.from_rows(
        rewards.repeat(9), torch.zeros(450), bucket=torch.arange(50).repeat(9)
    )
    error = Estimate.from_moments(ESTIMATORS["ips"], copies).error
    assert error == pytest.approx(rewards.std().item() / math.sqrt(50))
