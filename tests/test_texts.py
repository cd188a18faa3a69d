"""What counts as the same text, and what is said of outputs and references."""

import json
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from support.toy import write_lines

import cfl
from cfl.rewards.simulated import SentenceMetric
from cfl.texts import canonical

TEXT = "Voilà : la clé ?"
SPELLINGS = [f" {TEXT} ", TEXT.replace(" ", "\u00a0"), unicodedata.normalize("NFD", TEXT)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_matches_scores_and_predicts_alike(run, reward_models, spelling):
    pd.DataFrame({"x": ["a"], "y": [spelling], "r": 1}).to_parquet("a.parquet")
    run("import", "a.parquet", x="x", y="y", reward="r", out="log")
    found = run("evaluate", "log", "--json", target_outputs=write_lines(Path("out"), [TEXT]))
    assert (json.loads(found.stdout)["mean_weight"], pd.read_parquet("log")["y"][0]) == (
        1,
        spelling,
    )
    chrf, model = SentenceMetric("chrf"), cfl.load_reward_model(reward_models["stochastic"])
    assert chrf(spelling, f"{TEXT} Oui") == chrf(TEXT, f"{TEXT} Oui")
    first, second = model([cfl.Input("s1 s2")] * 2, [spelling, TEXT])
    assert first == second


def test_every_reference_counts(run):
    lines = {
        "x": "ab",
        "one": ["p q r s", "z"],
        "two": ["z", "t u v w"],
        "y": ["p q r s", "t u v w"],
    }
    for name, texts in lines.items():
        write_lines(Path(name), texts)
    both = ["--source", "x", "--reference", "one", "--reference", "two"]
    assert "nrefs:2" in run("log", *both, system="only=y", out="log").stdout
    assert pd.read_parquet("log")["reward"].tolist() == [1, 1]
    found = json.loads(run("compare", *both, "--json", policy="y").stdout)
    assert found["systems"][0]["bleu"]["value"] == pytest.approx(100)


def test_unspaced_references_get_their_tokeniser(run):
    texts = {"source": "x", "reference": "水壶里的水还是热的。", "policy": "水壶里的水还是温的。"}
    files = {name: write_lines(Path(name), [text]) for name, text in texts.items()}
    found = run("compare", **files).stdout
    assert found == run("compare", **files, tokenize="zh").stdout
    assert found != run("compare", **files, tokenize="13a").stdout


def test_lost_markup_and_cut_outputs_are_counted(run, tiny_models):
    source = write_lines(Path("x"), ["Hi <b>{name}</b>", "%s files", "50% off"])
    write_lines(Path("y"), ["Salut <b>nom</b>", "%s fichiers", "moitié prix"])
    said = run("log", source=source, system="a=y", out="log").stderr
    assert "1 output broke a tag or placeholder of the source, such as {name}" in said
    options = {"policy": tiny_models["t5"], "max_length": 1, "engine": "torch"}
    assert "3 outputs were cut" in run("translate", source=source, **options).stderr


def test_a_long_text_is_composed_but_an_endless_run_of_accents_is_not_sorted_whole():
    assert canonical("e\u0301-" * 1000) == "é-" * 1000
    assert canonical("x" + "\u0301\u0323" * 2000)[1:65] == ("\u0323" * 16 + "\u0301" * 16) * 2
