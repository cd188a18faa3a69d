"""Finding a log's journal. SQLAlchemy and the driver load only for a log that has one."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from cfl.errors import CflError
from cfl.logging.store import JOURNAL_FOLDER, Log, SharedJournal
from cfl.storage.folder import Folder

if TYPE_CHECKING:
    from cfl.logging.journal.journal import Journal

JOURNAL_FILE = "journal.sqlite"


def journal_of(log: Log, writes: bool) -> Journal | None:
    if shared := log.manifest.shared_journal:
        return None if is_copy(log) else shared_journal(shared, is_typed=False)
    if log.folder.is_local and log.folder.has(f"{JOURNAL_FOLDER}/{JOURNAL_FILE}"):
        return local_journal(log.folder, writes)
    return None


def is_copy(log: Log) -> bool:
    """Whether the journal that it names belongs to a log in another place."""
    shared = log.manifest.shared_journal
    return shared is not None and shared.home != log.folder.place


def local_journal(folder: Folder, writes: bool = True) -> Journal:
    from cfl.logging.journal.journal import Journal
    from cfl.logging.journal.sqlite import SQLite

    return Journal(SQLite(Path(folder.path, JOURNAL_FOLDER, JOURNAL_FILE), writes))


def shared_journal(shared: SharedJournal, is_typed: bool) -> Journal:
    """`is_typed` says that the user gave its address, and not just the log."""
    from cfl.logging.journal.journal import Journal

    if not is_typed:
        _postgres().check_remembered(shared.address)
    return Journal(_postgres().Postgres(shared.address, shared.name))


def checked_address(address: str) -> str:
    return str(_postgres().checked_address(address))


def _postgres() -> ModuleType:
    try:
        from cfl.logging.journal import postgres
    except ImportError:
        raise CflError(
            "A journal in PostgreSQL needs the postgres extra: pip install 'psycopg[binary]'"
        ) from None
    return postgres
