"""A journal's tables, and all the SQL on them.

`entries` are the rows and the feedback that wait for the log's files. `recent` has a summary of
each response that can still get feedback. `state` is one row, which every writer locks first. So
entries are committed in the order of their numbers, and one number says how many have been moved.
"""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sql

from cfl.errors import Outage
from cfl.logging.journal.database import WAIT_SECONDS, Database
from cfl.logging.journal.entries import UNREADABLE, EntryKind, JournalEntry
from cfl.logging.kept_columns import ServedColumns
from cfl.runtime.progress import chunks

ENTRIES_AT_ONCE, CHARACTERS_AT_ONCE = 65_536, 16 << 20
# Long jobs go in transactions of this many rows, since requests wait for each.
ROWS_PER_TRANSACTION = 1000
NUMBER = sql.BigInteger().with_variant(sql.Integer(), "sqlite")


@dataclass(frozen=True)
class JournalState:
    last: int
    """The highest number that an entry can have so far."""
    moved: int
    """The last entry that was reported to be in the log's files."""
    steps: int | None
    """The length of the log's `history` that `recent` reflects. None while it must be rebuilt."""
    is_paused: bool
    """Whether feedback must wait, because the log's rows are being changed."""
    is_closed: bool
    """Whether the log has gone on with another journal."""
    columns: str
    """A `ServedColumns` as JSON."""

    def parsed_columns(self) -> ServedColumns:
        return ServedColumns(**json.loads(self.columns))


def _as_state(rows: Sequence[Any]) -> JournalState:
    if not rows:
        raise Outage("The journal has been emptied. The next flush sets it up again.")
    return JournalState(*rows[0])


class Tables:
    def __init__(self, prefix: str) -> None:
        self.all = sql.MetaData()
        self.entries = sql.Table(
            f"{prefix}entries",
            self.all,
            sql.Column("number", NUMBER, primary_key=True, autoincrement=False),
            sql.Column("kind", sql.Text, nullable=False),
            sql.Column("body", sql.Text, nullable=False),
        )
        self.recent = sql.Table(
            f"{prefix}recent",
            self.all,
            sql.Column("id", sql.Text, primary_key=True),
            sql.Column("number", NUMBER, nullable=False, index=True),
            sql.Column("summary", sql.Text, nullable=False),
        )
        self.state = sql.Table(
            f"{prefix}state",
            self.all,
            sql.Column("last", NUMBER, nullable=False, default=0),
            sql.Column("moved", NUMBER, nullable=False, default=0),
            sql.Column("steps", sql.Integer),
            sql.Column("is_paused", sql.Boolean, nullable=False, default=False),
            sql.Column("is_closed", sql.Boolean, nullable=False, default=False),
            sql.Column("columns", sql.Text, nullable=False, default="{}"),
        )
        # Every request runs these, so they are built once.
        last, now = self.state.c.last, sql.bindparam("now", type_=NUMBER)
        newest_number = sql.case((last < now, now), else_=last) + sql.bindparam(
            "count", type_=NUMBER
        )
        self.take_numbers = self.state.update().values(last=newest_number)
        self.read_state = self.state.select()
        self.add_entries, self.add_recent = self.entries.insert(), self.recent.insert()
        has_id = self.recent.c.id == sql.bindparam("key")
        self.read_summary = sql.select(self.recent.c.summary).where(has_id)
        self.write_summary = self.recent.update().where(has_id)


