"""`cfl forget`, and `--where` on a log."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from support.chat_server import ChatServer
from support.files import STORED
from support.served import (
    LISTED,
    copies_at_each_step,
    files_with,
    join,
    kill,
    rows_of,
    timed_flush,
    wait_until,
)
from support.toy import write_lines

import cfl
from cfl.learners.outcome import REGRESSION
from cfl.logging.corpus import Corpus
from cfl.logging.store import Log
from cfl.storage.caches import Cache

ROWS = {
    "id": ["1", "2", "3", "4"],
    "x": ["mine", "Zoe\u0308's", "other", "nobody's"],
    "y": "output",
    "user": ["Ann", "ann", "42", None],
    "price": [1.1, 2.0, 2.5, None],
    "day": ["2026-09-30 23:59", "1 Oct 2026", "2026-10-02", None],
}
IMPORT = ["import", "rows.csv", "--id=id", "--x=x", "--y=y", "--out=live"]


@pytest.fixture
def imported(run):
    pd.DataFrame(ROWS).to_csv("rows.csv")
    run(*IMPORT, "--keep=user", "--keep=price", "--keep=day")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CFL_CACHE", str(tmp_path / "cache"))


def forget(log="live", **which):
    return cfl.forget(cfl.ForgetSettings(log=log, **which))


@pytest.mark.parametrize(
    ("words", "left"),
    [
        (["--where", "user=Ann"], "234"),
        (["--where", "User = 42"], "124"),
        (["--where", "user!=ANN"], "12"),
        (["--where", "price=1.10"], "234"),
        (["--where", "price>=2", "--where", "user=ann"], "134"),
        (["--where", "day<2026-10-01"], "234"),
        (["--where", "day<=2026-10-01"], "34"),
        (["--where", "x=Zo\u00eb's"], "134"),
        (["--id", "2.0", "--id", "3"], "14"),
        (["--ids", "ids.txt"], "23"),
        (["--where", "x!=none"], ""),
    ],
)
def test_the_rows_that_are_named_go_and_no_import_brings_them_back(imported, run, words, left):
    Path("ids.txt").write_bytes(b"\xef\xbb\xbf1\r\n\r\n 4 \r\n")
    before = Log("live").manifest
    counted = json.loads(run("forget", "live", *words, "--dry-run", "--json").stdout)
    assert (counted["forgotten"], Log("live").manifest) == (4 - len(left), before)
    assert f"Removed {4 - len(left)} row" in run("forget", "live", *words).stdout
    assert "the log has forgotten" in " ".join(run(*IMPORT).stdout.split())
    assert "".join(rows_of()) == left
    assert "is sound" in run("inspect", "live").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Say which rows"),
        (["--where", "user="], "has no value"),
        (["--where", "day<01/10/2026"], "letter by letter"),
        (["--where", "user<2026-10-01"], "not a date"),
        (["--where", "client=1"], "has user, price, day"),
        (["--where", "cfl_time<2026-10-01"], "No row of live has a cfl_time"),
        (["--where", "cfl_time<90"], "a date or a time"),
        (["--ids", "empty.txt", "--where", "user=Ann"], "list of ids is empty"),
    ],
)
def test_a_slip_removes_nothing(imported, run, words, cause):
    Path("empty.txt").touch()
    run("forget", "live", *words, fails=cause)
    assert Log("live").rows == 4


def test_rows_that_stay_against_expectation_are_counted(imported, run):
    assert (
        "1 row whose value differs only in case" in run("forget", "live", where="user=Ann").stderr
    )
    assert "1 row with no value" in run("forget", "live", where="price<0").stderr


def test_an_id_can_be_forgotten_before_its_row_comes(imported):
    assert (forget(id="5").unknown_ids, forget(id="5").unknown_ids) == (1, 0)
    assert join(id=[5, 6], x="a", y="b").added == 1


def fill(server):
    """Secrets in a shard, a retired shard, late feedback, and the journal's past and present."""
    kept = []
    for stage in ("retired", "late", "waiting"):
        kept += [server.respond(f"plain {k}", LISTED, {"user": "u1"}).id for k in range(12)]
        # A long text takes pages of its own.
        listed = [cfl.Candidate(f"SECRET output {stage} " * (300 if stage == "late" else 1))]
        id = server.respond(f"SECRET source {stage}", listed, {"user": "SECRET"}).id
        if stage != "waiting":
            timed_flush(server)
        server.feedback(id, correction=f"SECRET correction {stage}", rater="SECRET")
        server.feedback(kept[-1], 1.0)
        if stage != "waiting":
            server.log.flush(merge_late=stage == "retired")
    places = {file.parts[1][:6] for file in files_with("SECRET", "live")}
    assert places >= {"part-0", "_retir", "_late-"}
    return kept, id


