"""What earlier versions stored still opens and still means the same.

Each folder in `stored/` was written once, by `write_examples`, and must never be written again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.engines import visit
from support.served import LISTED, earlier_values, kill, rows_of, timed_flush
from support.shop import translated
from support.toy import ToyCorpus

import cfl
from cfl.logging.store import Log
from cfl.storage.formats import LOG

VERSIONS = sorted(gru.parent for gru in Path(__file__).with_name("stored").glob("*/gru"))
IMPORTED = pd.DataFrame({"id": ["imported"], "x": "a", "y": "b", "shown": 1, "propensity": 0.5})
IMPORTED_ROLES = {name: name for name in IMPORTED}


def meaning(folder):
    rows = next(Log(folder / "log").rated_rows())
    policies = {name: cfl.load_policy(folder / name, "cpu") for name in ("log", "gibbs", "gru")}
    outputs = [cfl.Output(text) for text in rows.texts]
    return {
        "rewards": rows.rewards.tolist(),
        "dm": cfl.load_reward_model(folder / "dm")(rows.inputs, rows.texts).tolist(),
        **{
            name: policy.log_prob(rows.inputs, outputs).tolist()
            for name, policy in policies.items()
        },
    }


def write_examples(respell=str):
    """Fill the current folder, for a new format version."""
    files = ToyCorpus(Path()).write("small", 24, seed=0)
    for file in files.values():
        file.write_text(respell(file.read_text()))
    cfl.log(cfl.LogSettings(**files, mode="stochastic", out="log"))
    cfl.fit_dm(cfl.FitDmSettings(logs="log", trees=10, out="dm"))
    cfl.learn(cfl.LearnSettings(logs="log", dm="dm", published=True, steps=2, out="gibbs"))
    small = {"hidden_size": 4, "embedding_size": 4, "vocabulary": "words", "steps": 2}
    cfl.train(cfl.TrainSettings(family="gru", **files | {"nbest": None}, **small, out="gru"))
    for file in filter(Path.is_file, list(Path().iterdir())):
        file.unlink()
    Path("meaning.json").write_text(json.dumps(meaning(Path())) + "\n")


def write_hindi_examples():
    """The same in a script on which the rules for words differ, with a folder of its own."""
    write_examples(lambda text: text.replace("good", "अच्छी").replace("bad", "बुरी"))


def write_served_example():
    """A killed server's log, with a forgotten row, late feedback, and entries in its journal."""
    name = f"served-v{LOG.version}"
    server = cfl.Server(cfl.ServeSettings(reward_range=(1, 5), seed=0, out=name))
    ids = [server.respond(f"s{k}", LISTED, {"user": k}).id for k in range(12)]
    cfl.import_log(cfl.ImportSettings(files=IMPORTED, **IMPORTED_ROLES, out=name))
    cfl.forget(cfl.ForgetSettings(log=name, id="imported"))
    server.feedback(ids[0], 5, rater="ann")
    timed_flush(server)
    server.feedback(ids[0], 2, replace=True)
    server.feedback(server.respond("waiting", LISTED, {"language": "fr"}).id, correction="une")
    kill(server)


def write_gateway_example(engines):
    """A served engines file with a failure, and a router that was learned from it."""
    engines.write(top="budget = 1")
    with cfl.Server(
        cfl.ServeSettings(policy="engines.toml", explore=1, seed=0, out="live")
    ) as server:
        visit(server, 60, lambda engine, _: engine == "large")
        engines.fail("small")
        visit(server, 4, lambda *_: 1, seed=1)
    cfl.learn(cfl.LearnSettings(logs="live", out="model"))


def test_a_stored_gateway_keeps_its_engines_prices_and_failures():
    folder = Path(__file__).with_name("stored") / "gateway-v6"
    large, small = cfl.evaluate(cfl.EvaluateSettings(logs=folder / "live")).systems
    assert (large.system, large.verdict, large.price) == ("large", "better", pytest.approx(3e-4))
    assert small.failures > 0 == large.failures
    model = cfl.load_policy(folder / "model", "cpu")
    assert (model.engines, list(model.decoder.by_name)) == (["large"], ["small", "large"])


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_things_give_the_figures_that_they_gave_when_written(folder):
    expected, found = json.loads((folder / "meaning.json").read_text()), meaning(folder)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-4, err_msg=name)


