"""Probabilities of Hugging Face models."""

import importlib.util
import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support.tiny_models import END, KINDS, PAD, all_outputs, gradient, save_tiny_model, tiny_policy
from support.toy import write_lines

import cfl
from cfl.features.space import Features
from cfl.policies import next_token, prefix_trees, search
from cfl.policies.policy import Policy
from cfl.policies.prompts import Decoding
from cfl.runtime import fast_linear
from cfl.runtime.fast_linear import FastLinear

SOURCE = cfl.Input("a b c")


@pytest.mark.parametrize("kind", ["t5", "llama", "gpt2"])
def test_log_probabilities_are_the_models_own(tiny_models, kind):
    policy, target = tiny_policy(tiny_models[kind], max_length=9), [2, 4, 3, END]
    (source,) = policy.encode_sources([SOURCE])
    if kind == "t5":
        loss = policy.network.module(torch.tensor([source]), labels=torch.tensor([target])).loss
    else:
        labels = torch.tensor([[-100] * len(source) + target])
        loss = policy.network.module(torch.tensor([source + target]), labels=labels).loss
    assert policy.log_prob([SOURCE], [cfl.Output("a c b")]).item() == pytest.approx(
        -4 * loss.item(), abs=1e-4
    )


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_shared_prefixes_and_chunked_logits_change_nothing(
    tiny_models, monkeypatch, kind, lora_rank
):
    policy = tiny_policy(tiny_models[kind], max_length=6)
    policy.network.unfreeze(lora_rank)
    lists = {"a b c a": ["a b c", "a b", "a c c b", "b", "a b"], "b": ["c a", "c b a a a"]}
    pairs = [(cfl.Input(x), cfl.Output(y)) for x, ys in lists.items() for y in ys]
    plain = torch.cat([policy.log_prob([item], [output]) for item, output in pairs])
    monkeypatch.setitem(next_token.LOGITS_AT_ONCE, "cpu", 3 * policy.network.vocabulary_size)
    monkeypatch.setattr(prefix_trees, "ROW_NODES", 1 + 20 * lora_rank)
    inputs = [cfl.Input(x, [cfl.Candidate(y) for y in ys]) for x, ys in lists.items()]
    shared = policy.list_scores(policy.encode(Features(inputs))).log_probs
    weights = torch.arange(1.0, 8.0).double()
    torch.testing.assert_close(shared, plain, atol=1e-4, rtol=0)
    gradients = [gradient(policy, values @ weights) for values in (shared, plain)]
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[1].norm()


def test_a_banned_token_gives_its_mass_to_the_others(tiny_models, monkeypatch):
    network = tiny_policy(tiny_models["marian"]).network
    logits = torch.tensor([[0.3, 0.2, 0, 0, 0, 0.5]]).log()
    monkeypatch.setattr(network, "project", lambda _: logits)
    probabilities = next_token.NextToken(network, Decoding()).log_probs(logits).exp()[0]
    assert probabilities[[PAD, 0, 1]].tolist() == pytest.approx([0, 0.6, 0.4])


def test_the_models_own_truncation_settings_are_not_applied(tiny_models, tmp_path):
    settings = {"do_sample": True, "top_k": 1, "top_p": 0.1, "min_length": 3, "temperature": 0.1}
    policies = [
        tiny_policy(tiny_models["t5"]),
        tiny_policy(save_tiny_model("t5", tmp_path, **settings)),
    ]
    first, second = (
        policy.sample([SOURCE] * 50, Policy(policy).generator(0)) for policy in policies
    )
    assert first == second
    assert len({sample.text for sample in first}) > 3


@pytest.mark.parametrize("truncation", [{"top_k": 2}, {"top_p": 0.6}])
def test_truncation_on_request_gives_true_propensities_and_says_so(
    run, tiny_models, letters, truncation
):
    options = {"mode": "stochastic", "sampler": "network", "max_length": 3, "temperature": 0.6}
    result = run("log", policy=tiny_models["t5"], **letters, **options, **truncation, out="log")
    assert "lacks support" in result.stderr
    policy, frame = cfl.load_policy("log", "cpu").decoder, pd.read_parquet("log")
    outputs = all_outputs(policy)
    probabilities = policy.log_prob([SOURCE] * len(outputs), outputs).exp()
    assert probabilities.sum().item() == pytest.approx(1, abs=1e-5)
    assert (probabilities == 0).any()
    logged = [cfl.Output("", token_ids=ids.tolist()) for ids in frame["token_ids"]]
    rescored = policy.log_prob([cfl.Input(x) for x in frame["x"]], logged)
    np.testing.assert_allclose(rescored, frame["log_propensity"], atol=0.05)


