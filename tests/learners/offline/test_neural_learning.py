import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from support.tiny_models import DECODING, QUICKLY, chance_of_reference, stored_gradient, tiny_policy

import cfl
from cfl.estimators.formula import ESTIMATORS
from cfl.feedback.logged_lists import complete_lists
from cfl.learners import loop
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.diagnostics import measure_drift
from cfl.learners.offline import descent
from cfl.learners.offline.batches import Batching, Preparer
from cfl.learners.offline.dataset import Dataset
from cfl.learners.offline.objective import Objective
from cfl.logging.store import Log
from cfl.policies.loading import open_baseline
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.rewards.simulated import SentenceMetric


@pytest.fixture(scope="module")
def tiny_logs(tiny_models, letters, tmp_path_factory):
    """By the sampler that wrote it, each beside its reward model."""
    made = {}
    for sampler in ("list", "network"):
        log = made[sampler] = tmp_path_factory.mktemp(sampler) / "log"
        options = {"mode": "stochastic", "sampler": sampler, "metric": "ggleu", "device": "cpu"}
        cfl.log(
            cfl.LogSettings(policy=tiny_models["t5"], **letters, **DECODING, **options, out=log)
        )
        cfl.fit_dm(cfl.FitDmSettings(logs=log, trees=10, out=log.with_name("dm")))
    return made


def objective_and_gradient(folder, log, name, batch_tokens, device="cpu"):
    policy = tiny_policy(folder, device, **DECODING)
    rows = next(Log(log).rated_rows()).take(range(24))
    rows = complete_lists(Policy(tiny_policy(folder, **DECODING)), rows)
    model = cfl.load_reward_model(log.with_name("dm"))
    prepare = Preparer(Policy(policy), model.predict, Batching(100, batch_tokens))
    data = Dataset(Policy(policy), [prepare(rows)])
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter *= 1.1
    batches = list(data.training.batches())
    metrics = Objective(ESTIMATORS[name], clip=2.0, kl=0.1).backward(policy, batches)
    return len(batches), metrics["objective"], stored_gradient(policy).cpu()


@pytest.mark.parametrize("sampler", ["list", "network"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_accumulation_gives_the_large_batchs_gradient(tiny_models, tiny_logs, name, sampler):
    whole, split = (
        objective_and_gradient(tiny_models["t5"], tiny_logs[sampler], name, n) for n in (None, 25)
    )
    assert whole[0] == 1
    assert split[0] > 2
    assert split[1] == pytest.approx(whole[1], abs=1e-6)
    assert (split[2] - whole[2]).norm() < 1e-3 * whole[2].norm()


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        ("network", {}),
        ("network", {"estimator": "cdr"}),
        ("network", {"estimator": "ips", "lora_rank": 0}),
    ],
)
def test_the_network_learns_from_a_log(run, tiny_logs, sampler, options):
    log = tiny_logs[sampler]
    result = run("learn", log, "--json", dm=log.with_name("dm"), **QUICKLY, **options, out="model")
    report = json.loads(result.stdout)
    assert (report["family"], report["improved"]) == ("neural", True)
    assert report["drift"]["per_output"] < 0.05
    metric = SentenceMetric("ggleu")
    sources = [cfl.Input(x) for x in ("b c a", "a a", "c b b a")] * 100
    policies = [cfl.load_policy(name, "cpu") for name in (tiny_logs["network"], "model")]
    before, after = (
        np.mean([metric(s.text, "a a") for s in p.sample(sources, p.generator(0))])
        for p in policies
    )
    assert after > before + 0.02


def test_the_network_learns_to_rank_the_lists_of_a_gibbs_log(run, tiny_models, letters):
    run(
        "log",
        policy=tiny_models["t5"],
        **letters,
        **DECODING | {"candidates": 30},
        mode="stochastic",
        out="log",
    )
    run("learn", "log", family="neural", direct_candidates=25, **QUICKLY, out="model")
    policies = ["log", "model"]
    compared = cfl.compare(cfl.CompareSettings(policies=policies, trials=1, **letters))
    assert compared.systems[1].chrf.gain > 30


def test_drift_from_the_logging_decoder_is_measured(tiny_models, tiny_logs):
    rows = next(Log(tiny_logs["network"]).rated_rows())
    shifted = [replace(o, log_prob=o.log_prob - 0.25 * len(o.token_ids)) for o in rows.outputs]
    drift = measure_drift(
        tiny_policy(tiny_models["t5"], **DECODING), [replace(rows, outputs=shifted)]
    )
    assert drift.per_token == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize("kind", ["t5", "llama"])
