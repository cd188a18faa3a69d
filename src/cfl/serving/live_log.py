"""The log that a server writes: rows and feedback go to a journal, and from there to its files."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from cfl.errors import CflError, Outage, first_line
from cfl.logging.authors import store_author, with_author
from cfl.logging.feedback.merging import Contradiction, Repeats
from cfl.logging.importing.cells import RewardScale
from cfl.logging.journal import summaries
from cfl.logging.journal.entries import as_body
from cfl.logging.late import as_fields
from cfl.logging.scale import served_range
from cfl.logging.schema import TIME
from cfl.logging.store import ABSplit, Log
from cfl.logging.writing import TURN_SECONDS, Writer, is_in_step, locked
from cfl.records import Location
from cfl.serving.choosing import Shown
from cfl.serving.feedback import Feedback
from cfl.serving.opening import ELSEWHERE, open_journal
from cfl.serving.rows import row_of
from cfl.serving.served_models import ServedModels
from cfl.storage.folder import Folder
from cfl.storage.locks import InUse

if TYPE_CHECKING:
    from cfl.logging.journal.journal import State, Transaction

# No entry should wait longer. Another writer that makes one do so has got stuck.
LONGEST_WAIT_SECONDS = 300
CANNOT_FLUSH, CANNOT_RECORD = "Rows wait in the journal", "The journal takes nothing"


class UnknownId(CflError):
    pass


class LiveLog:
    def __init__(self, location: Location, journal_address: str | None) -> None:
        self.folder = Folder(location)
        self.problems: set[str] = set()
        self.closing = threading.Event()
        self._writing, self._is_released = threading.Lock(), False
        self._watching = threading.Lock()
        with ExitStack() as opened:
            self._journal = open_journal(self.folder, journal_address, opened)
            self._known = self.stored()
            self._shared = self._known.manifest.shared_journal
            self._opened = opened.pop_all()

    def stored(self) -> Log:
        return Log(self.folder.url)

    def has_other_servers(self) -> bool:
        """Until `watch` is first called, when this one starts to count too."""
        return self._journal.database.has_servers()

    def is_in_step(self) -> bool:
        try:
            return is_in_step(self._journal, self.stored().manifest)
        except Outage:
            return False

    def takes(self, reward_range: Sequence[float] | None) -> bool:
        """Whether that is its scale already."""
        known = served_range(self.stored().manifest)
        return reward_range is None or list(reward_range) == list(known or ())

    def begin(self, served: ServedModels, is_swap: bool) -> None:
        """Note which models write the rows from now on. The first is the log's policy."""
        mode, support = ("stochastic", "candidates")
        if not served.is_random:
            mode, support = ("deterministic", "one")
        with self._writer(TURN_SECONDS) as writer:
            writer.flush(whole=not is_swap)
            with writer.change() as change:
                assert change.log is not None
                _check_can_continue(change.log, mode, served)
                manifest = change.log.manifest
                for model in reversed(served.models):
                    author = store_author(self.folder, model.version, model.policy)
                    manifest = with_author(manifest, author)
                step = served.as_step(is_swap) | {"time": time.time()}
                change.commit(
                    replace(
                        manifest,
                        mode=mode,
                        support=support,
                        split=_split(manifest.split, served.versions),
                        history=[*manifest.history, step],
                    )
                )
            writer.resume_feedback()

    def watch(self) -> Log:
        """The same object each time, until a command or another server has changed the log."""
        with self._watching:
            if not self.closing.is_set():
                self._journal.database.announce_server()
                self._catch_up(self._journal.state().steps)
        return self._known

    def _catch_up(self, steps: int | None) -> None:
        if steps is not None and steps > len(self._known.manifest.history):
            self._known = self.stored()

    def record(self, ids: Sequence[str], responses: Sequence[Shown], has_lists: bool) -> None:
        """All of them or none."""
        now = time.time_ns() // 1000
        pairs = list(zip(ids, responses, strict=True))
        rows = [{"id": id, TIME: now, **row_of(shown, has_lists)} for id, shown in pairs]
        with self._transaction(len(rows) + 1) as transaction:
            columns = transaction.state.parsed_columns()
            for row, shown in zip(rows, responses, strict=True):
                systems = [candidate.system for candidate in shown.request.candidates]
                row |= columns.admit(shown.request.context, systems)
            if columns != transaction.state.parsed_columns():
                transaction.set_columns(columns)
                transaction.add("columns", [as_body(vars(columns))])
            transaction.add("row", list(map(as_body, rows)))
            number = transaction.state.last
            transaction.remember(
                (id, number, summaries.summary_of(s.output.text)) for id, s in pairs
            )

    def give(self, id: str, feedback: Feedback) -> bool:
        """Store feedback, and say whether any of it was new."""
        deadline = time.monotonic() + TURN_SECONDS
        while True:
            with self._transaction(1) as transaction:
                state = transaction.state
                if self._takes_feedback(state):
                    return self._give(transaction, id, feedback)
            if time.monotonic() > deadline:
                raise InUse.by_another_process(self.folder)
            self._catch_up(state.steps)
            if not self._takes_feedback(state):
                self._wait_for_writer()

    def _takes_feedback(self, state: "State") -> bool:
        """Not before it knows of the latest import, which may have given the log its scale."""
        steps = len(self._known.manifest.history)
        return not state.is_paused and state.steps is not None and state.steps <= steps

    def _wait_for_writer(self) -> None:
        """If the one that paused the feedback has died, this flush ends the pause."""
        with self._writer(TURN_SECONDS) as writer:
            self._known = self.stored()
            if not self._takes_feedback(self._journal.state()):
                writer.flush(whole=False)

    def _give(self, transaction: "Transaction", id: str, feedback: Feedback) -> bool:
        if (summary := transaction.recall(id) if id.isprintable() else None) is None:
            raise UnknownId(
                f"No response of the last {summaries.FEEDBACK_DAYS} days has this id. For older "
                "ones, use cfl import."
            )
        scale = RewardScale.of(served_range(self._known.manifest), (), False)
        values = feedback.values(scale, summary, time.time_ns() // 1000)
        repeats: Repeats = "last" if feedback.replaces else "refuse"
        try:
            new = [one for one in values if summaries.note_feedback(summary, one, repeats)]
        except Contradiction:
            raise Contradiction(
                "This response already has other feedback of that kind, which stands. To change "
                'it, add "replace": true.'
            ) from None
        if new:
            transaction.amend(id, summary)
            transaction.add("feedback", [as_body(as_fields(id, new, feedback.replaces))])
        return bool(new)

    @contextmanager
    def _transaction(self, entries: int) -> Iterator["Transaction"]:
        try:
            with self._journal.transaction(entries) as transaction:
                if self.closing.is_set():
                    raise Outage("The server has been stopped.")
                if transaction.state.is_closed:
                    raise self._left_behind()
                yield transaction
        except Outage:
            self.problems.add(CANNOT_RECORD)
            raise
        self.problems.discard(CANNOT_RECORD)

    def waiting(self) -> int:
        return self._journal.waiting()

    def flush(self, whole: bool = True, wait_seconds: float = TURN_SECONDS) -> None:
        try:
            with self._writer(wait_seconds) as writer:
                writer.flush(whole)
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
        """Writes only what is new. If another process is at work, that will flush too."""
        if self._can_wait():
            return
        try:
            self.flush(whole=False, wait_seconds=0.0)
        except InUse:
            if self._journal.longest_wait() > LONGEST_WAIT_SECONDS:
                raise

    def _can_wait(self) -> bool:
        """A flush writes the list of all shards, which a little late feedback is not worth."""
        if self.problems or not self.is_in_step() or self._journal.has_rows():
            return False
        is_little = 0 < self.waiting() < len(self.stored().manifest.shards)
        return is_little and self._journal.longest_wait() < LONGEST_WAIT_SECONDS

    @contextmanager
    def _writer(self, wait_seconds: float) -> Iterator[Writer]:
        if not self._writing.acquire(timeout=wait_seconds):
            raise InUse.by_another_process(self.folder)
        try:
            if self._is_released:
                raise Outage("The server has been stopped.")
            with locked(self.folder, self._journal, wait_seconds) as writer:
                self._check_is_its_journal(writer)
                yield writer
        finally:
            self._writing.release()

    def _check_is_its_journal(self, writer: Writer) -> None:
        """A server that reaches this folder by another path takes it for a copy."""
        if (present := self.stored().manifest.shared_journal) == self._shared:
            return
        if self._shared and not (present and present.name == self._shared.name):
            self._journal.set_state(is_closed=True)
            writer.take_entries(self._journal)
        raise self._left_behind()

    def _left_behind(self) -> Outage:
        return Outage(f"{self.folder} has got another journal. Start this server again.")

    def close(self) -> None:
        self.closing.set()
        try:
            # A row that is being recorded just now must be among those that are flushed.
            with self._journal.transaction():
                pass
            self.flush()
        except Outage as error:
            raise Outage(f"{error} The last rows are safe in the journal.") from None
        finally:
            self.release()

    def release(self) -> None:
        self.closing.set()
        self._is_released = True
        with self._watching:
            self._opened.close()


def _check_can_continue(log: Log, mode: str, served: ServedModels) -> None:
    if log.rows and log.manifest.mode != mode:
        raise CflError(
            f"{log} is {log.manifest.mode}, and these rows would be {mode}: that takes "
            f"{'no ' * log.is_stochastic}--explore or --baseline. {ELSEWHERE}"
        )
    texts = {model.policy.router is None for model in served.models}
    if len(texts | ({log.has_candidates} if log.rows else set())) > 1:
        raise CflError(f"A router cannot share a log with a model that writes text. {ELSEWHERE}")
    given, known = served.settings.reward_range, served_range(log.manifest)
    if given and known and log.manifest.reward and list(given) != list(known):
        raise CflError(
            f"The log's ratings run from {known[0]:g} to {known[1]:g}. "
            f"Leave out --reward-range. Or: {ELSEWHERE}"
        )


def _split(last: ABSplit | None, versions: Sequence[str]) -> ABSplit | None:
    is_running = last is not None and last.until is None
    if last and is_running and [last.policy, last.baseline] == versions:
        return last
    if len(versions) > 1:
        return ABSplit(versions[0], versions[1], time.time())
    return replace(last, until=time.time()) if last and is_running else last
