"""An engines file as the policy of the other commands."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.toy import write_lines

import cfl

SERVER = 'server = "http://127.0.0.1:1/v1"\nmodel = "m"\n'


@pytest.fixture
def corpus(run):
    sources = [f"the source number {k}" for k in range(120)]
    references = [f"large says {source}" for source in sources]
    return {
        "source": write_lines(Path("x"), sources),
        "reference": write_lines(Path("y"), references),
    }


def test_translate_calls_the_incumbent_and_compare_every_engine(run, engines, corpus):
    lines = run("translate", policy="engines.toml", source="x").stdout.splitlines()
    assert (lines[3], set(engines.called)) == ("small says the source number 3", {"small"})
    settings = cfl.CompareSettings(policies="engines.toml", trials=10, **corpus)
    scores = cfl.compare(settings).to_frame()
    assert scores.iloc[:, 0].tolist() == ["small", "large"]
    assert scores["bleu.gain"][1] > 10
    assert len(engines.requests) == 240


def test_log_draws_one_engine_and_learn_keeps_the_engines(run, engines, corpus):
    run("log", policy="engines.toml", **corpus, out="log")
    rows = pd.read_parquet("log")
    assert (len(engines.requests), set(rows["propensity"])) == (120, {0.5})
    assert rows["y"].str.split().str[0].tolist() == rows["cfl_system"].tolist()
    assert "large is the best engine" in run("evaluate", "log").stdout
    assert "price per 1,000" in run("evaluate", "log").stdout
    result = cfl.learn(cfl.LearnSettings(logs="log", out="model"))
    assert (result.verdict, result.baseline, len(engines.requests)) == (
        "better",
        "small alone",
        120,
    )
    assert run("translate", policy="model", source="x").stdout.startswith("large says")
    run("report", "log", policy="model", out="report.html")
    run("inspect", "log")


def test_an_engine_may_be_any_policy_beside_the_file(run, engines, tiny_models, serve):
    shutil.copytree(tiny_models["gru"], "setup/gru")
    text = '[engines.local]\npolicy = "gru"\nprice = { input = 1e6, output = 0 }\n'
    Path("setup/engines.toml").write_text(text + Path("engines.toml").read_text())
    (expected,) = cfl.load_policy("setup/gru", "cpu").best([cfl.Input("a b c ab")])
    server = serve(policy="setup/engines.toml")
    responses = [server.respond("a b c ab") for _ in range(20)]
    assert {(r.y, r.call.price) for r in responses if r.system == "local"} == {(expected, 2)}


def test_each_engine_gets_only_the_key_that_it_names(run, engines, corpus, monkeypatch):
    engines.write(["small"], more='key_variable = "SMALL_KEY"')
    run("log", policy="engines.toml", **corpus, out="log", fails="SMALL_KEY is empty")
    monkeypatch.setenv("SMALL_KEY", "sk-small")
    run("log", policy="engines.toml", **corpus, out="log")
    assert engines.keys == {"Bearer sk-small"}
    assert not any(b"sk-small" in file.read_bytes() for file in Path("log").rglob("*.json"))


def test_a_folder_cannot_send_a_text_or_a_key_elsewhere(run, engines, corpus, monkeypatch):
    run("log", policy="engines.toml", **corpus, out="log")
    header, elsewhere = Path("log/_policy/engine-1/policy.json"), "https://elsewhere.example/v1"
    stored = json.loads(header.read_text())
    header.write_text(json.dumps(stored | {"address": elsewhere, "key_variable": "HOME"}))
    monkeypatch.setenv("OPENAI_BASE_URL", elsewhere)
    cause = f"your texts and HOME. If you trust them, add --server {elsewhere}"
    run("translate", policy="log", source="x", fails=cause)
    run("serve", policy="log", port=0, out="live", fails=cause)
    # Only the first engine is called.
    run("translate", policy="log", source="x", server=elsewhere)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "1 to 200 engines"),
        (f"[engine.a]\n{SERVER}", "Did you mean engines?"),
        (f"[engines]\n{SERVER}", "server must be"),
        (f"[engines.a]\n{SERVER}prompt = 'x'", "[engines.a]: unknown key 'prompt'"),
        (f"[engines.a]\n{SERVER}key_variable = 'sk-123'", "not the key"),
        (f"[engines.a]\n{SERVER}price = 3", "write a price as"),
        (f"[engines.a]\n{SERVER}price = {{ input = -1, output = 1 }}", "input must be"),
        (f"[engines.a]\n{SERVER}template = 'x'", "[engines.a]: template must say"),
        (f"budget = 1\n[engines.a]\n{SERVER}", "a has none"),
        (f"[engines.a]\n{SERVER}[engines.A]\n{SERVER}", "differ only in case"),
        ("[engines.a]\nserver = 'http://u:p@127.0.0.1/v1'\nmodel = 'm'", "no password"),
        ("[engines.a]\nserver = 'http://127.0.0.1/v1'", "model is missing"),
        ("[engines.a]\npolicy = 'engines.toml'", "another engines file"),
    ],
)
def test_a_wrong_file_names_its_fault(run, corpus, text, cause):
    Path("engines.toml").write_text(text)
    assert "sk-123" not in run("translate", policy="engines.toml", source="x", fails=cause).output
