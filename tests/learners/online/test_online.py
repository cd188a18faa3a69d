"""The online objectives, by enumeration on a tiny model, and `cfl bandit`."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
import torch
from support.tiny_models import (
    END,
    VOCABULARY,
    all_outputs,
    gradient,
    stored_gradient,
    tiny_policy,
    weights,
)

import cfl
from cfl.features.space import Features
from cfl.learners.loop import optimise
from cfl.learners.online.bandit import RatingValidator
from cfl.learners.online.objectives import Control, duel, losses
from cfl.learners.recipes import Recipe
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.next_token import NextToken
from cfl.policies.pairs import sample_pairs
from cfl.policies.policy import Policy
from cfl.policies.trainable import Drawn

SOURCE = cfl.Input("a b")


class World:
    def __init__(self, folder):
        self.policy = tiny_policy(folder, max_length=2, temperature=2.0)
        outputs = all_outputs(self.policy)
        self.log_probs = self.policy.log_prob([SOURCE] * len(outputs), outputs)
        self.probabilities = self.log_probs.exp().detach()
        self.rewards = torch.tensor([0.6, 0.5, 0.9, 0.55, 0.7, 0.8]).double()
        self.uphill = gradient(self.policy, self.log_probs.exp() @ self.rewards)

    def update(self, control, index):
        """The gradient of the loss after showing one output."""
        (log_prob,) = self.policy.log_prob([SOURCE], [all_outputs(self.policy)[index]])
        control.backward(losses("el", [self.rewards[index][None]]), log_prob[None])
        return stored_gradient(self.policy)

    def moments(self, kind):
        control = Control(kind, self.policy.parameters())
        for index in torch.multinomial(
            self.probabilities, 60, True, generator=Policy(self.policy).generator(0)
        ):
            self.update(control, index)
        history = {name: value.clone() for name, value in control.state.items()}
        updates = []
        for index in range(len(self.rewards)):
            control.state = {name: value.clone() for name, value in history.items()}
            updates.append(self.update(control, index).double())
        mean = self.probabilities @ torch.stack(updates)
        return mean, self.probabilities @ (torch.stack(updates) - mean).square().sum(1)


@pytest.fixture(scope="module")
def world(tiny_models):
    return World(tiny_models["llama"])


@pytest.mark.parametrize("kind", ["none", "baseline", "score"])
def test_expected_loss_is_unbiased(world, kind):
    assert (world.moments(kind)[0] + world.uphill).norm() < 1e-3 * world.uphill.norm()


@pytest.mark.parametrize("kind", ["baseline", "score"])
def test_control_variates_lower_the_variance(world, kind):
    assert world.moments(kind)[1] < world.moments("none")[1] / 4


@pytest.mark.parametrize("rows", [3, 4])
def test_a_sources_own_baseline_is_unbiased_and_ignores_its_difficulty(rows):
    logits = torch.tensor([0.3, -0.2, 0.1], dtype=torch.float64, requires_grad=True)
    rewards = torch.tensor([0.2, 0.6, 0.5], dtype=torch.float64)
    (uphill,) = torch.autograd.grad(logits.softmax(0) @ rewards, logits)

    def update(drawn, bonus):
        logits.grad = None
        loss = losses("el", [rewards[drawn] + torch.tensor([bonus, bonus, 0, 0])[:rows]])
        Control("baseline", [logits], samples=2).backward(loss, logits.log_softmax(0)[drawn])
        return logits.grad

    draws = [list(drawn) for drawn in itertools.product(range(3), repeat=rows)]
    mean = sum(logits.softmax(0)[drawn].prod().item() * update(drawn, 0.0) for drawn in draws)
    torch.testing.assert_close(mean, -uphill)
    if rows == 4:
        torch.testing.assert_close(update([0, 1, 2, 1], 0.25), update([0, 1, 2, 1], 0.0))


def test_several_samples_of_a_source_count_against_the_budget(tmp_path, toy):
    asked = []

    def feedback(inputs, outputs):
        asked.extend(item.line for item in inputs)
        return [text.count("good") / 7 for text in outputs]

    files = {name: toy.train[name] for name in ("source", "nbest")}
    options = {"samples": 3, "budget": 100, "held_out": 0, "feedback": feedback}
    assert cfl.bandit(cfl.BanditSettings(**files, **options, out=tmp_path)).ratings == 100
    assert sorted(Counter(asked).values()) == [1] + [3] * 33


@pytest.mark.parametrize("objective", ["pr-bin", "pr-cont"])
def test_the_pairwise_update_points_uphill(objective):
    logits = torch.tensor([0.3, -0.2, 0.1], dtype=torch.float64, requires_grad=True)
    rewards = torch.tensor([0.2, 0.9, 0.5], dtype=torch.float64)
    (uphill,) = torch.autograd.grad(logits.softmax(0) @ rewards, logits)
    expected = torch.zeros(3)
    for i, j in itertools.product(range(3), repeat=2):
        log_prob, logits.grad = logits.log_softmax(0)[i] + (-logits).log_softmax(0)[j], None
        loss = losses(objective, [rewards[i][None], rewards[j][None]])
        Control("none", [logits]).backward(loss, log_prob[None])
        expected = expected - log_prob.exp().item() * logits.grad
    assert torch.cosine_similarity(expected, uphill, 0) > 0.95


@pytest.mark.parametrize("kind", ["none", "baseline", "score"])
@pytest.mark.parametrize("objective", ["pr-bin", "pr-cont"])
def test_a_duel_is_unbiased_for_the_margin_over_a_frozen_copy(world, objective, kind):
    policy, rewards, chances = world.policy, world.rewards, world.probabilities
    margins = rewards[:, None] - rewards
    margins = margins if objective == "pr-cont" else margins.sign()
    uphill = gradient(policy, world.log_probs.exp() @ margins @ chances)
    mean = 0
    for pair in itertools.product(range(len(rewards)), repeat=2):
        control = Control(kind, policy.parameters())
        control.state["seen"] += 10
        control.state["loss_sum"] += 4
        shown = policy.log_prob([SOURCE] * 2, [all_outputs(policy)[index] for index in pair])
        drawn = duel(*(Drawn([[""]], log_prob[None]) for log_prob in shown))
        control.backward(losses(objective, rewards[list(pair), None]), drawn.log_prob)
        mean += chances[list(pair)].prod() * stored_gradient(policy)
    scale = 2 if objective == "pr-cont" else 1
    assert (mean + scale * uphill).norm() < 1e-3 * uphill.norm()


@pytest.mark.parametrize("published", [False, True])
def test_a_networks_second_output_is_an_unlikely_one_only_as_published(
    world, tiny_models, tmp_path, published
):
    sides = []

    def feedback(inputs, outputs):
        sides.append(Counter(outputs))
        return [0.5] * len(outputs)

    options = {"max_length": 2, "temperature": 2.0, "steps": 1, "batch_size": 2000, "held_out": 0}
    options |= {"policy": tiny_models["llama"], "family": "neural", "source": [SOURCE.text] * 2000}
    options |= {"objective": "pr-bin", "published": published, "feedback": feedback}
    cfl.bandit(cfl.BanditSettings(**options, out=tmp_path))
    letters = [VOCABULARY[output.token_ids[0]] for output in all_outputs(world.policy)]
    second = (-world.log_probs).softmax(0) if published else world.probabilities
    for side, chances in zip(sides, (world.probabilities, second), strict=True):
        expected = [chances[letters.index(letter)].item() for letter in "abc"]
        assert [side[letter] / 2000 for letter in "abc"] == pytest.approx(expected, abs=0.025)


def test_a_networks_pairs_follow_algorithm_3_and_point_uphill(world):
    policy, count = world.policy, 6000
    # With one free position the history is empty, so p⁻ is the softmax of the negated logits.
    negated = (-world.log_probs).log_softmax(0)
    index = {output.token_ids[0]: k for k, output in enumerate(all_outputs(policy))}
    sources = policy.encode_sources([SOURCE] * count)
    model = NextToken(policy.network, policy.decoding)
    sides, log_prob = sample_pairs(model, sources, Policy(policy).generator(0))
    first, second = (torch.tensor([index[ids[0]] for ids in side]) for side in sides)
    assert all(END not in ids[:-1] for side in sides for ids in side)
    torch.testing.assert_close(
        log_prob, world.log_probs[first] + negated[second], atol=1e-4, rtol=0
    )
    shares = torch.bincount(second, minlength=6) / count
    assert shares.tolist() == pytest.approx(negated.exp().tolist(), abs=0.02)
    loss = losses("pr-cont", [world.rewards[first], world.rewards[second]])
    assert torch.cosine_similarity(-gradient(policy, loss @ log_prob), world.uphill, 0) > 0.8


def test_the_pull_to_the_start_bounds_how_far_any_weight_moves():
    start = torch.tensor([3.0, -1.0, 2.0])
    moved = start.clone().requires_grad_()

    def step(index):
        moved.grad = torch.tensor([-5.0, 0.01, 0.0])
        return {}

    recipe = Recipe(0.01, 1, 1, 1, max_gradient_norm=None, decays=False, pull_to_start=4)
    optimise([moved], step, recipe.schedule(steps=300, seed=0))
    assert (moved - start).tolist() == pytest.approx([0.25, -0.25, 0], abs=1e-3)


@pytest.mark.parametrize(("published", "least", "most"), [(False, 0.01, 0.1), (True, 0.1, 1)])
def test_a_gru_stays_near_its_start_unless_it_learns_as_published(
    tiny_models, letters, tmp_path, published, least, most
):
    options = {"family": "gru", "steps": 30, "learning_rate": 0.03, "held_out": 0, "max_length": 4}
    options |= {"policy": tiny_models["gru"], "published": published}
    cfl.bandit(cfl.BanditSettings(**letters, **options, out=tmp_path))
    before, after = weights(tiny_models["gru"]), weights(tmp_path)
    assert least < (after - before).abs().max() < most


@pytest.mark.parametrize("objective", ["pr-bin", "pr-cont"])
def test_a_network_learns_from_pairs_of_whole_outputs(tiny_models, tmp_path, objective):
    rewards = []

    def feedback(inputs, outputs):
        rewards.extend(output.split().count("b") / 5 for output in outputs)
        return rewards[-len(outputs) :]

    options = {"family": "gru", "steps": 40, "learning_rate": 0.03, "held_out": 0, "max_length": 6}
    options |= {"policy": tiny_models["gru"], "source": ["a c"] * 64, "objective": objective}
    cfl.bandit(cfl.BanditSettings(**options, feedback=feedback, out=tmp_path))
    assert np.mean(rewards[-1000:]) > 1.5 * np.mean(rewards[:256])


def test_gibbs_pairs_come_from_opposite_ends():
    item = cfl.Input("x", [cfl.Candidate(text, -k) for k, text in enumerate("abc")])
    policy, inputs = GibbsRanker(), [item] * 2000
    drawn = policy.draw(
        inputs, policy.encode(Features(inputs)), Policy(policy).generator(0), pairs=True
    )
    first, second = ([Counter(side)[text] / 2000 for text in "abc"] for side in drawn.texts)
    assert first == pytest.approx([0.665, 0.245, 0.09], abs=0.03)
    assert second == pytest.approx([0.09, 0.245, 0.665], abs=0.03)


@pytest.mark.parametrize(
    ("objective", "control"),
    [
        ("el", "none"),
        ("el", "baseline"),
        ("el", "score"),
        ("pr-bin", "none"),
        ("pr-cont", "baseline"),
    ],
)
def test_the_gibbs_policy_learns_online(run, toy, logs, objective, control):
    run("bandit", **toy.train, objective=objective, control=control, epochs=2, out="model")
    policies = [logs["deterministic"], "model"]
    compared = cfl.compare(cfl.CompareSettings(policies=policies, trials=1, **toy.test))
    assert compared.systems[1].bleu.gain > 5


@pytest.mark.parametrize(("family", "step"), [("gru", 4), ("gibbs", 2)])
def test_a_network_keeps_its_last_step_that_gains_and_a_reranker_its_best(
    tiny_models, tmp_path, monkeypatch, family, step
):
    gains = iter([0.0, 0.1, 0.3, 0.1, 0.2, -0.1])
    monkeypatch.setattr(
        RatingValidator, "__call__", lambda _: {"score": next(gains), "score_error": 0.01}
    )
    options = {"family": family, "steps": 5, "held_out": 10, "max_length": 4, "out": tmp_path}
    options |= {"policy": tiny_models["gru"], "source": [f"a {'c ' * n}" for n in range(40)]}
    rated = cfl.BanditSettings(**options, feedback=lambda _, texts: [0.5] * len(texts))
    assert cfl.bandit(rated).step == step


@pytest.mark.parametrize("sources", [600, 90])
def test_feedback_that_is_noise_leaves_the_starting_policy(toy, tmp_path, sources):
    files = toy.write(f"bandit{sources}", sources, seed=3) | {"reference": None}

    def weights_after(name, feedback):
        out = tmp_path / name
        found = cfl.bandit(cfl.BanditSettings(**files, feedback=feedback, out=out))
        return bool(found.why_unchanged), bool(cfl.load_policy(out).ranker.sparse_weights.any())

    noise = np.random.default_rng(0)
    for n in range(4):
        assert weights_after(str(n), lambda _, texts: noise.random(len(texts))) == (True, False)
    real = weights_after("real", lambda _, texts: [text.count("good") / 7 for text in texts])
    assert real == (False, True)


@pytest.mark.parametrize("objective", ["el", "pr-cont"])
@pytest.mark.parametrize(("budget", "held_out"), [(250, 0), (701, None)])
def test_any_callable_is_feedback_and_every_rating_is_counted(
    toy, tmp_path, objective, budget, held_out
):
    given = []

    def feedback(inputs, outputs):
        given.extend(output.count("good") / len(output.split()) for output in outputs)
        return given[-len(outputs) :]

    files = {"source": toy.train["source"], "nbest": toy.train["nbest"], "out": tmp_path}
    result = cfl.bandit(
        cfl.BanditSettings(
            **files, feedback=feedback, objective=objective, budget=budget, held_out=held_out
        )
    )
    assert result.ratings == len(given)
    assert result.cumulative_reward == pytest.approx(np.sum(given))
    if held_out == 0:
        assert (result.ratings, result.held_out_ratings) == (budget, 0)
    else:
        assert 0.85 * budget < result.ratings <= budget
        assert 0 < result.held_out_ratings < budget / 4
        assert result.held_out_gain > 0
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["ratings"] == result.ratings
