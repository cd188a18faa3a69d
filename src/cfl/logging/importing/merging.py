"""Adding incoming rows and feedback to a log by id, so that nothing is doubled or lost."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging.feedback.kinds import STORED_KINDS
from cfl.logging.feedback.merging import (
    SAME_REWARD,
    Contradiction,
    FeedbackValue,
    Repeats,
    as_table,
    merge,
)
from cfl.logging.importing.columnwise import kept_numbers
from cfl.logging.importing.incoming import IncomingRows
from cfl.logging.importing.joining import REPEATS_HINT, Joiner
from cfl.logging.importing.kept import kept_columns
from cfl.logging.schema import (
    EDITOR,
    REPLACED,
    SCHEMA,
    hash_columns,
    id_hashes,
    with_all_columns,
    with_columns,
    with_rows,
)
from cfl.logging.update import SHARD_ROWS, LogUpdate
from cfl.policies.trained_on import is_among
from cfl.records import RATER
from cfl.runtime.threads import in_threads
from cfl.storage.folds import source_buckets

# Of the rows in memory; a stored shard is several times smaller.
SHARD_BYTES = 32 << 20
CONTENT = ("x", "y", "log_propensity")


@dataclass
class Counts:
    ratings_joined: int = 0
    repeated: int = 0


class Merger:
    """Holds a few numbers for each incoming id, while the rows themselves stay on disk."""

    def __init__(self, incoming: IncomingRows, repeats: Repeats) -> None:
        self.incoming, self.repeats, self.counts = incoming, repeats, Counts()
        self.brings_rows = "x" in incoming.layout.roles
        # Without --y, a row's output is only one side of its first pair.
        self._content = [name for name in CONTENT if name != "y" or "y" in incoming.layout.roles]
        parts = in_threads(_ids_and_ratings, incoming)
        *numbers, raters = zip(*parts, strict=True)
        ids, rewards = map(np.concatenate, numbers)
        self.ids, self.positions, group = np.unique(ids, return_index=True, return_inverse=True)
        if len(self.ids) < len(ids):
            self._refuse(
                self._contents != self._contents[self.positions[group]],
                None,
                "repeats an id with another source, output or propensity. If its rows are the "
                "candidates of one request, mark the one that was shown with --shown.",
            )
        rated = np.flatnonzero(~np.isnan(rewards))
        rated = rated[::-1] if repeats == "last" else rated
        winners = rated[~pd.Index(group[rated]).duplicated()]
        # The position of the row whose rating counts, and so whose rater does.
        self._rated_at = self.positions.copy()
        self._rated_at[group[winners]] = winners
        self.rewards, self._raters = rewards[self._rated_at], pa.concat_arrays(raters)
        if repeats == "refuse":
            differs = ~np.isnan(rewards) & (rewards != self.rewards[group])
            self._refuse(differs, None, f"rates an id again, differently. {REPEATS_HINT}")
        self.counts.repeated = len(ids) - len(self.ids)
        self.has_replaced = False
        self.known = np.zeros(len(self.ids), dtype=bool)
        filled = incoming.filled
        self.joiners = [
            Joiner(k, incoming, group, repeats) for k in STORED_KINDS if k.column in filled
        ]

    @cached_property
    def _contents(self) -> NDArray[np.uint64]:
        """Of each incoming row. Only an id that is met twice needs them."""
        return np.concatenate([hash_columns(chunk, self._content) for chunk in self.incoming])

    def _refuse(
        self, faulty: NDArray[np.bool_], entries: NDArray[np.intp] | None, reason: str
    ) -> None:
        if faulty.any():
            position = (
                faulty.argmax() if entries is None else self.positions[entries[faulty.argmax()]]
            )
            raise CflError(f"{self.incoming.describe_row(int(position))} {reason}")

    def _raters_of(self, entries: NDArray[np.intp]) -> pa.Array:
        return self._raters.take(self._rated_at[entries])

    def _with_feedback(
        self, table: pa.Table, rows: NDArray[np.intp], entries: NDArray[np.intp]
    ) -> tuple[pa.Table, list[int]]:
        changed: list[int] = []
        for joiner in self.joiners:
            table, some = joiner.join(table, rows.tolist(), entries.tolist())
            changed += some
        return table, changed

    def joined(self, shard: pa.Table) -> pa.Table | None:
        """Some columns of a stored shard with the incoming feedback, if that changes any."""
        ids = id_hashes(shard)
        entries = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        rows = np.flatnonzero(self.ids[entries] == ids)
        entries = entries[rows]
        self.known[entries] = True
        if self.brings_rows and len(rows):
            stored = hash_columns(shard.take(rows), self._content)
            differs = stored != self._contents[self.positions[entries]]
            self._refuse(
                differs, entries, "is in the log with another source, output or propensity."
            )
        earlier = shard[REPLACED]
        shard, rated = self._with_ratings(shard, rows, entries)
        shard, given = self._with_feedback(shard, rows, entries)
        self.counts.ratings_joined += len(rated)
        self.counts.repeated += int((~np.isin(rows, rated) & ~np.isin(rows, given)).sum())
        self.has_replaced |= shard[REPLACED].null_count < earlier.null_count
        return shard if len(rated) or given else None

    def _with_ratings(
        self, table: pa.Table, rows: NDArray[np.intp], entries: NDArray[np.intp]
    ) -> tuple[pa.Table, NDArray[np.intp]]:
        """Also says which rows changed. Only a row with another rating needs the whole rule."""
        old, new = table["reward"].to_numpy()[rows], self.rewards[entries]
        is_first, differs = np.isnan(old) & ~np.isnan(new), np.abs(old - new) > SAME_REWARD
        first = pa.table({"reward": new[is_first], RATER: self._raters_of(entries[is_first])})
        table = with_rows(table, rows[is_first], first)
        columns = ["reward", RATER, REPLACED]
        stored = table.select(columns).take(rows[differs]).to_pylist()
        raters = self._raters_of(entries[differs]).to_pylist()
        changes = is_first.copy()
        for k, row, rater in zip(np.flatnonzero(differs), stored, raters, strict=True):
            try:
                given = FeedbackValue("reward", float(new[k]), rater, self.incoming.time)
                changes[k] = merge(row, given, self.repeats)
            except Contradiction:
                reason = f"is in the log with another reward. {REPEATS_HINT}"
                self._refuse(differs, entries, reason)
        return with_rows(table, rows[differs], as_table(stored, columns)), rows[changes]

    def holds(self, table: pa.Table) -> NDArray[np.bool_]:
        """Whether each of the table's ids is among the incoming ones."""
        return is_among(id_hashes(table), self.ids)

    def new_rows(self, kept: dict[str, str]) -> Iterator[pa.Table]:
        """The rows that the log lacks, in the files' order. Call it after `joined`."""
        entry_at = np.full(self.incoming.rows, -1)
        entry_at[self.positions[~self.known]] = np.flatnonzero(~self.known)
        start = 0
        for chunk in self.incoming:
            entries = entry_at[start : start + len(chunk)]
            start += len(chunk)
            if (entries >= 0).any():
                new = entries[entries >= 0]
                rows = chunk if len(new) == len(chunk) else chunk.filter(entries >= 0)
                rows = with_columns(rows, {RATER: self._raters_of(new)})
                rows = rows.drop_columns({k.column for k in STORED_KINDS} & {*rows.column_names})
                table = _as_log(rows, self.rewards[new], kept)
                yield self._with_feedback(table, np.arange(len(new)), new)[0]

    def apply(self, change: LogUpdate) -> dict[str, str]:
        """Write every shard that is new or changed, and return the log's kept columns."""
        log, kept = change.log, kept_columns(change.log, self.incoming.kept)
        given = [
            "reward",
            RATER,
            EDITOR,
            REPLACED,
            *(joiner.kind.column for joiner in self.joiners),
        ]
        for shard in log.manifest.shards if log else ():
            assert log is not None
            if (joined := self.joined(log.read_shard(shard, ["id", *CONTENT, *given]))) is not None:
                table = with_all_columns(log.read_shard(shard), kept)
                change.replace(shard, with_columns(table, {name: joined[name] for name in given}))
        if self.brings_rows:
            change.extend(_as_shards(self.new_rows(kept)))
        return kept


