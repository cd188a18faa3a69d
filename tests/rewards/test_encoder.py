import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import is_offline_mode, try_to_load_from_cache

import cfl
from cfl.features.lists import Lists
from cfl.rewards.encoder import NAMES, Encoder
from cfl.runtime.int8_linear import Int8Linear

NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NOUNS = (
    "dog:Hund house:Haus water:Wasser bread:Brot school:Schule train:Zug moon:Mond horse:Pferd "
    "doctor:Arzt window:Fenster forest:Wald money:Geld river:Fluss chair:Stuhl church:Kirche "
    "bird:Vogel king:König ship:Schiff tree:Baum war:Krieg door:Tür city:Stadt book:Buch "
    "sun:Sonne child:Kind egg:Ei cat:Katze snow:Schnee fire:Feuer song:Lied"
)


def test_int8_is_close_and_does_not_depend_on_the_batch():
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(64, 32).requires_grad_(False), torch.randn(3, 5, 64)
    rows[2] *= 100
    quantised = Int8Linear(layer)
    torch.testing.assert_close(quantised(rows)[:2], layer(rows)[:2], atol=0.03, rtol=0)
    assert torch.equal(quantised(rows)[0], quantised(rows[:1])[0])


@pytest.mark.slow
def test_an_encoder_tells_right_from_wrong_in_words_that_the_log_never_rated(run, monkeypatch):
    pairs, draw = [word.split(":") for word in NOUNS.split()], np.random.default_rng(0)
    for name, words, size in (("log", pairs[:20], 200), ("test", pairs[20:], 80)):
        rows = []
        for row in range(size):
            first, second, other = draw.permutation(words)[:3]
            rows.append(
                (
                    f"{first[0]} and {second[0]}",
                    f"{first[1]} und {(other, second)[row % 2][1]}",
                    row % 2,
                )
            )
        pd.DataFrame(rows, columns=list("xyr")).to_csv(f"{name}.csv")
        run("import", f"{name}.csv", x="x", y="y", reward="r", out=name)
    assert "add --encoder" in run("fit-dm", "log", test="test", trees=10, out="plain").stdout
    fitted = run("fit-dm", "log", "--json", test="test", trees=10, encoder=NAME, out="dm")
    assert (correlation := json.loads(fitted.stdout)["test"]["correlation"]) > 0.8
    # The stored model finds these pairs in the cache, and runs no network.
    monkeypatch.delattr(Encoder, "_model")
    test = pd.read_csv(Path("test.csv"))
    inputs = [cfl.Input(x, [cfl.Candidate(y)]) for x, y in zip(test["x"], test["y"], strict=True)]
    predicted = cfl.load_reward_model("dm")(inputs, test["y"].tolist())
    assert np.corrcoef(predicted, test["r"])[0, 1] == pytest.approx(correlation)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_dropped_word_shows_on_the_sources_side_and_an_added_one_on_the_outputs(device):
    if is_offline_mode() and not try_to_load_from_cache(NAME, "model.safetensors"):
        pytest.skip("the encoder has not been downloaded")
    outputs = [
        "Der Hund trinkt Wasser",
        "Der Hund trinkt",
        "Der Hund trinkt Wasser im Flugzeug",
        "",
    ]
    lists = Lists([cfl.Input("The dog drinks water", list(map(cfl.Candidate, outputs)))])
    found = pd.DataFrame(
        Encoder(NAME, device=device)(lists)[:, : len(NAMES)].astype(float), columns=NAMES
    )
    assert found.notna().all(axis=None)
    assert found["encoder:source_worst_match@67%"][:3].argmin() == 1
    assert found["encoder:output_worst_match@67%"][:3].argmin() == 2
