"""A server's memory, which follows its log."""

import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa

from cfl.errors import CflError
from cfl.feedback.corrections import Corrections
from cfl.feedback.remembered import RowsToRemember
from cfl.feedback.screened import ScreenedFeedback
from cfl.logging.forgotten import forgotten_rows
from cfl.logging.schema import hash_columns
from cfl.logging.store import Log
from cfl.memory.entries import Entry
from cfl.memory.memory import Memory, blocks_of
from cfl.policies.policy import Policy
from cfl.policies.remembering import DEFAULT_EXAMPLES, MemoryStage, memory_of
from cfl.policies.trained_on import IDENTITY_COLUMNS, identities

# All rows are screened anew whenever the log has grown by this factor, which takes linear time.
GROWTH = 1.25


def live_stage(policy: Policy, client_column: str | None, examples: int | None) -> MemoryStage:
    """Give a stage that starts with the policy's own memory, if it has one."""
    if not policy.writes_texts:
        raise CflError("A router names an engine, and writes no text. Leave out --memory.")
    if examples and not policy.decoder.is_chat:
        raise CflError("--examples is for a chat model or a chat server.")
    saved = memory_of(policy.stages) or MemoryStage(client_column=client_column)
    if client_column not in (None, saved.client_column):
        raise CflError(
            f"The model's memory is not kept apart by {client_column}. Learn it again, with "
            f"--memory-by {client_column}."
        )
    if examples is None:
        examples = saved.examples or DEFAULT_EXAMPLES * policy.decoder.is_chat
    return replace(saved, proposes=True, examples=examples)


class LiveMemory:
    """Adds a log's new feedback to a stage's memory, and drops what is replaced or forgotten."""

    def __init__(self, stage: MemoryStage) -> None:
        self.stage = stage
        self._entries = {entry.row: entry for entry in stage.entries}
        self._lock = threading.Lock()
        self._forgotten_runs = 0
        self._wanted: RowsToRemember | None = None
        self._screened_at = (0, 0)
        """The log's rows and corrections when the screen was last set."""
        self._corrections: dict[str, int] = {}
        """How many each shard has, by its checksum."""
        self._feedback: dict[int, int] = {}
        """For each row that has been screened, a hash of its feedback."""

    def refresh(self, log: Log) -> None:
        """Catch up with the log, as `open_log` gives it. Requests go on meanwhile."""
        with self._lock:
            self._forget(log)
            read, counts = self._corrections, {}
            for shard in log.manifest.shards:
                counts[shard.sha256] = read.get(shard.sha256, -1)
                if shard.sha256 not in read:
                    column = log.read_shard(shard, [Corrections.column])[0]
                    counts[shard.sha256] = len(column) - column.null_count
            size = (log.rows, sum(counts.values()))
            if self._wanted is None or any(
                a > GROWTH * b for a, b in zip(size, self._screened_at, strict=True)
            ):
                corrections = ScreenedFeedback(Corrections(), [log]) if size[1] else None
                by, with_best_rated = self.stage.client_column, bool(self.stage.examples)
                self._wanted = RowsToRemember([log], corrections, by, with_best_rated)
                self._screened_at, self._feedback, read = size, {}, {}
            new: list[Entry] = []
            for shard in log.manifest.shards:
                if shard.sha256 not in read:
                    new += self._changes_in(log, self._wanted.table_of(log, shard))
            memory = self.stage.memory
            for block in blocks_of(new[memory.add_earliest(new) :]):
                memory.learn(block)
            self._corrections = counts

    def _changes_in(self, log: Log, table: pa.Table) -> list[Entry]:
        """Retire the entries of these rows that no longer hold, and give the new ones."""
        assert self._wanted is not None
        rows = identities(*(table[name].to_pylist() for name in IDENTITY_COLUMNS)).tolist()
        feedback = dict(
            zip(rows, hash_columns(table, [Corrections.column, "reward"]).tolist(), strict=True)
        )
        places = [k for k, row in enumerate(rows) if self._feedback.get(row) != feedback[row]]
        self._feedback |= feedback
        changed = table.take(np.array(places, np.int64))
        entries = {one.entry.row: one.entry for one in self._wanted.rows_in(log, changed)}
        new = []
        for row in (rows[place] for place in places):
            old, entry = self._entries.get(row), entries.get(row)
            if old and entry and (old.correction, old.kind) == (entry.correction, entry.kind):
                continue
            if old:
                self.stage.memory.retire(self._entries.pop(row))
            if entry:
                self._entries[row] = entry
                new.append(entry)
        return new

    def _forget(self, log: Log) -> None:
        """A retired entry's text would stay in the index, so that is built anew."""
        if len(log.manifest.forgotten) == self._forgotten_runs:
            return
        gone = self._entries.keys() & set(forgotten_rows(log).tolist())
        for row in gone:
            self.stage.memory.retire(self._entries.pop(row))
        if gone:
            memory = Memory(self.stage.memory.gates)
            memory.add(self._entries.values())
            self.stage.entries, self.stage.memory = (), memory
        self._forgotten_runs = len(log.manifest.forgotten)
