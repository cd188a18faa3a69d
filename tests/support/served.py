"""What the tests of served logs share."""

import json
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd

import cfl
from cfl.logging.current import open_log
from cfl.logging.journal.journal import Journal
from cfl.storage.folder import Folder

DAY = 24 * 3600
LISTED = [cfl.Candidate("un", -1.0), cfl.Candidate("deux", -2.0)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def skip_ahead(monkeypatch, seconds):
    """Set the wall clock forward, so that what is stored seems that much older."""
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


def kill(server):
    """Let go of the log with no last flush."""
    server._closer.detach()
    server.log.release()


def timed_flush(server):
    server.log.flush_when_due()


def rows_of(log="live"):
    """As cfl's own commands see them, by id."""
    rows = [row for table in open_log(log).tables() for row in table.to_pylist()]
    assert len(rows) == len({row["id"] for row in rows})
    return {row["id"]: row for row in rows}


def earlier_values(row):
    return [
        (one["column"], json.loads(one["value"]), one["by"]) for one in row["cfl_replaced"] or ()
    ]


def ratings_in_files(log="live"):
    """By id, as both pandas and DuckDB read them."""
    if not list(Path(log).glob("*.parquet")):
        return {}
    frame = pd.read_parquet(log)
    pairs = [(id, None if pd.isna(r) else r) for id, r in zip(frame.id, frame.reward, strict=True)]
    assert duckdb.connect().sql(f"select id, reward from '{log}/*.parquet'").fetchall() == pairs
    assert frame["id"].is_unique
    return dict(pairs)


def join(log="live", repeats="refuse", reward_range=None, **columns):
    """Import a table whose columns are named after their roles."""
    roles = {name: name for name in columns}
    frame = pd.DataFrame(columns)
    settings = cfl.ImportSettings(
        files=frame, **roles, repeats=repeats, reward_range=reward_range, out=log
    )
    return cfl.import_log(settings)


def files_with(text, *folders):
    """In any file, also within Parquet's compressed pages."""

    def content(file):
        if file.suffix == ".parquet":
            return repr(pd.read_parquet(file).to_dict()).encode()
        return file.read_bytes()

    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in files if text.encode() in content(file)]


@contextmanager
def copies_at_each_step(monkeypatch, log="live"):
    """The log as a kill would leave it before each write to its files or its journal."""
    copies = []

    def noting(original):
        def step(*arguments, **named):
            copies.append(shutil.copytree(log, f"killed-{len(copies)}"))
            return original(*arguments, **named)

        return step

    with monkeypatch.context() as patch:
        for owner, name in [(Folder, "write"), (Folder, "move"), (Folder, "remove")]:
            patch.setattr(owner, name, noting(getattr(owner, name)))
        patch.setattr(Journal, "transaction", noting(Journal.transaction))
        yield copies
    assert len(copies) > 5