def test_a_model_keeps_the_version_under_which_it_was_served():
    folder = Path(__file__).with_name("stored") / "hindi-v3"
    expected = (folder / "fingerprint").read_text().strip()
    assert cfl.load_policy(folder / "gibbs", "cpu").fingerprint() == expected


def test_a_stored_conversation_keeps_its_turns():
    (item,) = next(Log(Path(__file__).with_name("stored") / "chat-v5").all_rows()).inputs
    assert item.turns == (("system", "s"), ("user", "a"), ("assistant", "b"), ("user", "c"))


def test_the_current_version_has_an_example():
    assert f"v{LOG.version}" in [folder.name for folder in VERSIONS]


def test_a_version_1_adapter_gives_the_figures_that_it_gave_when_written():
    folder = Path(__file__).with_name("stored") / "adapter-v1"
    outputs = [cfl.Output("a a"), cfl.Output("c")]
    found = cfl.load_policy(folder, "cpu").log_prob([cfl.Input("b c")] * 2, outputs).tolist()
    assert found == pytest.approx(json.loads((folder / "meaning.json").read_text()), abs=1e-4)


@pytest.mark.parametrize("version", [2, 4])
@pytest.mark.parametrize("name", ["choice", "router"])
def test_stored_models_of_engines_give_the_figures_that_they_gave_when_written(name, version):
    folder = Path(__file__).with_name("stored") / f"engines-v{version}"
    expected = json.loads((folder / "meaning.json").read_text())[name]
    assert chances_of_engines(folder / name) == pytest.approx(expected, abs=1e-4)


def chances_of_engines(model):
    texts = {"good": "t1 t2 t3", "fair": "t1 t2 t9 Ab", "poor": "s1 t7"}
    listed = [cfl.Candidate(text, 0, {"right": len(text)}, system=n) for n, text in texts.items()]
    inputs = [cfl.Input("s1 s2 s3", listed, context={"topic": "law"})] * 3
    return (
        cfl.load_policy(model, "cpu")
        .log_prob(inputs, list(map(cfl.Output, texts.values())))
        .tolist()
    )


def test_a_log_whose_server_was_killed_gets_the_rows_in_its_journal(tmp_path):
    log = shutil.copytree(Path(__file__).with_name("stored") / "served-v3", tmp_path / "log")
    assert (Log(log).rows, len(before := rows_of(log))) == (1, 2)
    with cfl.Server(cfl.ServeSettings(out=log)) as server:
        assert server.versions[0].startswith("gibbs-")
        assert not server.feedback(next(iter(before)), 4)
    assert rows_of(log) == before
    rows = (
        pd.read_parquet(log)[["x", "reward", "cfl_correction", "language"]]
        .astype(object)
        .fillna("")
    )
    assert rows.to_numpy().tolist() == [["s1", 0.75, "", ""], ["s2", "", "good2", "fr"]]


def test_a_served_log_of_version_4_opens_whole(tmp_path):
    log = shutil.copytree(Path(__file__).with_name("stored") / "served-v4", tmp_path / "log")
    before = rows_of(log)
    first, *_, last = before.values()
    assert (len(before), first["reward"], first["user"]) == (13, 0.25, 0)
    assert earlier_values(first) == [("reward", 1, "ann")]
    assert (last["x"], last["language"], last["cfl_correction"]) == ("waiting", "fr", "une")
    with cfl.Server(cfl.ServeSettings(out=log)) as server:
        assert not server.feedback(last["id"], correction="une")
    assert cfl.import_log(cfl.ImportSettings(files=IMPORTED, **IMPORTED_ROLES, out=log)).forgotten
    assert rows_of(log) == before


def test_a_stored_memory_and_glossary_make_the_edits_that_they_made_when_written():
    model = Path(__file__).with_name("stored") / "memory-v5"
    assert translated(policy=model) == "Effacer le panier maintenant"