def test_a_served_log_keeps_no_trace_and_goes_on(serve, journal, request):
    server = serve(journal=journal)
    kept, id = fill(server)
    if journal:
        cluster = request.getfixturevalue("cluster")
        with server.log.journal.database.transaction() as connection:
            connection.exec_driver_sql("ANALYZE; CHECKPOINT")
        assert files_with("SECRET source", cluster.data / "base")
    assert forget(where="user=SECRET", dry_run=True).forgotten == 3
    assert forget(where="user=SECRET").forgotten == 3
    assert files_with("SECRET", "live", *[cluster.data / "base"] if journal else []) == []
    with pytest.raises(cfl.CflError, match="No response"):
        server.feedback(id, correction="SECRET again")
    assert server.feedback(kept[0], 0.0)
    assert (list(rows_of()), cfl.inspect_log(cfl.InspectSettings(log="live")).rated) == (kept, 4)


def test_a_killed_run_is_finished_by_the_next(serve, monkeypatch):
    server = serve()
    kept, _ = fill(server)
    kill(server)
    with copies_at_each_step(monkeypatch) as copies:
        forget(where="user=SECRET")
    for copy in copies:
        forget(copy, where="user=SECRET")
        assert (list(rows_of(copy)), files_with("SECRET", copy)) == (kept, [])


def test_a_time_selects_served_rows(serve):
    server = serve()
    server.respond("a", LISTED)
    moment = pd.Timestamp.now("Asia/Tokyo")
    new = server.respond("b", LISTED).id
    assert forget(where="cfl_time<2026-01-01").forgotten == 0
    assert forget(where=f"cfl_time<{moment.isoformat()}").forgotten == 1
    assert list(rows_of()) == [new]
    assert forget(where=f"cfl_time={rows_of()[new]['cfl_time'].date()}").forgotten == 1


def test_the_journal_of_format_version_3_keeps_no_trace(run):
    shutil.copytree(STORED / "served-v3", "live")
    assert files_with("good1", "live/_journal")
    assert forget(where="x=s1").forgotten == 1
    assert (files_with("good1", "live"), [r["x"] for r in rows_of().values()]) == ([], ["s2"])


def test_the_caches_lose_those_sources_and_keep_the_rest(serve, tmp_path, monkeypatch):
    upstream = ChatServer()
    server = serve(policy=upstream.address, model="toy", candidates=1)
    ids = [server.respond(source).id for source in ("s111", "s222")]
    with closing(sqlite3.connect("cache/lists.sqlite")) as old, old:
        old.execute("create table kept (key text unique, value blob)")
        old.execute("insert into kept values ('key', 'good111, from an earlier cfl')")
    encoded = Cache("encoder/any.sqlite", 9)
    encoded.get_or_compute(["one", "two"], ["s111 ", "s222"], lambda _: [b"good111", b"good222"])
    assert len(files_with("d111", "cache")) == 3
    # The server stands for one on another machine, whose cache the command cannot reach.
    with monkeypatch.context() as patch:
        patch.setattr("cfl.pipelines.forget.clear_caches", lambda _: None)
        forget(id=ids[0])
    wait_until(lambda: not files_with("d111", "cache"))
    server.close()
    upstream.stop()
    assert len(files_with("d222", "cache")) == 2
    forget(id=ids[1])
    assert files_with("d222", "cache") == []


def test_the_prepared_rows_of_that_log_go_and_those_of_another_stay(run, logs, reward_models):
    options = {"dm": reward_models["stochastic"], "steps": 1, "cache": "prepared"}
    run("learn", logs["deterministic"], **options, out="other")
    others = sorted(Path("prepared").iterdir())
    run("learn", shutil.copytree(logs["stochastic"], "live"), **options, out="model")
    assert len(list(Path("prepared").iterdir())) > len(others)
    forget(id=next(iter(rows_of())))
    assert sorted(Path("prepared").iterdir()) == others


