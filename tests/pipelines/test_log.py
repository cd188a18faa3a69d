import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support.toy import write_lines

import cfl
from cfl.feedback import simulated_log
from cfl.logging.store import Log
from cfl.storage.folder import Folder
from cfl.storage.locks import sole_writer


def test_a_deterministic_log_holds_first_lines_and_no_references(toy, logs):
    frame = pd.read_parquet(logs["deterministic"])
    assert frame["x"].tolist() == toy.train["source"].read_text().splitlines()
    firsts = toy.train["nbest"].read_text().splitlines()[::6]
    assert frame["y"].tolist() == [line.split(" ||| ")[1] for line in firsts]
    assert (frame["propensity"] == 1).all()
    assert (frame["log_propensity"] == 0).all()
    assert frame["id"].is_unique
    assert "reference" not in frame


def test_duckdb_reads_a_log_as_it_is(logs):
    duckdb = pytest.importorskip("duckdb")
    query = f"select count(*), max(len(candidates)) from '{logs['stochastic']}/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(600, 6)]


def test_stochastic_propensities_are_true_and_duplicates_add_up(run):
    entries = [("a", 0.4), ("b", 0.3), ("a", 0.2), ("c", 0.1)]
    lines = [f"{i} ||| {y} ||| f= 0 ||| {np.log(p)}" for i in range(3000) for y, p in entries]
    run("log", nbest=write_lines(Path("lists"), lines), mode="stochastic", alpha=1, out="log")
    frame, truth = pd.read_parquet("log"), {"a": 0.6, "b": 0.3, "c": 0.1}
    np.testing.assert_allclose(frame["propensity"], frame["y"].map(truth))
    assert frame["y"].value_counts(normalize=True).to_dict() == pytest.approx(truth, abs=0.03)
    assert frame["reward"].isna().all()


def test_the_default_alpha_does_not_depend_on_the_decoders_scale(run):
    for scale in (1, 1000):
        lines = [f"{i} ||| y{k} ||| f= 0 ||| {-k * scale}" for i in range(50) for k in range(4)]
        run("log", nbest=write_lines(Path("lists"), lines), mode="stochastic", out=scale)
    np.testing.assert_allclose(*(pd.read_parquet(name)["propensity"] for name in ("1", "1000")))


def test_the_first_line_is_logged_even_when_a_later_one_scores_higher(run):
    lists = write_lines(
        Path("lists"), ["0 ||| first ||| f= 0 ||| -5", "0 ||| later ||| f= 0 ||| -1"]
    )
    run("log", nbest=lists, out="log")
    assert pd.read_parquet("log")["y"].tolist() == ["first"]
    assert run("translate", policy="log", nbest=lists).stdout == "first\n"


def test_the_seed_decides_the_sample(run, toy):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        run("log", **toy.test, mode="stochastic", seed=seed, out=out)
    assert Log("a").fingerprint == Log("b").fingerprint
    assert pd.read_parquet("a")["y"].tolist() != pd.read_parquet("c")["y"].tolist()


def test_a_decoder_of_ones_own_with_awkward_texts_and_token_ids(tmp_path):
    class Echo:
        def candidates(self, inputs):
            # Only the last shard has token ids.
            return [
                [cfl.Candidate(i.text, token_ids=[7, 0] if i.line == 3 else None)] for i in inputs
            ]

    texts = ["NA", "null", "007", ""]
    source = write_lines(tmp_path / "source", texts)
    cfl.log(cfl.LogSettings(policy=Echo(), source=source, shard_rows=1, out=tmp_path / "log"))
    frame = pd.read_parquet(tmp_path / "log")
    assert frame["x"].tolist() == frame["y"].tolist() == texts
    assert frame["token_ids"][0] is None
    assert frame["token_ids"][3].tolist() == [7, 0]


def test_an_interrupted_log_is_finished_by_the_same_command(run, toy, monkeypatch):
    options = {**toy.test, "mode": "stochastic", "shard_rows": 40}
    run("log", **options, out="whole")
    write, written = simulated_log.write_shard, []

    def fill_the_disk_once(folder, name, table):
        written.append(name)
        if len(written) == 3:
            raise OSError(28, "No space left on device")
        return write(folder, name, table)

    monkeypatch.setattr(simulated_log, "write_shard", fill_the_disk_once)
    run("log", **options, out="broken", fails="Free some space")
    run("fit-dm", "broken", out="dm", fails="broken is unfinished")
    run("log", **options, seed=5, out="broken", fails="other settings")
    run("log", **options, out="broken")
    assert len(written) == 5
    assert Log("broken").manifest == Log("whole").manifest


