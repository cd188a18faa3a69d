"""Nothing that a server acknowledged is lost, and its writes follow the new data."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from support.served import (
    LISTED,
    copies_at_each_step,
    earlier_values,
    join,
    kill,
    ratings_in_files,
    rows_of,
    skip_ahead,
    timed_flush,
)

import cfl
from cfl.logging import update
from cfl.logging.importing.merger import Merger
from cfl.logging.journal import journal as journal_module
from cfl.logging.store import Log
from cfl.logging.writing import Writer
from cfl.records import Input


def respond_to(server, count, **context):
    return [server.respond(f"source {k}", LISTED, context).id for k in range(count)]


def test_feedback_replaces_only_when_asked_and_the_earlier_value_stays(serve, journal):
    server = serve(journal=journal, reward_range=(1, 5))
    (id,) = respond_to(server, 1)
    server.feedback(id, 5, correction="a\u2028\0", rater="ann")
    server.flush()
    with pytest.raises(cfl.CflError, match='"replace": true'):
        server.feedback(id, 1, spans=[])
    assert [server.feedback(id, 1, rater="bo", replace=True) for _ in "12"] == [True, False]
    assert server.feedback(id, correction="b", replace=True)
    server.close()
    row = rows_of()[id]
    assert (row["reward"], row["cfl_rater"], row["cfl_spans"]) == (0, "bo", None)
    assert (row["cfl_correction"], row["cfl_editor"]) == ("b", None)
    assert earlier_values(row) == [("reward", 1, "ann"), ("cfl_correction", "a\u2028\0", "ann")]


def test_an_import_and_the_server_know_of_each_others_feedback(serve, journal):
    server = serve(journal=journal)
    first, second = respond_to(server, 2)
    server.feedback(first, 1.0)
    with pytest.raises(cfl.CflError, match="another reward"):
        join(id=[first], reward=[0])
    spans = [{"start": 0, "end": 1, "severity": "minor"}]
    join(id=[first, second], reward=[0, 0], spans=[json.dumps(spans)] * 2, repeats="last")
    assert not server.feedback(first, 0.0, spans=spans)
    for other in ({"reward": 1.0}, {"spans": []}):
        with pytest.raises(cfl.CflError, match="already has"):
            server.feedback(second, **other)
    assert earlier_values(rows_of()[first]) == [("reward", 1, None)]


def test_feedback_that_comes_during_an_import_is_not_overwritten(serve, monkeypatch):
    server, apply = serve(), Merger.apply
    (id,) = respond_to(server, 1)
    once = [lambda: server.feedback(id, 1.0)]
    monkeypatch.setattr(Merger, "apply", lambda *a: (apply(*a), once and once.pop()())[0])
    with pytest.raises(cfl.CflError, match="another reward"):
        join(id=[id], reward=[0])
    # The import had paused the feedback by then.
    assert server.feedback(id, correction="a")
    assert (rows_of()[id]["reward"], rows_of()[id]["cfl_replaced"]) == (1, None)


def test_an_import_that_dies_after_its_commit_still_counts_for_the_server(serve, monkeypatch):
    server = serve()
    (id,) = respond_to(server, 1)
    resume = Writer.resume_feedback

    def die(writer, *changed):
        return pytest.fail("killed") if changed else resume(writer)

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "resume_feedback", die)
        with pytest.raises(pytest.fail.Exception):
            join(id=[id], reward=[0])
    with pytest.raises(cfl.CflError, match="already has"):
        server.feedback(id, 1.0)


def test_importing_changed_minds_again_changes_nothing(run):
    rows = {"id": [1, 1], "x": "a", "y": "b", "reward": [0, 1], "correction": ["c", "d"]}
    join(repeats="last", **rows)
    stored = Log("live").fingerprint
    join(repeats="last", **rows)
    assert (Log("live").fingerprint, rows_of()["1"]["cfl_correction"]) == (stored, "d")


def test_the_log_has_one_scale_for_imports_and_the_server(serve):
    server = serve()
    first, second = respond_to(server, 2)
    join(id=[first], reward=[2], reward_range=(1, 5))
    server.feedback(second, 4)
    assert [row["reward"] for row in rows_of().values()] == [0.25, 0.75]
    (id,) = respond_to(serve(out="other", reward_range=(1, 5)), 1)
    with pytest.raises(cfl.CflError, match="cannot share a log"):
        join("other", id=[id], reward=[1])


def import_rows(**kept):
    frame = pd.DataFrame({"x": "x", "y": "y", "shown": 1, "id": ["imported"], **kept})
    roles = {name: name for name in ("id", "x", "y", "shown")}
    cfl.import_log(cfl.ImportSettings(files=frame, **roles, keep=list(kept), out="live"))


def test_the_log_owns_the_kinds_of_its_columns(serve, journal):
    server = serve(journal=journal, explore=0.0)
    server.respond("a", LISTED, {"tier": "gold"})
    import_rows(tier=[2], user=["u1"], size=[3])
    server.respond("b", LISTED, {"user": 42.0, "size": "4", "tier": True})
    server.respond("c", LISTED, {"size": ""})
    server.close()
    assert pd.read_parquet("live")[["tier", "user", "size"]].astype(object).fillna(
        ""
    ).to_numpy().tolist() == [["gold", "", ""], ["2", "u1", 3], ["true", "42", 4], ["", "", ""]]


def test_a_column_that_two_writers_begin_at_once_keeps_both_values(serve, monkeypatch):
    server, apply = serve(explore=0.0), Merger.apply
    respond_to(server, 1)
    monkeypatch.setattr(Merger, "apply", lambda *a: (apply(*a), respond_to(server, 1, user="u"))[0])
    import_rows(user=[42])
    server.close()
    assert pd.read_parquet("live")["user"].fillna("").tolist() == ["", "42", "u"]


def test_a_restored_log_that_is_older_than_its_journal_says_so(serve):
    server = serve()
    (kept,) = respond_to(server, 1)
    server.flush()
    shutil.copytree("live", "copy", ignore=shutil.ignore_patterns("_journal"))
    (lost,) = respond_to(server, 1, user="u")
    server.flush()
    (waiting,) = respond_to(server, 1, user="u")
    shutil.copytree("live/_journal", "copy/_journal")
    with pytest.warns(cfl.CflWarning, match="older than its journal"):
        restored = serve(out="copy")
    with pytest.raises(cfl.CflError, match="No response"):
        restored.feedback(lost, 1.0)
    assert {id: row["user"] for id, row in rows_of("copy").items()} == {kept: None, waiting: "u"}


def test_a_journal_that_goes_back_under_a_running_server_loses_nothing_new(serve):
    server = serve()
    (id,) = respond_to(server, 1)
    with closing(sqlite3.connect("live/_journal/journal.sqlite")) as live:
        live.backup(backup := sqlite3.connect(":memory:"))
        server.feedback(id, 1.0)
        ids = [id, *respond_to(server, 5)]
        server.flush()
        backup.backup(live)
    ids += respond_to(server, 2)
    server.feedback(id, 0.0, rater="unaware")
    server.flush()
    assert list(ratings_in_files()) == ids
    assert (rows_of()[id]["reward"], earlier_values(rows_of()[id])) == (
        1,
        [("reward", 0, "unaware")],
    )


def test_an_entry_that_cannot_be_read_holds_up_no_other(serve):
    server = serve()
    ids = respond_to(server, 3)
    with server.log.journal.transaction(4) as transaction:
        transaction.add("row", ["{", '{"id": "no output"}'])
        transaction.add("feedback", [json.dumps({"id": ids[0], "reward": "high"}), "[]"])
    ids += respond_to(server, 1)
    server.feedback(ids[0], 1.0)
    with pytest.warns(cfl.CflWarning, match="4 entries"):
        server.flush()
    assert (ratings_in_files(), server.log.journal.count_waiting()) == (
        dict.fromkeys(ids) | {ids[0]: 1},
        0,
    )
    (problem,) = cfl.inspect_log(cfl.InspectSettings(log="live")).problems
    assert "4 entries" in problem


@pytest.mark.parametrize("request_", [{"source": "\ud800"}, {"context": {"note": "\ud800"}}])
def test_what_no_file_could_hold_is_not_acknowledged(serve, request_):
    server = serve()
    with pytest.raises(cfl.CflError, match="surrogate"):
        server.respond(**{"source": "a", "candidates": LISTED} | request_)
    assert (server.log.journal.count_waiting(), server.status) == (0, "ok")


def test_large_rows_move_in_bounded_batches_and_stay_in_bounded_shards(serve, monkeypatch):
    monkeypatch.setattr(journal_module, "CHARACTERS_AT_ONCE", 1 << 20)
    monkeypatch.setattr(update, "MEBIBYTES_IN_MEMORY", 3)
    server = serve()
    for _ in range(9):
        server.respond("a", [cfl.Candidate("a" * 600_000)])
    server.close()
    assert [shard.rows for shard in Log("live").manifest.shards] == [1] * 9


def test_commands_see_the_rows_and_ratings_that_wait_in_the_journal(serve, run, journal):
    server = serve(journal=journal)
    ids = respond_to(server, 30)
    timed_flush(server)
    server.feedback(ids[0], 1.0)
    timed_flush(server)
    server.feedback(ids[1], 0.0)
    server.feedback(*respond_to(server, 1, language="fr"), 0.5)
    assert set(ratings_in_files().values()) == {None}
    found = cfl.inspect_log(cfl.InspectSettings(log="live"))
    assert (found.rows, found.rated, found.problems) == (31, 3, [])
    assert cfl.report(cfl.ReportSettings(logs="live", out="page.html")).rated == 3


def test_a_timed_flush_writes_no_shard_again_for_late_feedback(serve):
    server, draw = serve(), random.Random(0)
    ids = [one.result().id for one in [server.submit(Input("a", LISTED)) for _ in range(250)]]
    server.flush()
    (shard,), unrated = Log("live").manifest.shards, draw.sample(ids, len(ids))
    for count in range(1, 26):
        server.feedback(unrated.pop(), 1.0)
        timed_flush(server)
        manifest = Log("live").manifest
        assert (manifest.shards, server.log.journal.count_waiting()) == ([shard], 0)
        assert sum(file.rows for file in manifest.late) == count
        assert len(list(Path("live").glob("_late-*"))) == len(manifest.late) < 10
    # Past a tenth of the rows, it is worth writing the shard again.
    server.feedback(unrated.pop(), 1.0)
    timed_flush(server)
    assert (sum(filter(None, ratings_in_files().values())), [*Path("live").glob("_late-*")]) == (
        26,
        [],
    )


def test_less_feedback_than_the_log_has_shards_waits_but_not_for_long(serve, monkeypatch):
    server = serve()
    for _ in range(3):
        ids = respond_to(server, 20)
        timed_flush(server)
    waiting = []
    for id in ids[:4]:
        server.feedback(id, 1.0)
        timed_flush(server)
        waiting.append(server.log.journal.count_waiting())
    skip_ahead(monkeypatch, 5 * 60)
    timed_flush(server)
    assert (waiting, server.log.journal.count_waiting()) == ([1, 2, 0, 1], 0)


def test_new_rows_do_not_write_a_far_larger_shard_again(serve):
    server = serve()
    [server.submit(Input("a", LISTED)) for _ in range(100)][-1].result()
    timed_flush(server)
    (large,) = Log("live").manifest.shards
    for _ in range(20):
        respond_to(server, 1)
        timed_flush(server)
    shards = Log("live").manifest.shards
    assert (shards[0], len(shards) < 10, Log("live").rows) == (large, True, 120)


def test_late_feedback_outlasts_a_kill_at_any_step_and_the_loss_of_the_journal(serve, monkeypatch):
    server = serve()
    ids = respond_to(server, 30)
    server.feedback(ids[0], 1.0)
    timed_flush(server)
    server.feedback(ids[0], 0.0, replace=True)
    with copies_at_each_step(monkeypatch) as copies:
        timed_flush(server)
        shutil.copytree("live", "backup", ignore=shutil.ignore_patterns("_journal"))
        server.flush()
    for copy in [*copies, "backup"]:
        before = rows_of(copy)
        serve(out=copy).close()
        assert before == rows_of(copy)
        assert (list(ratings_in_files(copy)), earlier_values(before[ids[0]])) == (
            ids,
            [("reward", 1, None)],
        )


def test_a_flush_is_on_the_disk_before_its_entries_leave_the_journal(serve, monkeypatch):
    server, unsynced, dropped = serve(), set(), []
    respond_to(server, 1)
    rename, sync, drop = Path.replace, os.fsync, journal_module.Journal.drop_entries

    def renamed(path, target):
        assert not (unsynced and Path(target).name == "_manifest.json")
        unsynced.add(Path(target).parent.stat().st_ino)
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", renamed)
    monkeypatch.setattr(os, "fsync", lambda fd: (unsynced.discard(os.fstat(fd).st_ino), sync(fd)))
    monkeypatch.setattr(
        journal_module.Journal, "drop_entries", lambda *a: (dropped.append({*unsynced}), drop(*a))
    )
    server.flush()
    assert dropped == [set()]


def test_a_reader_makes_no_file_in_a_log_that_is_at_rest(serve):
    server = serve()
    ids = respond_to(server, 2)
    kill(server)
    before = sorted(Path("live").rglob("*"))
    assert (list(rows_of()), sorted(Path("live").rglob("*"))) == (ids, before)


def test_inspect_finds_a_stray_file_but_not_the_shard_of_a_flush(serve, monkeypatch):
    server, listing = serve(), os.scandir
    respond_to(server, 1)
    server.flush()
    once = [lambda: (respond_to(server, 1), server.flush())]

    def listed(path):
        if once and Path(path).name == "live":
            once.pop()()
        return listing(path)

    Path("live/mine.parquet").touch()
    monkeypatch.setattr(os, "scandir", listed)
    (problem,) = cfl.inspect_log(cfl.InspectSettings(log="live")).problems
    assert ("mine.parquet" in problem, once) == (True, [])
