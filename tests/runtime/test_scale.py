"""Clusters, ranks, object stores and faults."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import on_ranks
from support.tiny_models import FORGETFUL, log_prob_change, weights

import cfl
from cfl.learners.offline import batches
from cfl.logging.store import Log
from cfl.runtime.workers import Workers
from cfl.storage import locks
from cfl.storage.folder import Folder
from cfl.storage.spool import Spool


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def flags(**options):
    return [str(word) for k, v in options.items() for word in ("--" + k.replace("_", "-"), v)]


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.slow
def test_a_cluster_gives_the_same_log_estimates_and_model(run, toy, logs, reward_models, scheduler):
    run("log", **toy.train, mode="stochastic", shard_rows=250, scheduler=scheduler, out="log")
    assert Log("log").manifest == Log(logs["stochastic"]).manifest
    dm = reward_models["stochastic"]
    for name, where in (("here", {}), ("there", {"scheduler": scheduler})):
        run("learn", "log", dm=dm, steps=3, **where, out=name)
        report = run("evaluate", "log", dm=dm, policy=logs["deterministic"], **where).stdout
        Path(name, "report").write_text(report)
    assert Path("here/report").read_text() == Path("there/report").read_text()
    torch.testing.assert_close(weights("here"), weights("there"))


@pytest.mark.slow
def test_a_network_samples_the_same_on_a_local_cluster(run, tiny_models, letters):
    pytest.importorskip("distributed")
    options = {
        "policy": tiny_models["gru"],
        **letters,
        "mode": "stochastic",
        "sampler": "network",
        "shard_rows": 50,
    }
    run("log", **options, out="here")
    run("log", **options, workers=1, out="there")
    pd.testing.assert_frame_equal(*(pd.read_parquet(name) for name in ("here", "there")))


@pytest.mark.slow
def test_local_workers_keep_the_memory_that_they_free(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.delenv(setting := "MALLOC_TRIM_THRESHOLD_", raising=False)
    assert list(Workers(workers=1).map(os.getenv, [setting])) == [None]


@pytest.mark.slow
def test_a_killed_worker_loses_no_row_and_doubles_none(scheduler, tmp_path):
    source, marker, driver = tmp_path / "source", tmp_path / "died", os.getpid()
    source.write_text("".join(f"{line}\n" for line in range(900)))

    class Fragile:
        def candidates(self, inputs):
            if os.getpid() != driver and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), 9)
            return [[cfl.Candidate(item.text, 0), cfl.Candidate("other", -1)] for item in inputs]

    options = {"policy": Fragile(), "source": source, "mode": "stochastic", "shard_rows": 100}
    cfl.log(cfl.LogSettings(**options, scheduler=scheduler, out=tmp_path / "there"))
    cfl.log(cfl.LogSettings(**options, out=tmp_path / "here"))
    assert marker.exists()
    assert Log(tmp_path / "there").fingerprint == Log(tmp_path / "here").fingerprint


@pytest.mark.slow
def test_a_job_killed_at_random_points_finishes_only_what_is_missing(run, toy):
    options = {**toy.train, "mode": "stochastic", "shard_rows": 2}
    run("log", **options, out="whole")
    finished = {}
    for shards in sorted(random.Random(0).sample(range(1, 200), 2)):
        with subprocess.Popen(
            [sys.executable, "-m", "cfl", "log", *flags(**options, out="log")]
        ) as job:
            while job.poll() is None and len(list(Path("log").glob("*.parquet"))) < shards:
                time.sleep(0.001)
            job.kill()
        assert not Path("log/_manifest.json").exists()
        # Every shard that a reader can see is whole.
        assert len(pd.read_parquet("log")) == 2 * len(list(Path("log").glob("*.parquet")))
        finished = {file: file.stat().st_ino for file in Path("log").glob("*.parquet")} | finished
    run("log", **options, out="log")
    assert Log("log").manifest == Log("whole").manifest
    assert all(file.stat().st_ino == inode for file, inode in finished.items())
    assert sorted(os.listdir("log")) == sorted(os.listdir("whole"))  # noqa: PTH208


def torchrun(*words):
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, "-m", *launcher, f"--master-port={free_port()}", *map(str, words)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_two_ranks_learn_what_one_process_learns(run, toy, reward_models):
    run("log", **toy.train, mode="stochastic", corrected=0.2, compared=0.5, out="log")
    options = {"dm": reward_models["stochastic"], "estimator": "cdr", "steps": 4, "device": "cpu"}
    words = ["learn", "log", "--json", *flags(**options)]
    alone, together = run(*words, out="one").stdout, torchrun("-m", "cfl", *words, "--out", "two")
    assert json.loads(together)["held_out_gain"] == pytest.approx(
        json.loads(alone)["held_out_gain"], abs=1e-3
    )
    torch.testing.assert_close(weights("two"), weights("one"), atol=2e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("sources", [1, 5])
def test_ranks_share_an_anchor(sources, run, tiny_models, letters):
    Path("old").write_text("".join("d " * count + "\n" for count in range(1, sources + 1)))
    options = {"policy": tiny_models["gru"], "device": "cpu", **FORGETFUL}
    words = ["bandit", "--json", *flags(**letters, **options)]
    run(*words, out="free")
    anchor = json.loads(torchrun("-m", "cfl", *words, "--anchor=old", "--out=held"))["anchor"]
    assert anchor["sources"] == anchor["checked"] == sources
    free, held = (log_prob_change(tiny_models["gru"], out, "d ") for out in ("free", "held"))
    # Even the free run is pulled toward its start, which leaves the anchor less to save.
    assert abs(held) < -free / 2


@pytest.mark.slow
def test_ranks_with_unequal_shards_give_one_processs_gradient(
    run, logs, reward_models, tiny_models, letters, toy
):
    paths = {
        "log": logs["stochastic"],
        "dm": reward_models["stochastic"],
        "gru": tiny_models["gru"],
    }
    arguments = json.dumps(paths | {"letters": letters, "toy": toy.train}, default=str)
    torchrun(on_ranks.__file__, arguments)
    on_ranks.main(json.loads(arguments))
    together, alone = (torch.load(f"gradients-{world}.pt") for world in (2, 1))
    assert len(alone) == 12
    for name, gradient in alone.items():
        assert (together[name] - gradient).norm() < 1e-4 * gradient.norm(), name
    torch.testing.assert_close(weights("train-2"), weights("train-1"), atol=1e-4, rtol=0)
    result = json.loads(Path("bandit-2/policy.json").read_text())["result"]
    assert result["ratings"] == len(Path("ratings-2").read_text()) <= 901
    assert result["held_out_gain"] > 0


@pytest.mark.slow
def test_logs_and_models_live_in_an_object_store(run, toy, bucket, tiny_models, letters):
    files = {"source": toy.train["source"], "nbest": toy.train["nbest"]}
    run("log", **files, mode="stochastic", out=f"{bucket}/log")
    # Given the URL, pandas would use pyarrow's client, which knows nothing of the local server.
    frame = next(Log(f"{bucket}/log").tables()).to_pandas()
    ratings = frame.assign(rating=frame["y"].str.count("good") / 7)[["id", "rating"]]
    Folder(bucket).write("ratings.csv", ratings.to_csv().encode())
    run("import", f"{bucket}/ratings.csv", id="id", reward="rating", out=f"{bucket}/log")
    run("fit-dm", f"{bucket}/log", trees=10, out=f"{bucket}/dm")
    run("learn", f"{bucket}/log", dm=f"{bucket}/dm", steps=3, out=f"{bucket}/model")
    assert (
        run("translate", policy=f"{bucket}/model", **files).stdout.count("good")
        > frame["y"].str.count("good").sum()
    )
    assert "every checksum matches" in run("inspect", f"{bucket}/log").stdout
    run("log", **files, out=f"{bucket}/log", fails="already holds files")
    options = {"family": "neural", "lora_rank": 0, "max_length": 3, "engine": "torch", "steps": 1}
    run("train", policy=tiny_models["t5"], **letters, **options, out=f"{bucket}/network")
    assert cfl.load_policy(f"{bucket}/network").decoder.network.has_learned


@pytest.mark.slow
def test_an_object_store_has_one_writer_until_its_lease_runs_out(run, toy, bucket):
    folder = Folder(f"{bucket}/contested")
    with locks.sole_writer(folder):
        run("log", **toy.test, out=folder, fails="in use by another cfl process")
        with pytest.raises(FileExistsError):
            folder.create(".lock-1", b"a rival that looked at the same moment")
    holder = {"host": "elsewhere", "pid": 1, "time": time.time() - locks.LEASE_SECONDS - 1}
    folder.write_json(".lock-1", holder)
    run("log", **toy.test, out=folder)
    assert not [name for name in folder.names() if name.startswith(".lock")]


def test_a_cache_serves_another_estimator(run, logs, reward_models, monkeypatch):
    options = {"dm": reward_models["deterministic"], "steps": 3}
    run("learn", logs["deterministic"], **options, estimator="cdc", out="plain")
    run("learn", logs["deterministic"], **options, estimator="dpm", cache="cache", out="first")
    run("learn", logs["stochastic"], **options, cache="cache", out="other-log")
    assert len(list(Path("cache").iterdir())) == 2
    monkeypatch.setattr(batches.Preparer, "__call__", lambda *_: pytest.fail("prepared again"))
    run("learn", logs["deterministic"], **options, estimator="cdc", cache="cache", out="cached")
    assert torch.equal(weights("cached"), weights("plain"))


def test_a_spool_keeps_its_order_past_its_memory():
    spool, items = Spool(memory_bytes=100), [[n] * (n % 7) * 5 for n in range(40)]
    for item in items:
        spool.append(item)
        assert spool[len(spool) - 1] == item
    assert list(spool) == items


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names from /proc")
def test_no_thread_of_the_ranks_is_left_to_abort_the_exit(tmp_path):
    script = [
        "import pathlib, torch",
        "from cfl.runtime import ranks",
        "with ranks.joined(torch.device('cpu')):",
        "    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()",
        "print(*(name.read_text() for name in pathlib.Path('/proc/self/task').glob('*/comm')))",
    ]
    (file := tmp_path / "rank.py").write_text("\n".join(script))
    threads = torchrun(file)
    assert ("python" in threads, "gloo" in threads) == (True, False)
