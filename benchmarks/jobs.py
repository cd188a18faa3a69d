"""The jobs that speed.py runs, cfl's and its peers'. Each imports only what it needs."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL, PREFIX, BEAM = "google-t5/t5-small", "translate English to German: ", 8
STEPS, BATCH, LORA_RANK, MAX_LENGTH = 4, 16, 16, 64


def lines(path: str) -> list[str]:
    return Path(path).read_text(encoding="utf-8").splitlines()


def generate(source: str, out: str, device: str) -> None:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL).to(device)
    sources, best = lines(source), {}
    ordered = sorted(sources, key=len)
    for start in range(0, len(ordered), BATCH):
        batch = ordered[start : start + BATCH]
        encoded = tokenizer([PREFIX + text for text in batch], padding=True, return_tensors="pt")
        search = {"num_beams": BEAM, "num_return_sequences": BEAM, "early_stopping": True}
        ids = model.generate(**encoded.to(device), **search, max_new_tokens=256)
        best.update(
            zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True)[::BEAM], strict=True)
        )
    Path(out).write_text("".join(best[text] + "\n" for text in sources), encoding="utf-8")


def bare_ctranslate2(source: str, converted: str, precision: str, device: str) -> None:
    import os

    import ctranslate2
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    threads = {"inter_threads": os.cpu_count(), "intra_threads": 1} if device == "cpu" else {}
    translator = ctranslate2.Translator(converted, device, compute_type=precision, **threads)
    tokens = [tokenizer.convert_ids_to_tokens(tokenizer.encode(PREFIX + x)) for x in lines(source)]
    for result in translator.translate_batch(
        tokens, beam_size=BEAM, num_hypotheses=BEAM, max_batch_size=BATCH
    ):
        tokenizer.batch_decode([tokenizer.convert_tokens_to_ids(h) for h in result.hypotheses])


def cfl_evaluate(log: str) -> dict[str, float]:
    from cfl import EvaluateSettings, evaluate

    start = time.perf_counter()
    result = evaluate(EvaluateSettings(logs=log, target_propensity="target"))
    return {"seconds": time.perf_counter() - start, "snips": result.estimates["ips-r"].value}


def vw_evaluate(log: str) -> dict[str, float]:
    import pyarrow.dataset
    from estimators.bandits import gaussian, ips, snips

    start = time.perf_counter()
    plain, normalised, interval = ips.Estimator(), snips.Estimator(), gaussian.Interval()
    for batch in pyarrow.dataset.dataset(log).to_batches(["propensity", "reward", "target"]):
        for row in zip(*(column.to_numpy().tolist() for column in batch.columns), strict=True):
            plain.add_example(*row)
            normalised.add_example(*row)
            interval.add_example(*row)
    interval.get()
    return {"seconds": time.perf_counter() - start, "snips": normalised.get()}


def per_step(step: Callable[[int], Any], parameters: list[Any], device: str) -> dict[str, float]:
    """Seconds for a gradient and an Adam update, after one step to warm up."""
    import torch

    optimiser = torch.optim.Adam(parameters, 1e-5)
    for index in range(STEPS + 1):
        optimiser.zero_grad()
        step(index)
        optimiser.step()
        if device == "cuda":
            torch.cuda.synchronize()
        if index == 0:
            start = time.perf_counter()
    return {"seconds": (time.perf_counter() - start) / STEPS}


def logged_batches(log: str) -> list[Any]:
    from cfl.logging.store import Log

    rows = next(Log(log).rated_rows())
    return [rows.take(range(index * BATCH, (index + 1) * BATCH)) for index in range(STEPS + 1)]


def cfl_network(log: str, device: str) -> Any:
    from dataclasses import replace

    import cfl

    policy = cfl.load_policy(log, device).decoder
    policy.decoding = replace(policy.decoding, max_length=MAX_LENGTH)
    policy.network.unfreeze(LORA_RANK)
    return policy


def plain_network(device: str) -> tuple[Any, Callable[..., Any]]:
    """The model with the same adapter, and a function that tokenises texts for it."""
    import peft
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    adapter = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    model = peft.get_peft_model(model, adapter).to(device).eval()

    def encode(texts: list[str]) -> Any:
        return tokenizer(texts, padding=True, return_tensors="pt").to(device)

    return model, encode


def plain_log_probs(model: Any, sources: Any, labels: Any) -> tuple[Any, Any]:
    logits = model(**sources, labels=labels).logits
    real = labels != model.config.pad_token_id
    return (logits.log_softmax(2).gather(2, labels[..., None])[..., 0] * real).sum(1), real.sum(1)


def cfl_dc(log: str, device: str) -> dict[str, float]:
    import numpy as np

    from cfl.estimators.formula import ESTIMATORS
    from cfl.learners.offline.batches import Batching, Preparer
    from cfl.learners.offline.objective import Objective
    from cfl.learners.recipes import FORWARD_TOKENS
    from cfl.policies.policy import Policy

    policy = cfl_network(log, device)
    batching = Batching(BATCH, FORWARD_TOKENS[device])
    prepare = Preparer(Policy(policy), lambda lists: np.full((len(lists), 2), 0.3), batching)
    steps = [[b for _, unit in prepare(rows).units for b in unit] for rows in logged_batches(log)]
    objective = Objective(ESTIMATORS["dc"].without_reweighting(), kl=0.003)
    return per_step(lambda i: objective.backward(policy, steps[i]), policy.parameters(), device)


def plain_dc(log: str, device: str) -> dict[str, float]:
    import torch

    (model, encode), batches = plain_network(device), logged_batches(log)

    def step(index: int) -> None:
        rows = batches[index]
        sources = encode([PREFIX + item.text for item in rows.inputs for _ in item.candidates])
        labels = encode([c.text for item in rows.inputs for c in item.candidates])["input_ids"]
        total, length = plain_log_probs(model, sources, labels)
        policy, rewards = (
            (total / length).view(BATCH, -1).softmax(1),
            torch.tensor(rows.rewards, device=device),
        )
        (-(policy[:, 0] * (rewards - 0.3) + (policy * 0.3).sum(1)).mean()).backward()

    return per_step(step, [p for p in model.parameters() if p.requires_grad], device)


def cfl_bandit(log: str, device: str) -> dict[str, float]:
    from cfl.features.space import Features
    from cfl.policies.policy import Policy
    from cfl.records import Input

    policy = cfl_network(log, device)
    batches = [[Input(item.text) for item in rows.inputs] for rows in logged_batches(log)]

    def step(index: int) -> None:
        inputs = batches[index]
        generator = Policy(policy).generator(index)
        drawn = policy.draw(inputs, policy.encode(Features(inputs)), generator, False)
        drawn.log_prob.mean().backward()

    return per_step(step, policy.parameters(), device)


def plain_bandit(log: str, device: str) -> dict[str, float]:
    import torch

    (model, encode), batches = plain_network(device), logged_batches(log)

    def step(index: int) -> None:
        torch.manual_seed(index)
        sources = encode([PREFIX + item.text for item in batches[index].inputs])
        ids = model.generate(**sources, do_sample=True, top_k=0, max_new_tokens=MAX_LENGTH)
        plain_log_probs(model, sources, ids[:, 1:].contiguous())[0].mean().backward()

    return per_step(step, [p for p in model.parameters() if p.requires_grad], device)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
