"""Adding incoming rows and feedback to a log by id, so that nothing is doubled or lost."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging.feedback.registry import KINDS
from cfl.logging.importing.cells import as_number, is_blank
from cfl.logging.importing.incoming import Incoming
from cfl.logging.importing.joining import REPEATS_HINT, Joiner
from cfl.logging.importing.kept import kept_columns
from cfl.logging.schema import (
    EDITOR,
    KEPT_TYPES,
    SCHEMA,
    hash_columns,
    id_hashes,
    with_all_columns,
    with_columns,
)
from cfl.logging.update import SHARD_ROWS, Change
from cfl.records import RATER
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

    def __init__(self, incoming: Incoming, repeats: str) -> None:
        self.incoming, self.repeats, self.counts = incoming, repeats, Counts()
        self.brings_rows = "x" in incoming.layout.roles
        # Without --y, a row's output is only one side of its first pair.
        self._content = [name for name in CONTENT if name != "y" or "y" in incoming.layout.roles]
        parts = [
            (id_hashes(chunk), hash_columns(chunk, self._content), chunk["reward"].to_numpy())
            for chunk in incoming
        ]
        ids, contents, rewards = (np.concatenate(column) for column in zip(*parts, strict=True))
        self.ids, self.positions, group = np.unique(ids, return_index=True, return_inverse=True)
        self.contents = contents[self.positions]
        self._refuse(
            contents != self.contents[group],
            None,
            "repeats an id with another source, output or propensity. If its rows are the "
            "candidates of one request, mark the one that was shown with --shown.",
        )
        rated = np.flatnonzero(~np.isnan(rewards))
        rated = rated[::-1] if repeats == "last" else rated
        groups, winners = np.unique(group[rated], return_index=True)
        self.rewards = np.full(len(self.ids), np.nan)
        self.rewards[groups] = rewards[rated[winners]]
        # The position of the row whose rating counts, and so whose rater does.
        self._rated_at = self.positions.copy()
        self._rated_at[groups] = rated[winners]
        self._raters = pa.concat_arrays([chunk[RATER].combine_chunks() for chunk in incoming])
        if repeats == "refuse":
            differs = ~np.isnan(rewards) & (rewards != self.rewards[group])
            self._refuse(differs, None, f"rates an id again, differently. {REPEATS_HINT}")
        self.counts.repeated = len(ids) - len(self.ids)
        self.known = np.zeros(len(self.ids), dtype=bool)
        filled = incoming.filled
        self.joiners = [Joiner(k, incoming, group, repeats) for k in KINDS if k.column in filled]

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
        if self.brings_rows:
            differs = hash_columns(shard.take(rows), self._content) != self.contents[entries]
            self._refuse(
                differs, entries, "is in the log with another source, output or propensity."
            )
        rewards = shard["reward"].to_numpy().copy()
        old, new = rewards[rows], self.rewards[entries]
        conflicts = np.abs(old - new) > 1e-12
        if self.repeats == "refuse":
            self._refuse(conflicts, entries, f"is in the log with another reward. {REPEATS_HINT}")
        changes = (np.isnan(old) & ~np.isnan(new)) | (conflicts & (self.repeats == "last"))
        self.counts.ratings_joined += int(changes.sum())
        shard, given = self._with_feedback(shard, rows, entries)
        self.counts.repeated += int((~changes & ~np.isin(rows, given)).sum())
        rewards[rows[changes]] = new[changes]
        if not (changes.any() or given):
            return None
        changed = pa.array(np.isin(np.arange(len(shard)), rows[changes]))
        raters = pc.replace_with_mask(shard[RATER], changed, self._raters_of(entries[changes]))
        return with_columns(shard, {"reward": pa.array(rewards, from_pandas=True), RATER: raters})

    def new_shards(self, kept: dict[str, str]) -> Iterator[pa.Table]:
        """The rows that the log lacks, in the files' order. Call it after `joined`."""
        entry_at = np.full(self.incoming.rows, -1)
        entry_at[self.positions[~self.known]] = np.flatnonzero(~self.known)
        start, waiting = 0, []
        for chunk in self.incoming:
            entries = entry_at[start : start + len(chunk)]
            start += len(chunk)
            if (entries >= 0).any():
                new = entries[entries >= 0]
                rows = chunk.filter(entries >= 0).drop_columns(RATER)
                rows = rows.append_column(RATER, self._raters_of(new))
                rows = rows.drop_columns({k.column for k in KINDS} & {*rows.column_names})
                table = _as_log(rows, self.rewards[new], kept)
                waiting.append(self._with_feedback(table, np.arange(len(new)), new)[0])
            is_full = (
                sum(map(len, waiting)) >= SHARD_ROWS
                or sum(t.nbytes for t in waiting) >= SHARD_BYTES
            )
            if waiting and (is_full or start == self.incoming.rows):
                yield pa.concat_tables(waiting)
                waiting = []

    def apply(self, change: Change) -> dict[str, str]:
        """Write every shard that is new or changed, and return the log's kept columns."""
        log, kept = change.log, kept_columns(change.log, self.incoming.kept)
        given = ["reward", RATER, EDITOR, *(joiner.kind.column for joiner in self.joiners)]
        for shard in log.manifest.shards if log else ():
            assert log is not None
            if (joined := self.joined(log.read_shard(shard, ["id", *CONTENT, *given]))) is not None:
                table = with_all_columns(log.read_shard(shard), kept)
                change.replace(shard, with_columns(table, {name: joined[name] for name in given}))
        for table in self.new_shards(kept) if self.brings_rows else ():
            change.append(table)
        return kept


def _as_log(chunk: pa.Table, rewards: NDArray[np.float64], kept: dict[str, str]) -> pa.Table:
    columns = {name: chunk[name] for name in chunk.column_names if name in SCHEMA.names}
    columns["reward"] = pa.array(rewards, from_pandas=True)
    columns["propensity"] = np.exp(chunk["log_propensity"].to_numpy())
    columns["bucket"] = pa.array(source_buckets(chunk["x"].to_pylist()), pa.int16())
    for name, kind in kept.items():
        if f"kept:{name}" in chunk.column_names:
            cells = chunk[f"kept:{name}"].to_pylist()
            if kind == "number":
                cells = [None if is_blank(cell) else as_number(cell, True) for cell in cells]
            columns[name] = pa.array(cells, KEPT_TYPES[kind])
    return with_all_columns(pa.table(columns), kept)
