"""A journal in PostgreSQL, which several servers share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import sqlalchemy as sql
from psycopg.conninfo import conninfo_to_dict

from cfl.errors import CflError, Outage
from cfl.logging.journal.database import WAIT_SECONDS, Database
from cfl.runtime.hosts import is_loopback_host
from cfl.storage.formats import digest
from cfl.storage.locks import InUse

# A database or a client that has gone is noticed within seconds, and its locks are freed.
CLIENT_SETTINGS: dict[str, Any] = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "client_encoding": "UTF8",
    "fallback_application_name": "cfl",
}
SESSION_SETTINGS = f"""
SET lock_timeout = '{WAIT_SECONDS}s';
SET idle_in_transaction_session_timeout = '{WAIT_SECONDS // 2}s';
SET default_transaction_isolation = 'read committed';
SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# The settings that say where a connection goes, and the variables that do.
DESTINATIONS = {"host": "PGHOST", "hostaddr": "PGHOSTADDR", "service": "PGSERVICE"}
NO_ADDRESS = "--journal takes an address such as postgresql://HOST/DATABASE."


def checked_postgres_address(address: str) -> str:
    """Give the address in its standard form, and refuse one that has a password."""
    scheme, _, rest = address.partition("://")
    address = f"postgresql://{rest}"
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise CflError(NO_ADDRESS)
    if any("password" in name or "secret" in name for name in _settings_in(address)):
        raise CflError("Leave the password out of --journal, and put it in PGPASSWORD or .pgpass.")
    return address


def check_remembered(address: str) -> None:
    """Refuse an address from a manifest unless it is local, or the environment names it too.

    A log may come from someone else, so its word alone sends no password off this machine.
    """
    settings = _settings_in(address)
    for name, variable in DESTINATIONS.items():
        named = str(settings.get(name, ""))
        is_local = name != "service" and all(map(_is_local, named.split(",")))
        if named and not is_local and named != os.environ.get(variable):
            raise Outage(
                f"The log remembers the journal {address}, which would get your password. If you "
                f"trust it, set {variable}={named}."
            )


def _settings_in(address: str) -> dict[str, Any]:
    try:
        return conninfo_to_dict(address)
    except psycopg.Error:
        # The library's complaint would quote the address, with any password in it.
        raise CflError(NO_ADDRESS) from None


def _is_local(host: str) -> bool:
    """A path names the folder of a Unix socket."""
    return host.startswith("/") or is_loopback_host(host)


class Postgres(Database):
    def __init__(self, address: str, name: str) -> None:
        self.label, self._name = address, name
        self.prefix = f"cfl_{digest(name)[:12]}_"
        # Advisory locks are named by numbers.
        self._writer_key = int(digest(name)[:15], 16)
        self._servers_key = self._writer_key + 1
        self._announcing_session: sql.Connection | None = None
        self.pool = sql.create_engine(
            "postgresql+psycopg://", creator=self._connect, pool_pre_ping=True, hide_parameters=True
        )

    def _connect(self) -> psycopg.Connection:
        connection = psycopg.connect(**CLIENT_SETTINGS | _settings_in(self.label))
        connection.execute(SESSION_SETTINGS)
        connection.commit()
        return connection

    def _session(self) -> sql.Connection:
        """A connection of its own, whose locks end when it is closed or its process dies."""
        connection = self.pool.connect().execution_options(isolation_level="AUTOCOMMIT")
        connection.detach()
        return connection

    def journal_name(self) -> str:
        return self._name

    def set_up(self, entries: sql.Table, is_new: bool) -> None:
        if not is_new:
            return
        with self.transaction() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise CflError(f"{self.label} stores text as {encoding}. Use a database in UTF8.")
            # The planner's statistics would keep samples of the users' text.
            connection.exec_driver_sql(f"ALTER TABLE {entries.name} ALTER body SET STATISTICS 0")

    @contextmanager
    def writer_lock(self, wait_seconds: float) -> Iterator[None]:
        with self.failures_as_outages():
            session = self._session()
        try:
            with self.failures_as_outages():
                self._wait_for_lock(session, wait_seconds)
            yield
        finally:
            _close_session(session)

    def _wait_for_lock(self, session: sql.Connection, wait_seconds: float) -> None:
        session.exec_driver_sql(f"SET lock_timeout = {max(round(wait_seconds * 1000), 1)}")
        try:
            session.exec_driver_sql(f"SELECT pg_advisory_lock({self._writer_key})")
        except sql.exc.OperationalError as error:
            if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                raise InUse.by_another_process("The log") from None
            raise

    def empty(self, connection: sql.Connection, table: sql.Table) -> None:
        connection.exec_driver_sql(f"TRUNCATE {table.name}")

    def announce_server(self) -> None:
        with self.failures_as_outages():
            if self._announcing_session is None or self._announcing_session.invalidated:
                self._announcing_session = self._session()
            self._announcing_session.exec_driver_sql(
                f"SELECT pg_advisory_lock_shared({self._servers_key})"
            )

    def has_servers(self) -> bool:
        with self.transaction() as connection:
            query = f"SELECT pg_try_advisory_xact_lock({self._servers_key})"
            return not connection.exec_driver_sql(query).scalar()

    def close(self) -> None:
        if self._announcing_session is not None:
            _close_session(self._announcing_session)
        super().close()


def _close_session(session: sql.Connection) -> None:
    """The database would free its locks too, but only a moment after the next writer has asked."""
    with suppress(sql.exc.SQLAlchemyError):
        session.exec_driver_sql("SELECT pg_advisory_unlock_all()")
    session.close()
