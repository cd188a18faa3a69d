"""What every policy must do."""

from collections import Counter
from dataclasses import dataclass, replace

import pytest
import torch
from support.tiny_models import KINDS, all_outputs, gradient, reranker, tiny_policy

import cfl
from cfl.features.space import Features
from cfl.policies.drawing import Exploration
from cfl.policies.policy import Policy
from cfl.storage.folder import Folder

INPUTS = [cfl.Input("a b c a b"), cfl.Input("c"), cfl.Input("b a")]


@dataclass
class Case:
    policy: object
    inputs: list
    outputs: list
    """Everything that the first input can give."""

    def key(self, output):
        return output.text if self.policy.family == "gibbs" else tuple(output.token_ids)


def shake(policy):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)


@pytest.fixture(params=["gibbs", "exploring-gibbs", *KINDS, "t5-lora", "llama-lora", "gru"])
def case(request, tiny_models):
    kind = request.param
    if kind.endswith("gibbs"):
        texts = ["a b", "c", "a b", "b b c"]
        listed = [cfl.Candidate(text, -k / 2, {"lm": k % 3}) for k, text in enumerate(texts)]
        inputs = [replace(item, candidates=listed[k:]) for k, item in enumerate(INPUTS)]
        policy = reranker(inputs, alpha=1.5)
        policy.draw = Exploration(1.0 if kind == "gibbs" else 0.3)
        shake(policy.ranker)
        return Case(policy, inputs, [cfl.Output(text) for text in dict.fromkeys(texts)])
    policy = tiny_policy(tiny_models[kind.removesuffix("-lora")], candidates=4, temperature=0.6)
    if kind.endswith("lora"):
        policy.network.unfreeze(2)
        shake(policy)
    return Case(Policy(policy), INPUTS, all_outputs(policy))


def distribution(case):
    return case.policy.log_prob([case.inputs[0]] * len(case.outputs), case.outputs).exp()


def test_probabilities_sum_to_one(case):
    assert distribution(case).sum().item() == pytest.approx(1, abs=1e-5)


def test_samples_follow_the_probabilities(case):
    samples = case.policy.sample([case.inputs[0]] * 3000, case.policy.generator(0))
    counts = Counter(map(case.key, samples))
    shares = [counts[case.key(output)] / 3000 for output in case.outputs]
    assert shares == pytest.approx(distribution(case).tolist(), abs=0.03)


def test_a_sample_scored_by_the_unchanged_policy_has_weight_one(case):
    inputs = case.inputs * 10
    samples = case.policy.sample(inputs, case.policy.generator(1))
    scored = case.policy.log_prob(inputs, samples).tolist()
    assert scored == pytest.approx([sample.log_prob for sample in samples], abs=1e-4)
    assert samples == case.policy.sample(inputs, case.policy.generator(1))


def test_a_row_scores_and_decodes_the_same_alone_and_in_a_padded_batch(case):
    policy, inputs = case.policy, case.inputs
    samples = policy.sample(inputs, policy.generator(2))
    alone = [policy.log_prob([i], [o]).item() for i, o in zip(inputs, samples, strict=True)]
    assert policy.log_prob(inputs, samples).tolist() == pytest.approx(alone, abs=1e-4)
    for item, listed in zip(inputs, policy.candidates(inputs), strict=True):
        assert [c.text for c in policy.candidates([item])[0]] == [c.text for c in listed]


def test_the_gradient_matches_finite_differences(case):
    policy = case.policy.trainable

    def value():
        return distribution(case)[: len(case.outputs) // 2 : 2].sum()

    slope = gradient(policy, value())
    start = torch.nn.utils.parameters_to_vector(policy.parameters()).detach()
    values = []
    for step in (1e-3, -1e-3):
        torch.nn.utils.vector_to_parameters(
            start + step * slope / slope.norm(), policy.parameters()
        )
        values.append(value().item())
    assert (values[0] - values[1]) / 2e-3 == pytest.approx(slope.norm().item(), rel=0.03)


def test_list_scores_agree_with_the_ranking(case):
    policy = case.policy
    if policy.family != "gibbs":
        policy.decoder.decoding = replace(policy.decoder.decoding, temperature=1.0)
    pairs = zip(case.inputs, policy.candidates(case.inputs), strict=True)
    listed = [item if item.candidates else replace(item, candidates=found) for item, found in pairs]
    within = policy.trainable.list_scores(policy.trainable.encode(Features(listed))).within_list
    lists = within.split([len(item.candidates) for item in listed])
    assert [one.exp().sum().item() for one in lists] == pytest.approx([1] * len(listed))
    firsts = [item.candidates[one.argmax()].text for item, one in zip(listed, lists, strict=True)]
    assert firsts == policy.best(case.inputs)


@pytest.mark.parametrize("pairs", [False, True])
def test_online_draws_carry_a_gradient(case, pairs):
    policy = case.policy.trainable
    drawn = policy.draw(
        case.inputs, policy.encode(Features(case.inputs)), case.policy.generator(0), pairs
    )
    assert [len(side) for side in drawn.texts] == [len(case.inputs)] * (1 + pairs)
    assert (drawn.log_prob <= 0).all()
    assert 0 < gradient(policy, drawn.log_prob.sum()).norm() < torch.inf


def test_a_saved_policy_is_the_same_policy(case, tmp_path):
    before = distribution(case)
    case.policy.save(Folder(tmp_path))
    loaded = cfl.load_policy(tmp_path, "cpu")
    torch.testing.assert_close(distribution(replace(case, policy=loaded)), before)
    assert loaded.describe() == case.policy.describe()
    assert {file.suffix for file in tmp_path.rglob("*.*")} <= {
        ".json",
        ".safetensors",
        ".jinja",
        ".vocabulary",
    }