def test_an_output_folder_in_use_is_left_alone(run, toy):
    Path("taken").mkdir()
    precious = write_lines(Path("taken/notes"), ["mine"])
    run("log", **toy.test, out="taken", fails="already holds files")
    run("log", **toy.test, out=precious, fails="is a file")
    assert [file.name for file in Path("taken").iterdir()] == ["notes"]
    assert precious.read_text() == "mine\n"
    with sole_writer(Folder("busy")):
        run("log", **toy.test, out="busy", fails="in use by another cfl process")


@pytest.mark.parametrize("name", ["Reward", "__filename"])
def test_a_field_cannot_take_a_reserved_name(run, toy, name):
    run("log", "--field", f"{name}=a", **toy.test, out="log", fails="a column of that name")


def test_a_refused_run_leaves_nothing_behind(run, toy):
    run("log", **toy.test | {"reference": toy.train["reference"]}, out="log", fails="600 lines")
    run("log", policy="./absent", source=toy.test["source"], out="log", fails="no such model")
    run("log", source="absent", nbest="absent", out="log", fails="absent: no such file")
    run("log", source=toy.test["source"], out="log", fails="Give --policy")
    run("log", **toy.test, alpha="nan", out="log", fails="--alpha must be finite")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("columns", [None, ["reward"]])
@pytest.mark.parametrize("damage", ["cut", "flip", "delete", "swap"])
def test_a_damaged_shard_is_named(logs, tmp_path, damage, columns):
    folder = shutil.copytree(logs["stochastic"], tmp_path / "log")
    shard = folder / "part-000001.parquet"
    data = bytearray(shard.read_bytes())
    rewards = pq.read_metadata(shard).row_group(0).column(3)
    data[rewards.data_page_offset + rewards.total_compressed_size - 3] ^= 1
    shard.unlink()
    if damage != "delete":
        other = (folder / "part-000002.parquet").read_bytes()
        shard.write_bytes({"cut": data[:-100], "flip": data, "swap": other}[damage])
    with pytest.raises(cfl.CflError, match=r"part-000001\.parquet is (damaged|missing)"):
        list(Log(folder).tables(columns))


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 99}, "Upgrade cfl"), ({"shards": [1]}, "is damaged")]
)
def test_an_unreadable_manifest_is_explained(run, logs, change, cause):
    manifest = shutil.copytree(logs["stochastic"], Path("log")) / "_manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    run("fit-dm", "log", out="dm", fails=cause)


def test_a_log_gives_its_lists_to_the_same_sources_only(run, toy, logs):
    texts = {side: toy.train[side] for side in ("source", "reference")}
    run("log", **texts, nbest=logs["deterministic"], mode="stochastic", shard_rows=250, out="again")
    columns = ["x", "y", "reward", "log_propensity"]
    assert pd.read_parquet("again")[columns].equals(pd.read_parquet(logs["stochastic"])[columns])
    run("log", source=toy.test["source"], nbest="again", out="other", fails="no list for line 1 ")


def test_star_ratings_are_noisy_but_do_not_depend_on_the_shards(run, toy, logs):
    rewards = []
    for index, (rows, seed) in enumerate([(600, 0), (77, 0), (600, 1)]):
        run("log", **toy.train, stars=5, noise=0.1, shard_rows=rows, seed=seed, out=index)
        rewards.append(pd.read_parquet(str(index))["reward"])
    assert set(rewards[0]) == {0, 0.25, 0.5, 0.75, 1}
    assert rewards[0].equals(rewards[1])
    assert not rewards[0].equals(rewards[2])
    error = rewards[0] - pd.read_parquet(logs["deterministic"])["reward"]
    # Rounding to quarters adds a variance of 0.25²/12.
    assert error.std() == pytest.approx((0.1**2 + 0.25**2 / 12) ** 0.5, abs=0.02)
    run("log", nbest=toy.train["nbest"], stars=5, out="unrated", fails="Give --reference")


def test_a_log_gives_its_lists_to_its_sources_in_any_order(run, toy, logs):
    frame = pd.read_parquet(logs["deterministic"]).iloc[[0, 1, 40, 7]]
    options = {"source": write_lines(Path("some"), frame["x"]), "nbest": logs["deterministic"]}
    shown = run("translate", policy=logs["deterministic"], **options).stdout
    assert shown.splitlines() == frame["y"].tolist()


@pytest.mark.parametrize("command", ["log", "bandit", "train"])
def test_a_decoding_option_is_refused_where_nothing_decodes(run, toy, command):
    run(command, **toy.train, candidates=2, out="out", fails="--candidates has no effect")
    assert not Path("out").exists()