class Transaction:
    """Has the lock on `state`. What it wrote is on the disk once it has ended."""

    def __init__(self, connection: sql.Connection, tables: Tables, count: int) -> None:
        self.connection, self._tables = connection, tables
        # Numbers follow the clock, so a journal that is restored from a backup repeats none.
        connection.execute(tables.take_numbers, {"now": time.time_ns() // 1000, "count": count})
        self.state = _as_state(connection.execute(tables.read_state).all())
        self._numbers = iter(range(self.state.last - count + 1, self.state.last + 1))

    def add(self, kind: EntryKind, bodies: Sequence[str]) -> None:
        rows = [{"number": next(self._numbers), "kind": kind, "body": body} for body in bodies]
        self.connection.execute(self._tables.add_entries, rows)

    def add_summaries(self, summaries: Iterable[tuple[str, int, Mapping[str, Any]]]) -> None:
        """Store summaries, each with its response's id and its time in microseconds."""
        rows = [
            {"id": id, "number": number, "summary": json.dumps(summary)}
            for id, number, summary in summaries
        ]
        self.connection.execute(self._tables.add_recent, rows)

    def read_summary(self, id: str) -> dict[str, Any] | None:
        summary = self.connection.scalar(self._tables.read_summary, {"key": id})
        return None if summary is None else dict(json.loads(summary))

    def update_summary(self, id: str, summary: Mapping[str, Any]) -> None:
        values = {"key": id, "summary": json.dumps(summary)}
        self.connection.execute(self._tables.write_summary, values)

    def set_state(self, **values: Any) -> None:
        self.connection.execute(self._tables.state.update().values(**values))

    def set_columns(self, columns: ServedColumns) -> None:
        self.set_state(columns=json.dumps(vars(columns)))


class Journal:
    def __init__(self, database: Database) -> None:
        self.database, self._tables = database, Tables(database.prefix)
        # Threads queue here, which is quicker than for a database's lock.
        self._thread_lock = threading.Lock()

    @cached_property
    def name(self) -> str:
        return self.database.journal_name() or ""

    def exists(self) -> bool:
        with self.database.transaction() as connection:
            return sql.inspect(connection).has_table(self._tables.state.name)

    def set_up(self) -> None:
        """Make whatever the journal lacks. Only the owner of the log's lock may."""
        tables = self._tables
        with self.database.transaction() as connection:
            tables.all.create_all(connection)
            is_new = connection.execute(tables.read_state).first() is None
        self.database.set_up(tables.entries, is_new)
        if is_new:
            with self.database.transaction() as connection:
                connection.execute(tables.state.insert())

    @contextmanager
    def transaction(self, entries: int = 0) -> Iterator[Transaction]:
        """Yield a transaction that has locked the journal, and may add this many `entries`."""
        if not self._thread_lock.acquire(timeout=WAIT_SECONDS):
            raise Outage(f"The journal {self.database.label} does not answer.")
        try:
            with self.database.transaction() as connection:
                yield Transaction(connection, self._tables, entries)
        finally:
            self._thread_lock.release()

    def set_state(self, **values: Any) -> None:
        with self.transaction() as transaction:
            transaction.set_state(**values)

    def state(self) -> JournalState:
        return _as_state(self._read(self._tables.read_state))

    def _read(self, query: sql.Select[*tuple[Any, ...]]) -> Sequence[Any]:
        with self.database.transaction() as connection:
            return connection.execute(query).all()

    def _aggregate(self, value: Any, *conditions: Any) -> int:
        query = sql.select(value).select_from(self._tables.entries).where(*conditions)
        return int(self._read(query)[0][0] or 0)

    def count_waiting(self) -> int:
        return self._aggregate(sql.func.count(), self._tables.entries.c.kind != UNREADABLE)

    def has_rows(self) -> bool:
        return bool(self._aggregate(sql.func.count(), self._tables.entries.c.kind == "row"))

    def count_unreadable(self) -> int:
        return self._aggregate(sql.func.count(), self._tables.entries.c.kind == UNREADABLE)

    def newest_number(self) -> int:
        return self._aggregate(sql.func.max(self._tables.entries.c.number))

    def longest_wait(self) -> float:
        """Give the age of the oldest entry, in seconds."""
        entries = self._tables.entries
        oldest = self._aggregate(sql.func.min(entries.c.number), entries.c.kind != UNREADABLE)
        return time.time() - oldest / 1e6 if oldest else 0.0

    def has_entry(self, number: int) -> bool:
        return bool(self._aggregate(sql.func.count(), self._tables.entries.c.number == number))

    def batches(self, after: int, up_to: int) -> Iterator[list[JournalEntry]]:
        """Yield the entries between these numbers, in order, in lists of bounded size."""
        entries, number = self._tables.entries, self._tables.entries.c.number
        sizes = sql.select(number, sql.func.length(entries.c.body)).order_by(number)
        while after < up_to:
            next_sizes = sizes.where(number > after, number <= up_to).limit(ENTRIES_AT_ONCE)
            end, characters = up_to, 0
            for entry_number, size in self._read(next_sizes):
                end = entry_number
                characters += size
                if characters >= CHARACTERS_AT_ONCE:
                    break
            query = entries.select().where(number > after, number <= end).order_by(number)
            if batch := [JournalEntry(*row) for row in self._read(query)]:
                yield batch
            after = end

    def mark_unreadable(self, numbers: Sequence[int]) -> None:
        """Set these entries aside. They are neither moved nor dropped, and block no others."""
        entries = self._tables.entries
        for chunk in chunks(numbers, ROWS_PER_TRANSACTION):
            with self.transaction() as transaction:
                update = entries.update().where(entries.c.number.in_(chunk)).values(kind=UNREADABLE)
                transaction.connection.execute(update)

    def drop_entries(self, up_to: int) -> None:
        entries = self._tables.entries
        self._drop(entries.c.number, entries.c.number <= up_to, entries.c.kind != UNREADABLE)

    def drop_summaries(self, up_to: int) -> None:
        self._drop(self._tables.recent.c.id, self._tables.recent.c.number <= up_to)

    def _drop(self, key: sql.Column[Any], *conditions: Any) -> None:
        next_keys = sql.select(key).where(*conditions).limit(ROWS_PER_TRANSACTION)
        while rows := self._read(next_keys):
            keys = [row[0] for row in rows]
            with self.transaction() as transaction:
                transaction.connection.execute(key.table.delete().where(key.in_(keys)))

    def drop_summaries_of(self, ids: Iterable[str]) -> None:
        recent = self._tables.recent
        for chunk in chunks(ids, ROWS_PER_TRANSACTION):
            with self.transaction() as transaction:
                transaction.connection.execute(recent.delete().where(recent.c.id.in_(chunk)))

    def replace_summaries(self, summaries: Iterable[tuple[str, int, Mapping[str, Any]]]) -> None:
        recent = self._tables.recent
        for chunk in chunks(summaries, ROWS_PER_TRANSACTION):
            with self.transaction() as transaction:
                ids = [id for id, *_ in chunk]
                transaction.connection.execute(recent.delete().where(recent.c.id.in_(ids)))
                transaction.add_summaries(chunk)

    def scrub(self) -> None:
        """Leave no trace of the entries that were dropped, or set aside. Only they had text."""
        entries = self._tables.entries
        with self.transaction() as transaction:
            connection = transaction.connection
            is_waiting = entries.c.kind != UNREADABLE
            waiting = connection.execute(entries.select().where(is_waiting)).mappings().all()
            self.database.empty(connection, entries)
            if waiting:
                connection.execute(self._tables.add_entries, list(map(dict, waiting)))
        self.database.erase_history()

    def close(self) -> None:
        self.database.close()
