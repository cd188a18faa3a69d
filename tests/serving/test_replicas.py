"""Several servers that share one log, through a real PostgreSQL."""

import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from support.postgres import PASSWORD
from support.served import (
    LISTED,
    files_with,
    join,
    kill,
    ratings_in_files,
    rows_of,
    timed_flush,
    wait_until,
)

import cfl
from cfl.errors import Outage
from cfl.logging import update
from cfl.logging.store import Log
from cfl.serving import journal_setup
from cfl.storage import locks
from cfl.storage.folder import Folder

pytest.importorskip("psycopg")
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("postgresql://ann:SECRET@127.0.0.1/db", "PGPASSWORD"),
        ("postgresql://127.0.0.1/db?password=SECRET", "PGPASSWORD"),
        ("postgresql://ann:SEC RET%@127.0.0.1/db", "such as postgresql://"),
        ("postgresql:///db?host=/nowhere", "cannot be used"),
        ("mysql://ann:SECRET@127.0.0.1/db", "such as postgresql://"),
    ],
)
def test_an_address_is_refused_without_its_password(run, address, cause):
    assert "SEC" not in run("serve", journal=address, port=0, out="live", fails=cause).stderr
    assert not Path("live").exists()


@pytest.mark.parametrize("where", ["db.example/x", "/x?hostaddr=192.0.2.1", "/x?service=theirs"])
def test_a_log_cannot_send_the_password_elsewhere(serve, run, monkeypatch, where):
    monkeypatch.setattr("psycopg.connect", lambda **_: pytest.fail("it connected"))
    with serve() as server:
        server.respond("a", LISTED)
    manifest = json.loads((file := Path("live/_manifest.json")).read_text())
    shared = {"address": f"postgresql://{where}", "name": "n", "home": str(Path("live").resolve())}
    file.write_text(json.dumps(manifest | {"shared_journal": shared}))
    assert "If you trust it, set PG" in run("inspect", "live").stderr
    run("forget", "live", id="1", fails="If you trust it")
    run("serve", port=0, out="live", fails="If you trust it")


@slow
def test_replicas_that_start_together_share_one_journal(serve, database, monkeypatch):
    together, change = threading.Barrier(3, timeout=60), journal_setup._change_journal
    monkeypatch.setattr(journal_setup, "_change_journal", lambda *a: (together.wait(), change(*a)))
    with ThreadPoolExecutor(3) as threads:
        servers = list(threads.map(lambda _: serve(journal=database), range(3)))
    ids = [server.respond("a", LISTED).id for server in servers]
    assert all(server.feedback(ids[k - 1], 1.0) for k, server in enumerate(servers))
    servers[0].flush()
    assert ratings_in_files() == dict.fromkeys(ids, 1)
    assert (files_with(PASSWORD, "live"), Path("live/_journal").exists()) == ([], False)


@slow
def test_two_logs_share_a_database_and_nothing_else(serve, database):
    first, second = (serve(journal=database, out=name) for name in ("live", "other"))
    with pytest.raises(cfl.CflError, match="No response"):
        second.feedback(first.respond("a", LISTED).id, 1.0)
    assert rows_of("other") == {}


@slow
def test_a_swap_reaches_all_and_a_replica_that_comes_back_does_not_undo_it(serve, database, logs):
    old = {"policy": logs["deterministic"], "journal": database}
    first, second = serve(**old), serve(**old)
    first.swap(logs["stochastic"], "candidates")
    wait_until(lambda: second.versions == first.versions)
    kill(second)
    with pytest.warns(cfl.CflWarning, match="other servers have changed"):
        second = serve(**old)
    assert (second.versions, len(first.versions)) == (first.versions, 2)
    third = serve(policy="candidates", explore=0.5)
    wait_until(lambda: first.versions == second.versions == third.versions)
    assert first.served.settings.explore == 0.5
    for server in (first, second, third):
        server.close()
    assert serve(**old).versions[0].startswith("deterministic")


@slow
def test_servers_refuse_while_the_database_is_down_and_then_go_on(serve, database, cluster):
    first, second = serve(journal=database), serve(journal=database)
    ids = [first.respond("a", LISTED).id]
    cluster.crash()
    try:
        with pytest.raises(Outage, match="cannot be used"):
            first.respond("b", LISTED)
        wait_until(lambda: (first.status, second.status) == ("behind", "behind"))
        with pytest.warns(cfl.CflWarning, match="is left out"):
            assert rows_of() == {}
    finally:
        cluster.start()
    ids.append(first.respond("c", LISTED).id)
    second.feedback(ids[0], 1.0)
    wait_until(lambda: (first.status, second.status) == ("ok", "ok"))
    assert list(rows_of()) == ids


@slow
def test_a_restart_of_the_database_lets_no_second_flush_begin(
    serve, database, cluster, monkeypatch
):
    first, second = serve(journal=database), serve(journal=database)
    id, write, writers = first.respond("a", LISTED).id, update.write_shard, []

    def interrupted(*arguments):
        writers.append(1)
        if len(writers) == 1:
            timed_flush(second)
            cluster.crash()
            cluster.start()
            timed_flush(second)
        return write(*arguments)

    monkeypatch.setattr(update, "write_shard", interrupted)
    first.flush()
    assert (writers, ratings_in_files()) == ([1], {id: None})


