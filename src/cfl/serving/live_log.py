"""The log that a server writes: rows and feedback go to a journal, and from there to its files."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from cfl.errors import CflError, Outage, first_line
from cfl.logging.journal.entries import as_body
from cfl.logging.store import Log
from cfl.logging.writing import WRITER_WAIT_SECONDS, Writer, is_in_sync, lock_log
from cfl.records import Location
from cfl.serving.choosing import Shown
from cfl.serving.journal_setup import open_journal
from cfl.serving.rows import add_rows, as_row
from cfl.storage.folder import Folder
from cfl.storage.locks import InUse

if TYPE_CHECKING:
    from cfl.logging.journal.journal import Transaction

# No entry should wait longer. Another writer that makes one do so has got stuck.
LONGEST_WAIT_SECONDS = 300
CANNOT_FLUSH, CANNOT_RECORD = "Rows wait in the journal", "The journal takes nothing"


class LiveLog:
    """One server's access to its log: the journal, the lock on the files, and the flushes."""

    def __init__(self, location: Location, journal_address: str | None) -> None:
        self.folder = Folder(location)
        self.problems: set[str] = set()
        """What is failing just now. With any, the server's status is `behind`."""
        self.closing = threading.Event()
        self._writer_lock, self._is_released = threading.Lock(), False
        self._watch_lock = threading.Lock()
        with ExitStack() as opened:
            self.journal = open_journal(self.folder, journal_address, opened)
            self.known = self.stored()
            """The log's files as this server last read them."""
            self._shared_journal = self.known.manifest.shared_journal
            self._opened = opened.pop_all()

    def stored(self) -> Log:
        return Log(self.folder.url)

    def is_in_sync(self) -> bool:
        try:
            return is_in_sync(self.journal, self.stored().manifest)
        except Outage:
            return False

    def watch(self) -> Log:
        """Count this server as running, and give the log's files as it knows them.

        That is the same object each time, until a command or a server has added to the history.
        """
        with self._watch_lock:
            if not self.closing.is_set():
                self.journal.database.announce_server()
                self.catch_up(self.journal.state().steps)
        return self.known

    def catch_up(self, steps: int | None) -> None:
        """Read the manifest again if the journal knows of more `steps` of the log's history."""
        if steps is not None and steps > len(self.known.manifest.history):
            self.known = self.stored()

    def check_fields(self, fields: Mapping[str, Any]) -> None:
        """Refuse kept fields that `record` would, before anything is paid for or streamed."""
        if fields:
            as_body(self.journal.state().parsed_columns().convert(fields))

    def record(self, ids: Sequence[str], responses: Sequence[Shown], has_lists: bool) -> None:
        """Write the responses to the journal as rows with these ids, all of them or none."""
        now = time.time_ns() // 1000
        rows = [as_row(id, now, shown, has_lists) for id, shown in zip(ids, responses, strict=True)]
        # One more entry may be needed, for new columns.
        with self.transaction(len(rows) + 1) as transaction:
            add_rows(transaction, rows, responses)

    @contextmanager
    def transaction(self, entries: int) -> Iterator["Transaction"]:
        """As `Journal.transaction`, but refused once the server or its journal has been closed."""
        try:
            with self.journal.transaction(entries) as transaction:
                if self.closing.is_set():
                    raise Outage("The server has been stopped.")
                if transaction.state.is_closed:
                    raise self._journal_was_changed()
                yield transaction
        except Outage:
            self.problems.add(CANNOT_RECORD)
            raise
        self.problems.discard(CANNOT_RECORD)

    def flush(self, merge_late: bool = True, wait_seconds: float = WRITER_WAIT_SECONDS) -> None:
        """As `Writer.flush`, but any failure is an Outage, and shows in `problems`."""
        try:
            with self.writer(wait_seconds) as writer:
                writer.flush(merge_late)
        except InUse:
            raise
        except Exception as error:
            self.problems.add(CANNOT_FLUSH)
            if isinstance(error, CflError):
                raise Outage(str(error)) from None
            # Each store's client has its own errors.
            raise Outage(f"{self.folder} cannot be written: {first_line(error)}") from None
        self.problems -= {CANNOT_FLUSH, CANNOT_RECORD}

    def flush_when_due(self) -> None:
        """Write only what is new. If another process has the lock, that one will flush too."""
        if self._can_wait():
            return
        try:
            self.flush(merge_late=False, wait_seconds=0.0)
        except InUse:
            if self.journal.longest_wait() > LONGEST_WAIT_SECONDS:
                raise

    def _can_wait(self) -> bool:
        """A flush writes the list of all shards, which a little late feedback is not worth."""
        if self.problems or not self.is_in_sync() or self.journal.has_rows():
            return False
        is_little = 0 < self.journal.count_waiting() < len(self.stored().manifest.shards)
        return is_little and self.journal.longest_wait() < LONGEST_WAIT_SECONDS

    @contextmanager
    def writer(self, wait_seconds: float = WRITER_WAIT_SECONDS) -> Iterator[Writer]:
        """Lock the log's files against this server's other threads, and against other processes."""
        if not self._writer_lock.acquire(timeout=wait_seconds):
            raise InUse.by_another_process(self.folder)
        try:
            if self._is_released:
                raise Outage("The server has been stopped.")
            with lock_log(self.folder, self.journal, wait_seconds) as writer:
                self._check_journal_is_current(writer)
                yield writer
        finally:
            self._writer_lock.release()

    def _check_journal_is_current(self, writer: Writer) -> None:
        """A server that reaches this folder by another path takes it for a copy."""
        present = self.stored().manifest.shared_journal
        if present == self._shared_journal:
            return
        if self._shared_journal and not (present and present.name == self._shared_journal.name):
            self.journal.set_state(is_closed=True)
            writer.move_entries(self.journal)
        raise self._journal_was_changed()

    def _journal_was_changed(self) -> Outage:
        return Outage(f"{self.folder} has got another journal. Start this server again.")

    def close(self) -> None:
        self.closing.set()
        try:
            # A row that is being recorded just now must be among those that are flushed.
            with self.journal.transaction():
                pass
            self.flush()
        except Outage as error:
            raise Outage(f"{error} The last rows are safe in the journal.") from None
        finally:
            self.release()

    def release(self) -> None:
        """Close the journal without a last flush."""
        self.closing.set()
        self._is_released = True
        with self._watch_lock:
            self._opened.close()
