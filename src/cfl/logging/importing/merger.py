"""Adding incoming rows and feedback to a log by id, so that nothing is doubled or lost.

Three kinds of number point at things here. A "position" is a place among the incoming rows, an
"id index" a place among their distinct ids, and a "row" a place in the table at hand.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging import columnwise
from cfl.logging.feedback.kinds import STORED_KINDS
from cfl.logging.feedback.merging import (
    SAME_REWARD,
    Contradiction,
    FeedbackValue,
    Repeats,
    as_table,
    merge,
)
from cfl.logging.importing.incoming import IncomingRows
from cfl.logging.importing.joining import REPEATS_HINT, Joiner
from cfl.logging.importing.kept_kinds import kept_kinds
from cfl.logging.importing.layout import KEPT_PREFIX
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

Indices = NDArray[np.intp]
# Of the rows in memory; a stored shard is several times smaller.
SHARD_BYTES = 32 << 20
CONTENT_COLUMNS = ("x", "y", "log_propensity")


class Merger:
    """One attempt at a merge. It has a few numbers for each id, while the rows stay on disk."""

    def __init__(self, incoming: IncomingRows, repeats: Repeats) -> None:
        self.incoming = incoming
        self.repeats = repeats
        self.brings_rows = "x" in incoming.layout.roles
        self._content_columns = list(CONTENT_COLUMNS)
        if "y" not in incoming.layout.roles:
            # A row's output is then only one text of its first pair.
            self._content_columns.remove("y")

        hashes, rewards, self._raters = _ids_and_ratings(incoming)
        # With `return_index`, NumPy would take its far slower stable sort.
        self.ids, id_indices = np.unique(hashes, return_inverse=True)
        self._first_positions = np.full(len(self.ids), len(hashes))
        np.minimum.at(self._first_positions, id_indices, np.arange(len(hashes)))
        if len(self.ids) < len(hashes):
            differs = (
                self._content_hashes != self._content_hashes[self._first_positions[id_indices]]
            )
            self._refuse(
                np.flatnonzero(differs),
                "repeats an id with another source, output or propensity. If its rows are the "
                "candidates of one request, mark the one that was shown with --shown.",
            )
        self._rating_positions = self._choose_ratings(rewards, id_indices)
        self._rewards = rewards[self._rating_positions]
        self.joiners = [
            Joiner(kind, incoming, id_indices, repeats)
            for kind in STORED_KINDS
            if kind.column in incoming.filled
        ]

        self.is_in_log = np.zeros(len(self.ids), dtype=bool)
        self.repeated = len(hashes) - len(self.ids)
        self.ratings_joined = 0
        self.has_replaced = False

    def _choose_ratings(self, rewards: NDArray[np.float64], id_indices: Indices) -> Indices:
        """Return for each id the position of the row whose rating, and so whose rater, counts."""
        rated = np.flatnonzero(~np.isnan(rewards))
        if self.repeats == "last":
            rated = rated[::-1]
        winners = rated[~pd.Index(id_indices[rated]).duplicated()]
        positions = self._first_positions.copy()
        positions[id_indices[winners]] = winners
        if self.repeats == "refuse":
            differs = rewards[rated] != rewards[positions[id_indices[rated]]]
            self._refuse(rated[differs], f"rates an id again, differently. {REPEATS_HINT}")
        return positions

    @cached_property
    def _content_hashes(self) -> NDArray[np.uint64]:
        """One for each incoming row. Only an id that is met twice needs them."""
        return np.concatenate([hash_columns(t, self._content_columns) for t in self.incoming])

    def _refuse(self, positions: Indices, reason: str) -> None:
        if len(positions):
            raise CflError(f"{self.incoming.describe_row(int(positions[0]))} {reason}")

    def _raters_of(self, id_indices: Indices) -> pa.Array:
        return self._raters.take(self._rating_positions[id_indices])

    def contains(self, table: pa.Table) -> NDArray[np.bool_]:
        """Say for each row of a table whether its id is among the incoming ones."""
        return is_among(id_hashes(table), self.ids)

    def apply(self, update: LogUpdate) -> dict[str, str]:
        """Write every shard that is new or changed, and return the kinds of the kept columns."""
        log = update.log
        kept = kept_kinds(log, self.incoming.kept)
        if log is not None:
            columns = ["reward", RATER, EDITOR, REPLACED]
            columns += [joiner.kind.column for joiner in self.joiners]
            for shard in log.manifest.shards:
                joined = self._join_stored(
                    log.read_shard(shard, ["id", *CONTENT_COLUMNS, *columns])
                )
                if joined is not None:
                    table = with_all_columns(log.read_shard(shard), kept)
                    update.replace(shard, with_columns(table, {c: joined[c] for c in columns}))
        if self.brings_rows:
            update.extend(_as_shards(self._new_rows(kept)))
        return kept

    def _join_stored(self, table: pa.Table) -> pa.Table | None:
        """Return stored rows with the incoming feedback, or None if that changes none of them."""
        hashes = id_hashes(table)
        id_indices = np.searchsorted(self.ids, hashes).clip(max=len(self.ids) - 1)
        rows = np.flatnonzero(self.ids[id_indices] == hashes)
        id_indices = id_indices[rows]
        self.is_in_log[id_indices] = True
        if self.brings_rows and len(rows):
            positions = self._first_positions[id_indices]
            stored_hashes = hash_columns(table.take(rows), self._content_columns)
            self._refuse(
                positions[stored_hashes != self._content_hashes[positions]],
                "is in the log with another source, output or propensity.",
            )
        unreplaced_before = table[REPLACED].null_count
        table, rated_rows = self._join_ratings(table, rows, id_indices)
        table, other_rows = self._join_other_feedback(table, rows, id_indices)
        is_changed = np.isin(rows, rated_rows) | np.isin(rows, other_rows)
        self.ratings_joined += len(rated_rows)
        self.repeated += int((~is_changed).sum())
        self.has_replaced |= table[REPLACED].null_count < unreplaced_before
        return table if is_changed.any() else None

    def _join_ratings(
        self, table: pa.Table, rows: Indices, id_indices: Indices
    ) -> tuple[pa.Table, Indices]:
        """Give these rows the ratings of these ids. Return the table, and the changed rows."""
        old, new = table["reward"].to_numpy()[rows], self._rewards[id_indices]
        is_first = np.isnan(old) & ~np.isnan(new)
        first_ratings = {"reward": new[is_first], RATER: self._raters_of(id_indices[is_first])}
        table = with_rows(table, rows[is_first], pa.table(first_ratings))

        # Only a row that has another rating needs the whole rule, which takes one row at a time.
        conflicts = np.flatnonzero(np.abs(old - new) > SAME_REWARD)
        columns = ["reward", RATER, REPLACED]
        stored_rows = table.select(columns).take(rows[conflicts]).to_pylist()
        raters = self._raters_of(id_indices[conflicts]).to_pylist()
        is_changed = is_first.copy()
        for conflict, stored, rater in zip(conflicts, stored_rows, raters, strict=True):
            rating = FeedbackValue("reward", float(new[conflict]), rater, self.incoming.time)
            try:
                is_changed[conflict] = merge(stored, rating, self.repeats)
            except Contradiction:
                positions = self._first_positions[id_indices[conflicts]]
                self._refuse(positions, f"is in the log with another reward. {REPEATS_HINT}")
        return with_rows(table, rows[conflicts], as_table(stored_rows, columns)), rows[is_changed]

    def _join_other_feedback(
        self, table: pa.Table, rows: Indices, id_indices: Indices
    ) -> tuple[pa.Table, list[int]]:
        all_changed_rows: list[int] = []
        for joiner in self.joiners:
            table, changed_rows = joiner.join(table, rows.tolist(), id_indices.tolist())
            all_changed_rows += changed_rows
        return table, all_changed_rows

    def _new_rows(self, kept: dict[str, str]) -> Iterator[pa.Table]:
        """Yield the first row of each id that the stored shards lacked, in the files' order."""
        # Every other position has -1.
        new_id_at = np.full(self.incoming.rows, -1)
        new_id_at[self._first_positions[~self.is_in_log]] = np.flatnonzero(~self.is_in_log)
        start = 0
        for table in self.incoming:
            id_indices = new_id_at[start : start + len(table)]
            start += len(table)
            is_new = id_indices >= 0
            if not is_new.any():
                continue
            if not is_new.all():
                table, id_indices = table.filter(is_new), id_indices[is_new]
            table = self._as_log_rows(table, id_indices, kept)
            table, _ = self._join_other_feedback(table, np.arange(len(table)), id_indices)
            yield table

    def _as_log_rows(self, table: pa.Table, id_indices: Indices, kept: dict[str, str]) -> pa.Table:
        """Return incoming rows in the log's schema, with their ratings and no other feedback."""
        copied = set(SCHEMA.names) - {kind.column for kind in STORED_KINDS}
        columns = {name: table[name] for name in table.column_names if name in copied}
        columns["reward"] = pa.array(self._rewards[id_indices], from_pandas=True)
        columns[RATER] = self._raters_of(id_indices)
        columns["propensity"] = np.exp(table["log_propensity"].to_numpy())
        columns["bucket"] = pa.array(source_buckets(table["x"].to_pylist()), pa.int16())
        for name in self.incoming.layout.kept:
            texts = table[KEPT_PREFIX + name].combine_chunks()
            columns[name] = columnwise.numbers(texts) if kept[name] == "number" else texts
        return with_all_columns(pa.table(columns), kept)


def _ids_and_ratings(
    incoming: IncomingRows,
) -> tuple[NDArray[np.uint64], NDArray[np.float64], pa.Array]:
    """Return the hash of the id, the reward and the rater of every incoming row."""

    def copies_from(table: pa.Table) -> tuple[NDArray[np.uint64], NDArray[np.float64], pa.Array]:
        # A view would make the whole table stay in memory.
        raters = pa.concat_arrays(table[RATER].chunks)
        return id_hashes(table), table["reward"].to_numpy().copy(), raters

    hashes, rewards, raters = zip(*in_threads(copies_from, incoming), strict=True)
    return np.concatenate(hashes), np.concatenate(rewards), pa.concat_arrays(raters)


def _as_shards(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Regroup the rows of some tables into tables of a shard's size."""
    waiting = None
    for table in tables:
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        while len(waiting) > SHARD_ROWS:
            yield waiting[:SHARD_ROWS]
            waiting = waiting[SHARD_ROWS:]
        if len(waiting) == SHARD_ROWS or waiting.nbytes >= SHARD_BYTES:
            yield waiting
            waiting = None
    if waiting is not None:
        yield waiting