@slow
def test_a_log_moves_from_sqlite_to_postgres_with_all_that_it_had(serve, database):
    first = serve()
    id = first.respond("a", LISTED).id
    first.feedback(id, 1.0)
    with pytest.raises(cfl.CflError, match="in use by another server"):
        serve(journal=database)
    kill(first)
    second = serve(journal=database)
    assert (second.feedback(id, 1.0), ratings_in_files()) == (False, {id: 1})
    assert not Path("live/_journal").exists()


@slow
def test_a_journal_changes_only_while_no_server_uses_it(serve, database):
    first, other = serve(journal=database), f"{database}?application_name=other"
    id = first.respond("a", LISTED).id
    with pytest.raises(cfl.CflError, match="Give that, or stop them"):
        serve(journal=other)
    kill(first)
    assert serve(journal=other).feedback(id, 1.0)


@slow
def test_a_database_that_has_moved_keeps_its_rows(serve, database):
    first = serve(journal=database)
    id = first.respond("a", LISTED).id
    kill(first)
    file = Path("live/_manifest.json")
    file.write_text(file.read_text().replace(database, database.replace("/postgres", "/gone")))
    serve(journal=database)
    assert ratings_in_files() == {id: None}


@slow
def test_a_copy_of_the_log_leaves_the_journal_alone(serve, database):
    server = serve(journal=database)
    old = server.respond("a", LISTED).id
    server.flush()
    new = server.respond("b", LISTED).id
    for name in ("copy", "restored"):
        shutil.copytree("live", name)
    join("copy", id=[old], reward=[1])
    serve(out="copy").respond("c", LISTED)
    assert serve(out="restored", journal=database).feedback(new, 1.0)
    assert (len(rows_of("copy")), list(rows_of("restored"))) == (3, [old, new])
    server.flush()
    assert ratings_in_files() == {old: None, new: None}


@slow
def test_a_server_whose_log_has_got_another_journal_hands_over_its_rows(serve, database):
    first = serve(journal=database)
    # As the log looks from a machine that has it under another path.
    file = Path("live/_manifest.json")
    file.write_text(file.read_text().replace(str(Path("live").resolve()), "/elsewhere"))
    serve(journal=database)
    id = first.respond("a", LISTED).id
    for call in (first.flush, lambda: first.respond("b", LISTED)):
        with pytest.raises(Outage, match="another journal"):
            call()
    kill(first)
    assert list(rows_of()) == [id]


@slow
def test_a_change_of_journal_that_fails_leaves_the_old_one_whole(serve, database, monkeypatch):
    with serve() as first:
        id = first.respond("a", LISTED).id
    with monkeypatch.context() as patch:
        patch.setattr(update.LogUpdate, "commit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            serve(journal=database)
    assert serve().feedback(id, 1.0)


@slow
def test_processes_share_a_log_in_an_object_store_and_one_may_die(run, database, bucket, logs):
    out = f"{bucket}/live[eu]"
    # As a console makes a folder.
    Folder(bucket).fs.call_s3("put_object", Bucket="bucket", Key="live[eu]/", Body=b"")
    words = [sys.executable, "-m", "cfl", "serve", "--port=0", "--journal", database, "--out", out]
    with ExitStack() as stack:
        processes = [subprocess.Popen(words, stderr=subprocess.PIPE, text=True) for _ in "12"]
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.terminate)
        first, second = (
            stack.enter_context(
                httpx.Client(base_url=one.stderr.readline().split()[-1], timeout=60)
            )
            for one in processes
        )
        asked = [{"source": user, "candidates": ["un"], "user": user} for user in ("ann", "bo")]
        ids = [first.post("/respond", json=one).json()["id"] for one in asked]
        swapped = first.put("/policy", json={"policy": str(logs["stochastic"])}).json()
        processes[0].kill()
        assert second.post("/feedback", json={"id": ids[0], "reward": 1}).status_code == 200
        wait_until(lambda: second.get("/health").json() == swapped)
        assert "Removed 1 row" in run("forget", out, where="user=bo").stdout
    assert [process.returncode for process in processes] == [-9, 0]
    (table,) = Log(out).tables(["id", "reward"])
    assert table.to_pylist() == [{"id": ids[0], "reward": 1}]
    assert "is sound" in run("inspect", out).stdout
    assert not [name for name in Folder(out).names() if name.startswith((".", "_pend", "_retired"))]


@slow
def test_a_writer_whose_lease_was_not_renewed_stops_before_it_passes_on(bucket, monkeypatch):
    folder = Folder(f"{bucket}/lapsing")
    with locks.sole_writer(folder, lease_seconds=1000) as check_lock:
        check_lock()
        later = time.monotonic() + 600
        monkeypatch.setattr(locks, "time", SimpleNamespace(monotonic=lambda: later))
        with pytest.raises(Outage, match="could not be renewed"):
            check_lock()
