"""Short runs of the real t5-small."""

import importlib.util
import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from support.toy import write_lines

import cfl
from cfl.experiments.demo_data import software_strings
from cfl.experiments.demo_design import DECODING
from cfl.policies.backends.huggingface import ctranslate
from cfl.policies.policy import Policy

MODEL, PREFIX = "google-t5/t5-small", "translate English to German: "
SOURCES = ["The house is small.", "", "Thank you.", "A dog runs through the park."]


def t5(**options):
    policy = cfl.load_policy(MODEL, "cpu").decoder
    policy.decoding = replace(policy.decoding, prefix=PREFIX, candidates=4, **options)
    return policy


def test_a_log_remembers_its_decoding_and_keeps_lines_aligned(run):
    source = write_lines(Path("source"), SOURCES)
    run("log", policy=MODEL, prefix=PREFIX, candidates=3, source=source, out="log")
    frame = pd.read_parquet("log")
    assert frame["y"][:2].tolist() == ["Das Haus ist klein.", ""]
    assert [len(listed) for listed in frame["candidates"]] == [3, 1, 3, 3]
    assert run("translate", policy="log", source=source).stdout.splitlines() == frame["y"].tolist()


@pytest.mark.parametrize("engine", ["torch", "auto"])
@pytest.mark.parametrize("max_length", [256, 4])
def test_candidates_carry_the_whole_sequences_log_probability(engine, max_length):
    policy, item = t5(engine=engine, max_length=max_length), cfl.Input(SOURCES[-1])
    listed = policy.candidates([item])[0]
    outputs = [cfl.Output(c.text, token_ids=c.token_ids) for c in listed]
    with torch.no_grad():
        exact = policy.log_prob([item] * len(listed), outputs).tolist()
    assert [c.features["log_prob"] for c in listed] == pytest.approx(exact, abs=1e-3)
    assert [c.score * len(c.token_ids) for c in listed] == pytest.approx(
        [c.features["log_prob"] for c in listed]
    )


@pytest.mark.skipif(not importlib.util.find_spec("ctranslate2"), reason="no CTranslate2")
def test_the_model_is_converted_once(monkeypatch):
    first = Policy(t5()).best([cfl.Input(SOURCES[0])])
    monkeypatch.setattr(ctranslate, "convert", lambda *_: pytest.fail("converted again"))
    again = t5()
    assert Policy(again).best([cfl.Input(SOURCES[0])]) == first
    assert "model" not in vars(again.network.checkpoint)


def test_without_ctranslate2_pytorch_decodes(monkeypatch):
    policy = t5()
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.warns(cfl.CflWarning, match="Decoding with PyTorch"):
        assert Policy(policy).best([cfl.Input(SOURCES[0])]) == ["Das Haus ist klein."]


def test_a_missing_prefix_is_pointed_out(run):
    result = run("translate", policy=MODEL, source=write_lines(Path("source"), [""]))
    assert "expects a --prefix" in result.stderr


@pytest.mark.slow
def test_the_demo_and_the_commands_that_it_prints_agree(run, monkeypatch):
    pytest.importorskip("jupyterlab_language_pack_fr_FR")
    monkeypatch.setitem(DECODING, "candidates", 3)
    report = json.loads(run("demo", "--json", rows=40, out="demo").stdout)
    systems = report["comparison"]["systems"]
    assert [system["policy"] for system in systems][:3] == ["logging policy", "DPM", "DC"]
    assert any("--corrected 0.25" in line for line in report["commands"])
    assert "DR (stochastic log)" in Path(report["report"]).read_text()
    monkeypatch.chdir("demo")
    again = json.loads(run(*shlex.split(report["commands"][-1])[1:], "--json").stdout)
    assert [system["bleu"] for system in again["systems"]] == [system["bleu"] for system in systems]


def test_the_demos_test_strings_are_not_in_its_log():
    pytest.importorskip("jupyterlab_language_pack_fr_FR")
    training, test = ({english.casefold() for english, _ in part} for part in software_strings())
    assert len(training) > 1500
    assert not training & test


@pytest.mark.skipif(not importlib.util.find_spec("ctranslate2"), reason="no CTranslate2")
def test_a_few_sources_are_dealt_to_the_cores_and_come_back_in_order(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    policy, inputs = t5(), list(map(cfl.Input, SOURCES))
    assert Policy(policy).best(inputs) == [Policy(policy).best([item])[0] for item in inputs]