def test_it_names_the_models_that_learned_from_the_rows(serve, run, toy, logs, tmp_path_factory):
    server, far = serve(explore=1.0), tmp_path_factory.mktemp("far") / "model"
    for k, (item, _) in enumerate(Corpus(**toy.test)):
        response = server.respond(item.text, item.candidates, {"team": "ab"[k % 2]})
        server.feedback(response.id, response.y.count("good") / len(response.y.split()))
    options = {"published": True, "steps": 2}
    cfl.learn(cfl.LearnSettings(logs="live", **options, out=far))
    cfl.learn(cfl.LearnSettings(logs="live", **options, where="team=b", out="of-team-b"))
    cfl.fit_dm(cfl.FitDmSettings(logs="live", out="dm"))
    shutil.copytree(far, "beside")
    server.swap(far)
    copy = f"live/{Log('live').manifest.policy_folder}"
    for _ in ("the run", "one after a kill"):
        named = {one.model: one.rows for one in forget(where="team=a").models}
        assert named == dict.fromkeys([copy, "beside", "dm", str(far)], 75)
    assert "of-team-b" in run("forget", "live", "--dry-run", where="team=b").stdout


def test_a_choice_among_engines_is_fitted_anew_without_the_forgotten_rows(serve):
    server, draw = serve(explore=1.0), random.Random(0)
    for k in range(300):
        listed = [cfl.Candidate(f"{name} {k}", system=name) for name in ("alpha", "beta")]
        response = server.respond(f"source {k}", listed, {"team": "aab"[k % 3]})
        server.feedback(response.id, 0.7 * (response.system == "beta") + 0.3 * draw.random())
    cfl.learn(cfl.LearnSettings(logs="live", out="before"))
    server.swap("before")
    part = cfl.learn(cfl.LearnSettings(logs="live", where="team=b", out="part"))
    forget(where="team=a")
    after = cfl.learn(cfl.LearnSettings(logs="live", out="after"))
    assert (part.fit, after.fit) == (REGRESSION, REGRESSION)


def test_a_day_that_is_logged_again_lacks_the_forgotten_rows(run, toy):
    run("log", **toy.write("more", 40, seed=4), shard_rows=20, alpha=1, out="live")
    first, *_ = rows_of()
    forget(id=first)
    run("log", **toy.write("more", 60, seed=4), shard_rows=20, alpha=1, out="live")
    assert (len(rows_of()), first in rows_of()) == (59, False)


def test_a_review_is_refused(run):
    files = {name: write_lines(Path(name), [f"{name} {k}" for k in range(3)]) for name in "abs"}
    run("review", policy=files["a"], baseline=files["b"], source=files["s"], out="review")
    run("forget", "review", where="x=s 1", fails="Delete the folder")


@pytest.fixture
def two_teams(run):
    """alpha is the better engine for team a, and beta for team b. Only team b has gamma."""
    rows = pd.DataFrame({"id": range(1200), "team": list("ab") * 600, "y": "output"})
    rows["x"] = [f"source {k}" for k in range(1200)]
    rows["engine"] = ["alpha", "alpha", "beta", "beta", "alpha", "gamma"] * 200
    is_best = rows["engine"] == rows["team"].map({"a": "alpha", "b": "beta"})
    rows["reward"] = 0.2 + 0.6 * is_best + rows["id"] % 7 / 50
    roles = {"id": "id", "x": "x", "y": "y", "system": "engine", "reward": "reward", "keep": "team"}
    for name, part in {"log": rows, "only-a": rows[rows["team"] == "a"]}.items():
        cfl.import_log(cfl.ImportSettings(files=part, **roles, out=name))


def test_where_gives_what_a_log_of_those_rows_alone_gives(two_teams, run):
    some = cfl.evaluate(cfl.EvaluateSettings(logs="log", where="team=a", systems=True))
    alone = cfl.evaluate(cfl.EvaluateSettings(logs="only-a", systems=True))
    assert (some.systems, some.rows, len(some.systems)) == (alone.systems, 600, 2)
    assert ("team=a" in some.assumed, "--where team=a" in some.next_command) == (True, True)
    assert cfl.learn(cfl.LearnSettings(logs="log", where="team=a", out="router")).rows == 600
    assert cfl.report(cfl.ReportSettings(logs="log", where="team=b", out="b.html")).rated == 600
    assert "where team=b" in Path("b.html").read_text()


@pytest.mark.parametrize(
    ("where", "cause"),
    [("reward>0.5", "would bias"), ("cfl_system=alpha", "would bias"), ("team=c", "where team=c")],
)
def test_where_refuses_what_would_mislead(two_teams, run, where, cause):
    run("evaluate", "log", "--systems", where=where, fails=cause)