def _ids_and_ratings(chunk: pa.Table) -> tuple[NDArray[np.uint64], NDArray[np.float64], pa.Array]:
    """Copies, since a view would keep the chunk in memory."""
    raters = pa.concat_arrays(chunk[RATER].chunks)
    return id_hashes(chunk), chunk["reward"].to_numpy().copy(), raters


def _as_shards(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting = None
    for table in tables:
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        while len(waiting) >= SHARD_ROWS or (len(waiting) and waiting.nbytes >= SHARD_BYTES):
            yield waiting[:SHARD_ROWS]
            waiting = (
                waiting[SHARD_ROWS:] if len(waiting) > SHARD_ROWS else table.schema.empty_table()
            )
    if waiting:
        yield waiting


def _as_log(chunk: pa.Table, rewards: NDArray[np.float64], kept: dict[str, str]) -> pa.Table:
    columns = {name: chunk[name] for name in chunk.column_names if name in SCHEMA.names}
    columns["reward"] = pa.array(rewards, from_pandas=True)
    columns["propensity"] = np.exp(chunk["log_propensity"].to_numpy())
    columns["bucket"] = pa.array(source_buckets(chunk["x"].to_pylist()), pa.int16())
    for name, kind in kept.items():
        if f"kept:{name}" in chunk.column_names:
            cells = chunk[f"kept:{name}"].combine_chunks()
            columns[name] = kept_numbers(cells) if kind == "number" else cells
    return with_all_columns(pa.table(columns), kept)
