"""A log that changes while it is read, and that grows day by day."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.files import STORED
from support.served import DAY, skip_ahead
from support.toy import write_lines

import cfl
from cfl.logging import update
from cfl.logging.store import Log
from cfl.storage.formats import LOG


@pytest.fixture
def add(tmp_path):
    def rows(ids, reward="", **options):
        lines = ["id,x,y,reward", *(f"{n},source {n},output,{reward}" for n in ids)]
        roles = {name: name for name in ("id", "x", "y", "reward")}
        file, log = write_lines(tmp_path / "rows.csv", lines), tmp_path / "log"
        cfl.import_log(cfl.ImportSettings(files=file, **roles, **options, out=log))
        return log

    return rows


def rewards(log, columns=None):
    return [reward for table in log.tables(columns) for reward in table["reward"].to_pylist()]


@pytest.mark.parametrize("columns", [None, ["reward"]])
def test_a_reader_finishes_on_the_version_that_it_opened(add, columns):
    add([1])
    reader = Log(log := add([2]))
    for reward in (0, 1):
        add([1, 2], reward, repeats="last")
    assert rewards(reader, columns) == [None, None]
    assert rewards(Log(log), columns) == pd.read_parquet(log)["reward"].tolist() == [1, 1]


@pytest.mark.parametrize("limit", ["age", "size"])
def test_retired_shards_go_in_the_end_and_a_late_reader_is_told(add, monkeypatch, limit):
    if limit == "age":
        skip_ahead(monkeypatch, DAY)
    else:
        monkeypatch.setattr(update, "RETIRED_BYTES", 0)
    reader = Log(log := add([1]))
    for reward in (0, 1, 0, 1):
        add([1], reward, repeats="last")
    assert len(list(log.glob("_retired/*"))) <= 2
    with pytest.raises(cfl.CflError, match="has changed since it was opened"):
        rewards(reader)


def test_an_old_shard_is_kept_for_a_day_from_when_it_was_replaced(add):
    reader = Log(log := add([1]))
    os.utime(next(log.glob("*.parquet")), (0, 0))
    for reward in (0, 1):
        add([1], reward, repeats="last")
    assert rewards(reader) == [None]


def test_daily_imports_are_compacted_and_no_file_ever_changes(add, monkeypatch):
    monkeypatch.setattr(update, "SHARD_ROWS", 20)
    seen, readers = {}, []
    for day in range(45):
        readers.append(Log(log := add([day], 1)))
        assert pd.read_parquet(log)["id"].tolist() == [str(n) for n in range(day + 1)]
        for file in log.glob("*.parquet"):
            assert seen.setdefault(file.name, file.read_bytes()) == file.read_bytes()
    sizes = [shard.rows for shard in Log(log).manifest.shards]
    assert len(sizes) < 15
    assert max(sizes) <= 20
    assert [len(rewards(reader)) for reader in readers[::11]] == [1, 12, 23, 34, 45]
    assert cfl.inspect_log(cfl.InspectSettings(log=log)).problems == []


def test_pandas_writes_back_what_it_read(logs, tmp_path):
    frame = pd.read_parquet(logs["stochastic"])
    frame.to_parquet(tmp_path / "copy.parquet")
    (feature,) = pd.read_parquet(tmp_path / "copy.parquet")["candidates"][0][0]["features"]
    assert feature == {"name": "lm", "value": frame["candidates"][0][0]["score"]}


@pytest.mark.parametrize("name", ["policy.json", "decoder/policy.json", "decoder/lexicon.json"])
@pytest.mark.parametrize("damage", ["cut", "delete"])
def test_inspect_names_a_damaged_policy(run, tiny_models, letters, name, damage):
    run("log", policy=tiny_models["gru"], **letters, max_length=2, candidates=2, out="log")
    assert cfl.inspect_log(cfl.InspectSettings(log="log")).problems == []
    file = Path("log/_policy", name)
    file.write_text("{") if damage == "cut" else file.unlink()
    (problem,) = cfl.inspect_log(cfl.InspectSettings(log="log")).problems
    assert "log/_policy" in problem
    assert file.name in problem


V1 = STORED / "v1"


def test_a_version_1_log_takes_ratings_and_keeps_its_lists(run):
    reader = Log(shutil.copytree(V1 / "log", "log"))
    (before,) = reader.all_rows()
    write_lines(Path("late.csv"), ["id,reward", f"{before.ids[3]},0.125"])
    run("import", "late.csv", id="id", reward="reward", repeats="last", out="log")
    (after,), (still,) = Log("log").all_rows(), reader.all_rows()
    assert (Log("log").version, after.inputs, after.outputs) == (
        LOG.version,
        before.inputs,
        before.outputs,
    )
    assert before.inputs[0].candidates[0].features.keys() == {"lm"}
    assert (after.rewards != before.rewards).nonzero()[0].tolist() == [3]
    assert still.rewards.tolist() == before.rewards.tolist()
    assert len(pd.read_parquet("log")) == 24


def test_a_version_1_log_takes_new_rows_and_keeps_a_column_called_time(run):
    shutil.copytree(V1.with_name("imported-v1"), "log")
    write_lines(Path("new.csv"), ["id,x,y,reward,time", "3,e,f,1,late"])
    run("import", "new.csv", id="id", x="x", y="y", reward="reward", keep="time", out="log")
    frame = pd.read_parquet("log")
    assert frame["id"].tolist() == ["1", "2", "3"]
    assert frame["time"].tolist() == ["early", "noon", "late"]
    assert "every checksum matches" in run("inspect", "log").stdout


def test_a_version_1_change_that_was_killed_while_moving_is_finished(run):
    shutil.copytree(V1.with_name("imported-v1"), "log/_pending")
    Path("log/part-000000.parquet").write_text("the shard that the change replaces")
    assert rewards(Log("log")) == [0.5, None]
    write_lines(Path("late.csv"), ["id,reward", "2,1"])
    run("import", "late.csv", id="id", reward="reward", out="log")
    assert pd.read_parquet("log")["reward"].tolist() == [0.5, 1]


def test_log_adds_a_day_once_and_learn_then_starts_from_its_policy(run, toy):
    run("log", **toy.train, explore=0.5, out="live")
    run("learn", "live", steps=20, out="model")
    day = {**toy.test, "policy": "model", "explore": 0.5, "out": "live"}
    assert "Added 150 rows to live" in run("log", **day).stdout
    assert "nothing to do" in run("log", **day).stderr
    rows = pd.read_parquet("live")
    assert (len(rows), rows["id"].is_unique) == (750, True)
    assert rows["cfl_model_version"].str[:6].fillna("").tolist() == [""] * 600 + ["model-"] * 150
    texts = {"source": toy.test["source"], "nbest": toy.test["nbest"]}
    assert len({run("translate", policy=name, **texts).stdout for name in ("live", "model")}) == 1
    assert "is sound" in run("inspect", "live").stdout
    other = toy.write("third", 20, seed=3)
    run("log", **other, out="live", fails="mode is stochastic, and not deterministic")
    run("log", **other, explore=0.5, metric="chrf", out="live", fails="feedback is bleu")
    run("log", **day, seed=1, fails="logged with other settings")
    assert not list(Path("live").glob("_adding*"))


def test_sources_that_have_only_grown_are_not_logged_twice(run, toy):
    for size in (40, 60):
        run("log", **toy.write("growing", size, seed=4), shard_rows=20, alpha=1, out="live")
    assert (
        pd.read_parquet("live")["x"].tolist()
        == (toy.folder / "growing.source").read_text().splitlines()
    )
