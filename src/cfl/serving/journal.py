"""What a server has acknowledged, in SQLite, until it is in the log's shards."""

import json
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cfl.errors import Outage

FEEDBACK_DAYS = 30
ENTRIES_AT_ONCE, BYTES_AT_ONCE = 65_536, 32 << 20
TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS identity (name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS responses (
    id TEXT NOT NULL UNIQUE, time REAL NOT NULL, y TEXT NOT NULL, feedback TEXT NOT NULL);
"""
EntryKind = Literal["row", "feedback", "columns"]


@dataclass(frozen=True)
class Entry:
    number: int
    kind: EntryKind
    body: str
    """One line of JSON."""


class Journal:
    """`entries` wait for the log. `responses` stay longer, so that feedback can be checked."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / "journal.sqlite", threading.RLock()
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        with self.transaction():
            self._database.executescript(TABLES)
            if (stored := self._database.execute("SELECT name FROM identity").fetchone()) is None:
                stored = (uuid.uuid4().hex,)
                self._database.execute("INSERT INTO identity VALUES (?)", stored)
        self.name: str = stored[0]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """`add`, `remember`, `recall` and `amend` belong in one. It ends on the disk."""
        try:
            with self._lock, self._database:
                yield
        except sqlite3.Error as error:
            raise Outage(f"{self._path} cannot be used: {error}.") from None

    def add(self, kind: EntryKind, body: dict[str, Any]) -> None:
        entry = kind, json.dumps(body, ensure_ascii=False, allow_nan=False)
        self._database.execute("INSERT INTO entries (kind, body) VALUES (?, ?)", entry)

    def remember(self, id: str, output: str) -> None:
        row = id, time.time(), output
        self._database.execute("INSERT INTO responses VALUES (?, ?, ?, '{}')", row)

    def recall(self, id: str) -> tuple[str, dict[str, Any]] | None:
        """A response's output, and the feedback that it has."""
        query = "SELECT y, feedback FROM responses WHERE id = ?"
        found = self._database.execute(query, [id]).fetchone()
        return found and (found[0], json.loads(found[1]))

    def amend(self, id: str, feedback: dict[str, Any]) -> None:
        query = "UPDATE responses SET feedback = ? WHERE id = ?"
        self._database.execute(query, [json.dumps(feedback), id])

    def waiting(self) -> int:
        with self.transaction():
            query = "SELECT (SELECT max(number) FROM entries) - min(number) + 1 FROM entries"
            return self._database.execute(query).fetchone()[0] or 0

    def after(self, number: int) -> tuple[list[Entry], bool]:
        """The next entries, and whether more may follow."""
        entries, size = list[Entry](), 0
        query = "SELECT * FROM entries WHERE number > ? ORDER BY number LIMIT 256"
        while len(entries) < ENTRIES_AT_ONCE and size < BYTES_AT_ONCE:
            # In small steps, since requests wait for each.
            with self.transaction():
                some = [Entry(*row) for row in self._database.execute(query, [number])]
            entries += some
            if len(some) < 256:
                return entries, False
            number, size = some[-1].number, size + sum(len(entry.body) for entry in some)
        return entries, True

    def forget(self, last: int) -> None:
        """Drop the entries that the log holds, and the responses that are too old for feedback."""
        oldest = time.time() - FEEDBACK_DAYS * 24 * 3600
        for table, column, limit in (("entries", "number", last), ("responses", "time", oldest)):
            first = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT 1024"
            query, dropped = f"DELETE FROM {table} WHERE rowid IN ({first}) AND {column} <= ?", 1
            while dropped:
                with self.transaction():
                    dropped = self._database.execute(query, [limit]).rowcount

    def close(self) -> None:
        with self._lock:
            self._database.close()