@pytest.mark.parametrize("command", ["bandit", "train"])
def test_the_network_learns_online_and_from_references(run, tiny_models, letters, command, kind):
    options = {"family": "neural", "metric": "ggleu", **letters, **DECODING, **QUICKLY}
    extra = {"held_out": 0, "steps": 40} if command == "bandit" else {}
    run(command, policy=tiny_models[kind], **options | extra, out="model")
    run("log", policy=tiny_models[kind], **letters, **DECODING, out="before")
    start = cfl.load_policy("before", "cpu").decoder
    before = start.log_prob([cfl.Input("b c a")], [cfl.Output("a a")]).exp().item()
    assert chance_of_reference("model") > 2 * before


@pytest.mark.parametrize(
    ("command", "fatal_step"), [("learn", 3), ("learn", 15), ("bandit", 3), ("train", 3)]
)
def test_an_interrupted_run_ends_as_the_unbroken_one(
    run, tiny_logs, letters, monkeypatch, command, fatal_step
):
    log = tiny_logs["network"]
    words, options = {
        "learn": ([log, "--refit"], {"dm": log.with_name("dm")}),
        "bandit": (
            [],
            {"policy": log, **letters, "control": "score", "budget": 300, "held_out": 0},
        ),
        "train": ([], {"policy": log, **letters}),
    }[command]
    options |= {
        "family": "neural",
        "steps": 12,
        "learning_rate": 0.02,
        "checkpoint_seconds": 0,
        "device": "cpu",
    }
    whole = json.loads(run(command, *words, "--json", **options, out="whole").stdout)
    # Weights from before the interruption would be equal whatever the resumed run did.
    assert whole["step"] >= 3
    save, steps_taken = Checkpoints.save, []

    def die_once(self, name, tensors, history):
        steps_taken.append(history["steps"])
        if len(steps_taken) == fatal_step:
            raise KeyboardInterrupt
        save(self, name, tensors, history)

    monkeypatch.setattr(Checkpoints, "save", die_once)
    run(command, *words, **options, out="broken", fails="Aborted")
    run(command, *words, **options, out="broken")
    assert steps_taken[fatal_step - 2 : fatal_step + 1] == [2, 3, 3]
    assert {file.name for file in Path("broken").iterdir()} - {"trained_on.safetensors"} == {
        "_done.json",
        "policy.json",
        "metrics.jsonl",
        "adapter.safetensors",
    }
    for name in ("metrics.jsonl", "adapter.safetensors"):
        assert Path("broken", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_an_exported_model_loads_without_cfl(run, tiny_logs, letters, lora_rank):
    run(
        "train",
        policy=tiny_logs["list"],
        family="neural",
        lora_rank=lora_rank,
        **letters,
        **QUICKLY,
        out="model",
    )
    run("export", "model", out="plain")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("plain")
    tokenizer = transformers.AutoTokenizer.from_pretrained("plain")
    source = tokenizer("b c a", return_tensors="pt")["input_ids"]
    logits = model(source, labels=tokenizer("a a", return_tensors="pt")["input_ids"]).logits
    chance = logits[0, :2].softmax(1)[:, 2].prod().item()
    assert chance == pytest.approx(chance_of_reference("model"), abs=1e-4)
    assert chance > 0.5
    run("export", tiny_logs["list"], out="other", fails="no Hugging Face form")


def test_a_network_is_needed_to_learn_one(run, logs):
    run("learn", logs["deterministic"], family="neural", out="model", fails="needs a network")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_gpu_gives_the_cpus_value_and_gradient(tiny_models, tiny_logs, name):
    cpu, gpu = (
        objective_and_gradient(tiny_models["t5"], tiny_logs["list"], name, 25, d)
        for d in ("cpu", "cuda")
    )
    assert gpu[1] == pytest.approx(cpu[1], abs=1e-3)
    assert torch.cosine_similarity(gpu[2], cpu[2], 0) > 0.999


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["t5", "marian", "llama", "gru"])
def test_the_gpus_samples_carry_the_cpus_probabilities(tiny_models, kind):
    cpu, gpu = (tiny_policy(tiny_models[kind], device, max_length=6) for device in ("cpu", "cuda"))
    inputs = [cfl.Input("a b c"), cfl.Input("c")] * 20
    samples = gpu.sample(inputs, gpu.generator(0))
    assert cpu.log_prob(inputs, samples).tolist() == pytest.approx(
        [s.log_prob for s in samples], abs=0.01
    )