def test_stored_ids_are_scored_not_the_text(tiny_models):
    policy = tiny_policy(tiny_models["t5"])
    outputs = [
        cfl.Output("a", token_ids=[2, PAD, END]),
        cfl.Output("a"),
        cfl.Output("", token_ids=[2, END]),
    ]
    padded, by_text, by_ids = policy.log_prob([SOURCE] * 3, outputs).tolist()
    assert by_text == pytest.approx(by_ids)
    assert padded != pytest.approx(by_text, abs=0.01)


def test_an_output_past_the_length_limit_has_probability_zero(tiny_models):
    assert tiny_policy(tiny_models["t5"]).log_prob([SOURCE], [cfl.Output("a a a")]) == -math.inf


@pytest.mark.parametrize("kind", KINDS)
def test_a_wide_beam_finds_the_best_outputs(tiny_models, kind):
    policy = tiny_policy(tiny_models[kind], candidates=40)
    outputs = all_outputs(policy)
    log_probs = policy.log_prob([SOURCE] * len(outputs), outputs).tolist()
    means = [p / len(o.token_ids) for p, o in zip(log_probs, outputs, strict=True) if p > -math.inf]
    found = [candidate.score for candidate in policy.candidates([SOURCE])[0]]
    assert found == pytest.approx(sorted(means, reverse=True), abs=1e-4)


def test_looking_for_ended_rows_rarely_as_on_a_gpu_changes_nothing(tiny_models, monkeypatch):
    policy = tiny_policy(tiny_models["gpt2"], candidates=3, max_length=12)
    inputs = [cfl.Input(text) for text in ("a", "b c", "c c a b", "b")]

    def decode():
        samples = policy.sample(inputs * 5, Policy(policy).generator(0))
        torch.testing.assert_close(
            policy.log_prob(inputs * 5, samples).tolist(),
            [s.log_prob for s in samples],
            atol=1e-4,
            rtol=0,
        )
        return [[c.token_ids for c in listed] for listed in policy.candidates(inputs)]

    every_token = decode()
    monkeypatch.setitem(search.CHECK_EVERY, "cpu", 8)
    assert decode() == every_token


@pytest.mark.skipif(not importlib.util.find_spec("ctranslate2"), reason="no CTranslate2")
def test_marian_decodes_through_ctranslate2_as_through_pytorch(tiny_models):
    slow = tiny_policy(tiny_models["marian"], candidates=4, max_length=5)
    fast = tiny_policy(tiny_models["marian"], candidates=4, max_length=5, engine="auto")
    with warnings.catch_warnings():
        warnings.simplefilter("error", cfl.CflWarning)
        listed = fast.candidates([SOURCE])[0]
    exact = slow.log_prob([SOURCE] * 4, [cfl.Output("", token_ids=c.token_ids) for c in listed])
    assert [c.features["log_prob"] for c in listed] == pytest.approx(exact.tolist(), abs=1e-3)


def test_an_over_long_source_is_cut_with_a_warning(run, tiny_models):
    source = write_lines(Path("source"), ["a " * 500, "", "b"])
    result = run("translate", policy=tiny_models["marian"], source=source, engine="torch")
    assert "1 sources are longer" in result.stderr
    assert result.stdout.count("\n") == 3


@pytest.mark.slow
def test_a_real_chat_model_samples_and_scores_alike():
    policy = cfl.load_policy("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu").decoder
    policy.decoding = replace(policy.decoding, max_length=12, temperature=0.6, candidates=2)
    inputs = [cfl.Input("What is the capital of France?"), cfl.Input("Hi")]
    samples = policy.sample(inputs, Policy(policy).generator(0))
    scored = policy.log_prob(inputs, samples).tolist()
    assert scored == pytest.approx([sample.log_prob for sample in samples], abs=2e-3)
    assert "Paris" in Policy(policy).best(inputs)[0]


def test_the_fast_linear_layer_is_a_linear_layer():
    torch.manual_seed(0)
    layer, rows = FastLinear(256, 300), torch.randn(4, 16, 256, requires_grad=True)
    values = [layer(rows), torch.nn.functional.linear(rows, layer.weight, layer.bias)]
    gradients = [
        torch.autograd.grad(v.sin().sum(), [rows, layer.weight, layer.bias]) for v in values
    ]
    torch.testing.assert_close(
        [values[0], *gradients[0]], [values[1], *gradients[1]], atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_sampling_follows_an_adapter_as_it_learns(tiny_models, monkeypatch, kind):
    monkeypatch.setattr(fast_linear, "MIN_PACKED", 1)
    policy, inputs = tiny_policy(tiny_models[kind], max_length=9), [SOURCE] * 20
    policy.network.unfreeze(2)
    for seed in range(2):
        torch.manual_seed(seed)
        for weight in policy.parameters():
            torch.nn.init.normal_(weight, std=0.2)
        samples = policy.sample(inputs, Policy(policy).generator(seed))
        assert max(len(sample.token_ids) for sample in samples) > 2
        scored = policy.log_prob(inputs, samples).tolist()
        assert scored == pytest.approx([sample.log_prob for sample in samples], abs=1e-3)
