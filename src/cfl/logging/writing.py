"""The one process that may change a log, and how it keeps the log's journal in sync."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from cfl.errors import Outage, warn
from cfl.logging.journal import summaries
from cfl.logging.journal.connecting import open_journal_of
from cfl.logging.journal.entries import ParsedEntries
from cfl.logging.late_feedback import LateFeedback, read_late_lines
from cfl.logging.manifest import Manifest
from cfl.logging.store import Log
from cfl.logging.update import LogUpdate, changing
from cfl.records import Location
from cfl.storage.folder import Folder
from cfl.storage.formats import LOG
from cfl.storage.locks import LockCheck, sole_writer

if TYPE_CHECKING:
    from cfl.logging.journal.journal import Journal

# A server writes to its log every minute, so writers wait this long for each other.
WRITER_WAIT_SECONDS = 30.0
# In an object store, the next writer waits this long for one that has died on another machine.
LEASE_SECONDS = 24.0
# Every reader merges the late feedback anew, so once there is this much a row, it joins the shards.
LATE_SHARE = 0.1


class Writer:
    """What the owner of a log's lock can do. `writing` and `lock_log` give one."""

    def __init__(self, folder: Folder, journal: Journal | None, check_lock: LockCheck) -> None:
        self.folder, self.journal, self.check_lock = folder, journal, check_lock

    def change(self) -> AbstractContextManager[LogUpdate]:
        return changing(self.folder, self.check_lock)

    def settled_log(self) -> Log | None:
        """Finish any change that was left half done, and give the log, or None if there is none."""
        with self.change() as change:
            return change.log

    def _manifest(self) -> Manifest:
        return Log(self.folder.url).manifest

    def _last_moved(self, journal: Journal) -> int:
        return self._manifest().journals.get(journal.name, 0)

    def flush(self, merge_late: bool = True) -> None:
        """Move the journal's entries to the log's files.

        Without `merge_late`, feedback on older rows may stay in files beside the shards.
        """
        log = self.settled_log()
        if log is None:
            return
        if self.journal is None:
            self.move_entries(None, merge_late)
        elif is_in_sync(self.journal, log.manifest):
            self.move_entries(self.journal, merge_late)
            self.resume_feedback()
            self.journal.drop_summaries(summaries.oldest_feedback_time())
        else:
            self._rebuild_journal(self.journal)

    def move_entries(
        self, journal: Journal | None, merge_late: bool = True, drops: bool = True
    ) -> None:
        """As `flush`, for a journal that is known to be in sync, or that the log is leaving.

        Without `drops`, the entries are copied, and stay in the journal.
        """
        if journal is not None:
            moved = self._last_moved(journal)
            for entries in journal.batches(moved, journal.newest_number()):
                moved = entries[-1].number
                with self.change() as change:
                    batch = ParsedEntries(entries, change.existing_log.manifest.kept)
                    if batch.unreadable:
                        journal.mark_unreadable(batch.unreadable)
                        warn(f"{len(batch.unreadable):,} entries of the journal cannot be read.")
                    _commit_entries(change, batch, journal.name, moved)
            if drops:
                journal.set_state(moved=moved)
                journal.drop_entries(moved)
        log = Log(self.folder.url)
        late = sum(file.rows for file in log.manifest.late)
        if late and (merge_late or late > LATE_SHARE * log.rows):
            with self.change() as change:
                _merge_late_feedback(change)

    def pause_feedback(self) -> None:
        """Make servers wait with feedback, before a change to the rows that they check it against.

        If this process dies, the next flush finds out whether the change was made.
        """
        if self.journal is not None:
            self.journal.set_state(is_paused=True)

    def ids_with_waiting_feedback(self) -> pa.Table:
        """Give a table of the ids that have got feedback since the last flush."""
        ids = []
        if self.journal is not None:
            for entries in self.journal.batches(0, self.journal.newest_number()):
                ids += [json.loads(e.body)["id"] for e in entries if e.kind == "feedback"]
        return pa.table({"id": pa.array(ids, pa.string())})

    def resume_feedback(self, changed: Iterable[pa.Table] = ()) -> None:
        """End any pause, and tell the journal of the log's state and of these `changed` rows."""
        if self.journal is None:
            return
        for table in changed:
            self.journal.replace_summaries(summaries.summaries_of(table))
        log = Log(self.folder.url)
        self.check_lock()
        with self.journal.transaction() as transaction:
            columns = transaction.state.parsed_columns()
            columns.include(log.manifest.kept, log.manifest.systems, bool(log.rows))
            transaction.set_columns(columns)
            transaction.set_state(steps=len(log.manifest.history), is_paused=False, is_closed=False)

    def _rebuild_journal(self, journal: Journal) -> None:
        """For a journal that is new or restored, or after an import or a forget was killed."""
        moved = self._last_moved(journal)
        with journal.transaction() as transaction:
            if transaction.state.moved > moved:
                warn(
                    f"{self.folder} is older than its journal. The rows that were moved to it "
                    "since this copy was made are not in it."
                )
            last = max(transaction.state.last, moved)
            transaction.set_state(last=last, steps=None, is_paused=True)
        self.move_entries(journal)
        journal.drop_summaries(last)
        if self._manifest().forgotten:
            journal.scrub()
        self.resume_feedback(Log(self.folder.url).tables(summaries.COLUMNS))