@pytest.mark.gpu
def test_the_gibbs_policy_learns_the_same_on_the_gpu(run, logs, reward_models):
    weights = []
    for device in ("cpu", "cuda"):
        run(
            "learn",
            logs["stochastic"],
            dm=reward_models["stochastic"],
            steps=5,
            device=device,
            out=device,
        )
        weights.append(torch.cat(cfl.load_policy(device, "cpu").trainable.parameters()).detach())
    assert torch.cosine_similarity(*weights, 0) > 0.999


def test_only_the_sampled_tokens_are_the_logged_output_where_a_network_sampled(tiny_logs):
    for sampler, expected in (("network", False), ("list", True)):
        rows = next(Log(tiny_logs[sampler]).rated_rows())
        assert rows.showed(0, cfl.Candidate(rows.texts[0], token_ids=[5, 5, 5, 0])) == expected


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_network_learns_on_the_logs_own_lists(run, tiny_logs, monkeypatch, lora_rank):
    monkeypatch.delattr(NeuralDecoder, "_search")
    log = tiny_logs["list"]
    options = {"family": "neural", "lora_rank": lora_rank, "steps": 1, "dm": log.with_name("dm")}
    run("learn", log, "--published", **options, out="model")


def test_learn_decodes_each_source_once_and_keeps_the_lists(
    run, tiny_models, tiny_logs, monkeypatch
):
    monkeypatch.setenv("CFL_CACHE", str(Path("cache").resolve()))
    frame = pd.read_parquet(tiny_logs["list"], columns=["x", "y", "reward"])
    frame.to_csv("rated.csv")
    run("import", "rated.csv", x="x", y="y", reward="reward", out="log")
    searched, search = [], NeuralDecoder._search
    monkeypatch.setattr(
        NeuralDecoder, "_search", lambda p, ids: searched.extend(ids) or search(p, ids)
    )
    for family in ("gibbs", "neural"):
        run(
            "learn", "log", policy=tiny_models["t5"], **DECODING, family=family, steps=1, out=family
        )
        assert len(searched) == frame["x"].nunique()


def test_a_baseline_takes_the_targets_settings_unless_it_has_its_own(run, tiny_models, letters):
    name = tiny_models["t5"]
    for out, prefix in (("ours", "b b "), ("theirs", "c ")):
        run("log", policy=name, **letters, **DECODING, prefix=prefix, mode="stochastic", out=out)
    target = cfl.load_policy("ours", "cpu")
    inheriting = open_baseline(name, "cpu", {}, target)
    assert inheriting.decoder.settings == target.decoder.settings
    own = open_baseline("theirs", "cpu", {"prefix": "a ", "candidates": 2}, target).decoder.settings
    assert (own["prefix"], own["candidates"]) == ("c ", 2)
    Path("same").write_text(run("translate", policy="ours", source=letters["source"]).stdout)
    for baseline in (name, "same"):
        judged = run(
            "evaluate", "ours", "--json", policy="ours", mode="deterministic", baseline=baseline
        )
        assert json.loads(judged.stdout)["differences"]["ips"]["value"] == 0


@pytest.fixture
def runs(monkeypatch):
    """The parameters that each run of the optimiser ended with."""
    seen = []

    def optimise(parameters, *others, **named):
        history = loop.optimise(parameters, *others, **named)
        seen.append(loop.snapshot(parameters))
        return history

    monkeypatch.setattr(descent, "optimise", optimise)
    return seen


def test_a_network_is_saved_as_its_refit_left_it(run, tiny_logs, runs):
    log = tiny_logs["network"]
    run("learn", log, dm=log.with_name("dm"), **QUICKLY, out="model")
    chosen, refitted = runs
    saved = torch.cat([p.flatten() for p in cfl.load_policy("model", "cpu").trainable.parameters()])
    chosen, refitted = (torch.cat([p.flatten() for p in one]) for one in (chosen, refitted))
    assert not torch.allclose(chosen, refitted, atol=1e-3)
    assert torch.allclose(saved, refitted, atol=1e-6)
    rows = map(json.loads, Path("model/metrics.jsonl").read_text().splitlines())
    validated = [row for row in rows if "score" in row]
    assert [row["score"] for row in validated] == [row["held_out_gain"] for row in validated]
