"""The one process that may change a log, and how it keeps the log's journal in step."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from cfl.errors import Outage, warn
from cfl.logging.journal import summaries
from cfl.logging.journal.entries import Batch
from cfl.logging.journal.opening import journal_of
from cfl.logging.journal.transfer import add_batch, fold_late_feedback, has_much_late_feedback
from cfl.logging.store import Log, Manifest
from cfl.logging.update import LogUpdate, changing
from cfl.records import Location
from cfl.storage.folder import Folder
from cfl.storage.formats import LOG
from cfl.storage.locks import Check, sole_writer

if TYPE_CHECKING:
    from cfl.logging.journal.journal import Journal

# A server writes to its log every minute, so writers wait this long for each other.
TURN_SECONDS = 30.0
# In an object store, the next writer waits this long for one that has died on another machine.
LEASE_SECONDS = 24.0


class Writer:
    def __init__(self, folder: Folder, journal: Journal | None, check_lock: Check) -> None:
        self.folder, self.journal, self.check_lock = folder, journal, check_lock

    def change(self) -> AbstractContextManager[LogUpdate]:
        return changing(self.folder, self.check_lock)

    def settled_log(self) -> Log | None:
        """The log, once any change that was left half done has been finished."""
        with self.change() as change:
            return change.log

    def _manifest(self) -> Manifest:
        return Log(self.folder.url).manifest

    def flush(self, whole: bool = True) -> None:
        """Move the journal's entries to the log's files. If `whole`, all go into the shards."""
        if (log := self.settled_log()) is None:
            return
        if self.journal is not None and not is_in_step(self.journal, log.manifest):
            self._start_journal_anew(self.journal)
            return
        self.take_entries(self.journal, whole)
        if self.journal is not None:
            self.resume_feedback()
            self.journal.drop_summaries(summaries.oldest_time())

    def take_entries(self, journal: Journal | None, whole: bool = True, drops: bool = True) -> None:
        """`flush` for a journal that is known to be in step, or that the log is leaving."""
        if journal is not None:
            moved = self._manifest().journals.get(journal.name, 0)
            for entries in journal.batches(moved, journal.newest()):
                with self.change() as change:
                    assert change.log is not None
                    batch, moved = Batch(entries, change.log.manifest.kept), entries[-1].number
                    if batch.unreadable:
                        journal.set_aside(batch.unreadable)
                        warn(f"{len(batch.unreadable):,} entries of the journal cannot be read.")
                    add_batch(change, batch, journal.name, moved)
            if drops:
                journal.set_state(moved=moved)
                journal.drop_entries(moved)
        manifest = self._manifest()
        if manifest.late and (whole or has_much_late_feedback(manifest)):
            with self.change() as change:
                fold_late_feedback(change)

    def pause_feedback(self) -> None:
        """Before a change to rows that servers check feedback against.

        If this process dies, the next flush finds out whether the change was made.
        """
        if self.journal is not None:
            self.journal.set_state(is_paused=True)

    def waiting_feedback(self) -> pa.Table:
        """The ids that have got feedback since the last flush."""
        batches = self.journal.batches(0, self.journal.newest()) if self.journal else ()
        given = (entry for entries in batches for entry in entries if entry.kind == "feedback")
        return pa.table({"id": pa.array([json.loads(e.body)["id"] for e in given], pa.string())})

    def resume_feedback(self, changed: Iterable[pa.Table] = ()) -> None:
        """Tell the journal of the log as it is now, with these rows whose feedback has changed."""
        if self.journal is None:
            return
        for table in changed:
            self.journal.put_summaries(summaries.summaries_of(table))
        log = Log(self.folder.url)
        self.check_lock()
        with self.journal.transaction() as transaction:
            columns = transaction.state.parsed_columns()
            columns.learn_of(log.manifest.kept, log.manifest.systems, bool(log.rows))
            transaction.set_columns(columns)
            transaction.set_state(steps=len(log.manifest.history), is_paused=False, is_closed=False)

    def _start_journal_anew(self, journal: Journal) -> None:
        """For a journal that is new or restored, or after an import or a forget was killed."""
        moved = self._manifest().journals.get(journal.name, 0)
        with journal.transaction() as transaction:
            if transaction.state.moved > moved:
                warn(
                    f"{self.folder} is older than its journal. The rows that were moved to it "
                    "since this copy was made are not in it."
                )
            last = max(transaction.state.last, moved)
            transaction.set_state(last=last, steps=None, is_paused=True)
        self.take_entries(journal)
        journal.drop_summaries(last)
        if self._manifest().forgotten:
            journal.scrub()
        self.resume_feedback(Log(self.folder.url).tables(summaries.COLUMNS))


def is_in_step(journal: Journal, manifest: Manifest) -> bool:
    """Whether the journal knows of every row and all the feedback that the log's files hold."""
    state, moved = journal.state(), manifest.journals.get(journal.name, 0)
    if state.steps is None or state.steps > len(manifest.history):
        return False
    if any(step["command"] != "serve" for step in manifest.history[state.steps :]):
        return False
    # A flush may have been killed between its manifest and its report to the journal.
    return state.moved == moved or (state.moved < moved and journal.has_entry(moved))


@contextmanager
def locked(folder: Folder, journal: Journal | None, wait_seconds: float) -> Iterator[Writer]:
    """The database elects the writer. The folder's own lock holds even if that restarts."""
    with ExitStack() as locks:
        if journal is not None:
            locks.enter_context(journal.database.writer_lock(wait_seconds))
        check_lock = locks.enter_context(sole_writer(folder, wait_seconds, LEASE_SECONDS))
        if journal is not None:
            journal.set_up()
        yield Writer(folder, journal, check_lock)


@contextmanager
def writing(location: Location) -> Iterator[Writer]:
    """For a command. There need be no log in that place yet."""
    folder = Folder(location)
    log = Log(location) if folder.has(LOG.header) else None
    is_served = log is not None and log.manifest.written_by == "serve"
    with ExitStack() as opened:
        if journal := journal_of(log, writes=True) if log else None:
            opened.enter_context(closing(journal))
        writer = opened.enter_context(locked(folder, journal, TURN_SECONDS if is_served else 0))
        if log and Log(location).manifest.shared_journal != log.manifest.shared_journal:
            raise Outage(f"{folder} has just got another journal. Run the command again.")
        yield writer
