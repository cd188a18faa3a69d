"""Finding a log's journal. SQLAlchemy and the driver load only for a log that has one."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from cfl.errors import CflError
from cfl.logging.manifest import JOURNAL_FOLDER, SharedJournal
from cfl.logging.store import Log
from cfl.storage.folder import Folder

if TYPE_CHECKING:
    from cfl.logging.journal.journal import Journal

JOURNAL_FILE = "journal.sqlite"


def open_journal_of(log: Log, writes: bool) -> Journal | None:
    """Open the log's journal, or give None if it has none of its own."""
    if shared := log.manifest.shared_journal:
        return None if is_copy(log) else open_shared_journal(shared, is_trusted=False)
    if log.folder.is_local and log.folder.has(f"{JOURNAL_FOLDER}/{JOURNAL_FILE}"):
        return open_local_journal(log.folder, writes)
    return None


def is_copy(log: Log) -> bool:
    """Say whether the journal that the log names belongs to a log in another place."""
    shared = log.manifest.shared_journal
    return shared is not None and shared.home != log.folder.place


def open_local_journal(folder: Folder, writes: bool = True) -> Journal:
    from cfl.logging.journal.journal import Journal
    from cfl.logging.journal.sqlite import SQLite

    return Journal(SQLite(Path(folder.path, JOURNAL_FOLDER, JOURNAL_FILE), writes))


def open_shared_journal(shared: SharedJournal, is_trusted: bool) -> Journal:
    """Open a journal in PostgreSQL. Its address `is_trusted` if the user gave it, not the log."""
    from cfl.logging.journal.journal import Journal

    if not is_trusted:
        _postgres().check_remembered(shared.address)
    return Journal(_postgres().Postgres(shared.address, shared.name))


def checked_address(address: str) -> str:
    """Give the value of `--journal` in its standard form, or refuse it."""
    return str(_postgres().checked_postgres_address(address))


def _postgres() -> ModuleType:
    try:
        from cfl.logging.journal import postgres
    except ImportError:
        raise CflError(
            "A journal in PostgreSQL needs the postgres extra: pip install 'psycopg[binary]'"
        ) from None
    return postgres
