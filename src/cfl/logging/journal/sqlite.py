"""A journal in a file inside the log, for one server."""

import sqlite3
import uuid
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import sqlalchemy as sql

from cfl.errors import Outage
from cfl.logging.journal.database import WAIT_SECONDS, Database
from cfl.storage.folder import make_directory, sync_directory

IDENTITY = sql.Table("identity", sql.MetaData(), sql.Column("name", sql.Text, nullable=False))
# Up to format version 3, this table had every output of the last 30 days.
OLD_RESPONSES = "responses"


class SQLite(Database):
    def __init__(self, file: Path, writes: bool) -> None:
        self._file, self._writes, self.label = file.absolute(), writes, str(file)
        self.pool = sql.create_engine(
            "sqlite://", creator=self._connect, poolclass=sql.QueuePool, hide_parameters=True
        )
        if writes:
            make_directory(self._file.parent)

    def _connect(self) -> sqlite3.Connection:
        address = self._file.as_uri()
        if not self._writes:
            # With no server running, a reader must make no files: it may lack the right to.
            is_open = Path(f"{self._file}-wal").exists()
            address += "?mode=ro" if is_open else "?immutable=1"
        connection = sqlite3.connect(address, WAIT_SECONDS, check_same_thread=False, uri=True)
        if self._writes:
            for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
                connection.execute(f"PRAGMA {setting}")
        return connection

    def journal_name(self) -> str | None:
        with self.transaction() as connection:
            if not sql.inspect(connection).has_table(IDENTITY.name):
                return None
            return connection.scalar(IDENTITY.select())

    def set_up(self, entries: sql.Table, is_new: bool) -> None:
        if self.journal_name() is None:
            with self.transaction() as connection:
                IDENTITY.create(connection, checkfirst=True)
                connection.execute(IDENTITY.insert(), {"name": uuid.uuid4().hex})
            sync_directory(self._file.parent)
        with self.transaction() as connection:
            is_old = sql.inspect(connection).has_table(OLD_RESPONSES)
        if is_old:
            # The table goes last, so that a run that is killed on the way starts again.
            for command in (
                f"DELETE FROM {OLD_RESPONSES}",
                "VACUUM",
                f"DROP TABLE {OLD_RESPONSES}",
            ):
                with self.transaction() as connection:
                    connection.exec_driver_sql(command)

    def writer_lock(self, wait_seconds: float) -> AbstractContextManager[None]:
        """The log is on the same disk, so its own lock is enough."""
        return nullcontext()

    def empty(self, connection: sql.Connection, table: sql.Table) -> None:
        """`secure_delete` fills the freed pages with zeros."""
        connection.execute(table.delete())

    def erase_history(self) -> None:
        with self.transaction() as connection:
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        if is_blocked:
            raise Outage(f"Another program is reading {self.label}. End it, and try again.")
