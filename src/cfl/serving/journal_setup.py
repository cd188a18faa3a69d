"""Making a server's log, and giving it the journal that was asked for."""

import uuid
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from cfl.errors import CflError, Outage, warn
from cfl.logging.journal.connecting import (
    checked_address,
    is_copy,
    open_journal_of,
    open_local_journal,
    open_shared_journal,
)
from cfl.logging.manifest import JOURNAL_FOLDER, Manifest, SharedJournal
from cfl.logging.store import Log
from cfl.logging.writing import WRITER_WAIT_SECONDS, Writer, lock_log
from cfl.settings.shipping import ServeSettings
from cfl.storage.folder import Folder
from cfl.storage.formats import LOG, is_log
from cfl.storage.locks import InUse, sole_writer

if TYPE_CHECKING:
    from cfl.logging.journal.journal import Journal

ELSEWHERE = "Serve into another --out: learn takes several logs."


def existing_log(settings: ServeSettings) -> Log | None:
    """Give the log in `--out`, if there is one, and refuse bad settings before a model loads."""
    if settings.journal is not None:
        checked_address(settings.journal)
    if settings.out is None:
        if settings.journal is not None:
            raise CflError("A journal is for a log. Name that with --out.")
        return None
    log = Log(settings.out) if is_log(settings.out) else None
    if log and log.manifest.written_by != "serve":
        raise CflError(f"{log} is a log that no server wrote. {ELSEWHERE}")
    is_shared = settings.journal or (log and log.manifest.shared_journal and not is_copy(log))
    if not (is_shared or Folder(settings.out).is_local):
        raise CflError(
            "A server keeps its journal in --out, so that must be on a local disk. Or give "
            "--journal postgresql://HOST/DATABASE."
        )
    return log


def open_journal(folder: Folder, address: str | None, opened: ExitStack) -> "Journal":
    """Open the log's journal at this address or, with none, the one that the log has.

    The log is made if there is none. The journal stays open as long as `opened`.
    """
    address = address and checked_address(address)
    if not folder.has(LOG.header):
        if address is not None:
            # A database that cannot be reached is to leave no folder behind.
            with closing(
                open_shared_journal(SharedJournal(address, "", ""), is_trusted=True)
            ) as probe:
                probe.exists()
        with lock_log(folder, None, WRITER_WAIT_SECONDS) as writer, writer.change() as change:
            if change.log is None:
                change.commit(Manifest("deterministic", "one", [], history=[{"command": "serve"}]))
    log = Log(folder.url)
    while not _has_journal(log, address):
        _change_journal(log, address)
        log = Log(folder.url)
    shared = log.manifest.shared_journal
    if shared is None:
        _lock_local_journal(folder, opened)
        journal = open_local_journal(folder)
    else:
        journal = open_shared_journal(shared, is_trusted=address is not None)
    return opened.enter_context(closing(journal))


def _has_journal(log: Log, address: str | None) -> bool:
    shared = log.manifest.shared_journal
    if shared is None:
        return address is None
    return not is_copy(log) and address in (None, shared.address)


def _lock_local_journal(folder: Folder, opened: ExitStack) -> None:
    try:
        opened.enter_context(sole_writer(folder / JOURNAL_FOLDER))
    except InUse:
        raise CflError(
            f"{folder} is in use by another server. For several to share a log, stop that one, "
            "and give each --journal postgresql://HOST/DATABASE."
        ) from None


def _change_journal(log: Log, address: str | None) -> None:
    """Give the log a journal at this address, or a local one. The old one's entries move first."""
    folder, earlier = log.folder, log.manifest.shared_journal
    new = SharedJournal(address, uuid.uuid4().hex, folder.place) if address else None
    with ExitStack() as opened:
        writer = opened.enter_context(lock_log(folder, None, WRITER_WAIT_SECONDS))
        if Log(folder.url).manifest.shared_journal != earlier:
            # Another server has started at the same time.
            return
        if earlier and new and not is_copy(log) and _is_same_journal_at(log, earlier, new.address):
            new = replace(earlier, address=new.address)
        else:
            if new is not None:
                with closing(open_shared_journal(new, is_trusted=True)) as journal:
                    journal.set_up()
            if earlier and is_copy(log):
                _copy_entries_of_original(writer, earlier, address)
            elif old := open_journal_of(log, writes=True):
                _drain_and_close(writer, opened.enter_context(closing(old)), opened)
        with writer.change() as change:
            change.commit(replace(change.existing_log.manifest, shared_journal=new))
        folder.remove(JOURNAL_FOLDER)


def _copy_entries_of_original(writer: Writer, original: SharedJournal, address: str | None) -> None:
    """A log that was moved, or restored elsewhere, gets what waits. The original may still run."""
    try:
        with closing(
            open_shared_journal(original, is_trusted=address == original.address)
        ) as journal:
            if journal.exists():
                writer.move_entries(journal, drops=False)
    except Outage as outage:
        warn(f"{outage} {writer.folder} is a copy, and starts without what may wait there.")


def _is_same_journal_at(log: Log, earlier: SharedJournal, address: str) -> bool:
    """Whether the same journal is now at the new address, and no longer at the old."""
    try:
        with closing(open_shared_journal(earlier, is_trusted=False)) as old:
            has_servers = old.database.has_servers()
    except Outage as outage:
        with closing(
            open_shared_journal(replace(earlier, address=address), is_trusted=True)
        ) as moved:
            if moved.exists():
                return True
        raise Outage(
            f"{outage} It may hold rows of {log}. If it is gone for good, move the log to another "
            "folder, and serve that."
        ) from None
    if has_servers:
        raise CflError(
            f"{log} is served with --journal {earlier.address}. Give that, or stop them."
        )
    return False


def _drain_and_close(writer: Writer, journal: "Journal", opened: ExitStack) -> None:
    if Log(writer.folder.url).manifest.shared_journal is None:
        _lock_local_journal(writer.folder, opened)
    journal.set_up()
    journal.set_state(is_closed=True, steps=None)
    writer.move_entries(journal)
    journal.drop_summaries(journal.state().last)
    journal.scrub()