def _commit_entries(change: LogUpdate, batch: ParsedEntries, journal: str, last: int) -> None:
    """The same manifest records the `last` entry's number, so a kill doubles nothing."""
    manifest = batch.add_to(change.existing_log.manifest)
    feedback = LateFeedback(batch.feedback)
    if len(batch.rows):
        change.append(feedback.patch(batch.rows).applied_to(batch.rows))
    if late := feedback.unused_lines():
        change.add_late(late)
    change.commit(replace(manifest, journals=manifest.journals | {journal: last}))


def _merge_late_feedback(change: LogUpdate) -> None:
    """Write again each shard that has late feedback, for the tools that read only the shards."""
    log = change.existing_log
    for shard, patch in LateFeedback(read_late_lines(log)).patches(log):
        change.replace(shard, patch.applied_to(log.read_shard(shard)))
    change.late = []
    change.commit(log.manifest)


def is_in_sync(journal: Journal, manifest: Manifest) -> bool:
    """Say whether the journal knows of every row and all the feedback in the log's files."""
    state, moved = journal.state(), manifest.journals.get(journal.name, 0)
    if state.steps is None or state.steps > len(manifest.history):
        return False
    if any(step["command"] != "serve" for step in manifest.history[state.steps :]):
        return False
    # A flush may have been killed between its manifest and its report to the journal.
    return state.moved == moved or (state.moved < moved and journal.has_entry(moved))


@contextmanager
def lock_log(folder: Folder, journal: Journal | None, wait_seconds: float) -> Iterator[Writer]:
    """Yield the log's `Writer`, or raise InUse if another has the log after `wait_seconds`.

    The database elects the writer. The folder's own lock lasts even if the database restarts.
    """
    with ExitStack() as locks:
        if journal is not None:
            locks.enter_context(journal.database.writer_lock(wait_seconds))
        check_lock = locks.enter_context(sole_writer(folder, wait_seconds, LEASE_SECONDS))
        if journal is not None:
            journal.set_up()
        yield Writer(folder, journal, check_lock)


@contextmanager
def writing(location: Location) -> Iterator[Writer]:
    """Open a log's journal, and yield its `Writer` for a command. The log need not exist yet."""
    folder = Folder(location)
    log, journal, wait_seconds = None, None, 0.0
    with ExitStack() as opened:
        if folder.has(LOG.header):
            log = Log(location)
            if journal := open_journal_of(log, writes=True):
                opened.enter_context(closing(journal))
            if log.manifest.written_by == "serve":
                wait_seconds = WRITER_WAIT_SECONDS
        writer = opened.enter_context(lock_log(folder, journal, wait_seconds))
        if log and Log(location).manifest.shared_journal != log.manifest.shared_journal:
            raise Outage(f"{folder} has just got another journal. Run the command again.")
        yield writer
