"""Removing rows from a log for good."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from cfl.errors import CflError, warn
from cfl.logging.cells import NUMBER
from cfl.logging.conditions import Condition
from cfl.logging.forgotten import ForgottenHashes, ForgottenIds
from cfl.logging.journal.summaries import rows_open_to_feedback
from cfl.logging.manifest import ADDING_FOLDER
from cfl.logging.schema import TIME, plain_ids
from cfl.logging.store import Log
from cfl.logging.where import Mask, SelectedRows, parse_conditions, rows_meeting
from cfl.logging.writing import Writer
from cfl.policies.trained_on import IDENTITY_COLUMNS
from cfl.storage.formats import REVIEW_FILE
from cfl.texts import counted


@dataclass(frozen=True)
class RowsToForget:
    """The rows of a log that are to go."""

    log: Log
    by_shard: dict[str, Mask]
    unknown_ids: list[str]
    """Those that were asked for, and that the log neither has nor has forgotten."""

    @property
    def rows(self) -> int:
        return sum(int(mask.sum()) for mask in self.by_shard.values())

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for shard in self.log.manifest.shards:
            mask = self.by_shard[shard.name]
            if mask.any():
                yield self.log.read_shard(shard, columns).filter(mask)

    def hashes(self) -> ForgottenHashes:
        return ForgottenHashes.from_rows(self.tables(IDENTITY_COLUMNS), self.unknown_ids)


def find_rows_to_forget(log: Log, where: Sequence[str], ids: Sequence[str]) -> RowsToForget:
    """Find the rows that meet all the conditions and, if there are `ids`, have one of them."""
    _check_has_only_rows(log)
    conditions = parse_conditions(log, where)
    for condition in conditions:
        _check_is_unambiguous(condition)
    exact = [replace(condition, is_case_sensitive=True) for condition in conditions]
    columns = list({"id"} | {condition.column for condition in conditions})
    ordered_columns = [condition.column for condition in conditions if condition.is_inequality]
    asked_ids, absent_ids = pa.array(ids, pa.string()), set(ids)
    by_shard, other_case, without_value = {}, 0, 0
    for shard in log.manifest.shards:
        table = log.read_shard(shard, columns)
        matches = rows_meeting(conditions, table)
        if ids:
            shard_ids = plain_ids(table["id"])
            is_asked = pc.is_in(shard_ids, asked_ids).to_numpy()
            absent_ids -= set(shard_ids.filter(is_asked).to_pylist())
            matches &= is_asked
        by_shard[shard.name] = matches & rows_meeting(exact, table)
        other_case += int((matches & ~by_shard[shard.name]).sum())
        without_value += sum(table[column].null_count for column in ordered_columns)
    if other_case:
        warn(f"This leaves {counted(other_case, 'row')} whose value differs only in case.")
    if without_value:
        warn(f"This leaves {counted(without_value, 'row')} with no value to compare.")
    unknown = pa.table({"id": pa.array(sorted(absent_ids), pa.string())})
    if absent_ids:
        unknown = unknown.filter(~ForgottenIds(log).contains(unknown))
    return RowsToForget(log, by_shard, unknown["id"].to_pylist())


def remove_rows(writer: Writer, unwanted: RowsToForget, hashes: ForgottenHashes) -> None:
    """Erase the rows from a log that was just flushed. After a kill, it can all be done again."""
    if len(hashes.ids):
        tables = unwanted.tables(["id", TIME])
        recent = [rows_open_to_feedback(table, margin_days=1)["id"] for table in tables]
        _commit(writer, unwanted, hashes)
        if writer.journal is not None:
            writer.journal.drop_summaries_of(id for ids in recent for id in ids.to_pylist())
    # Feedback on those rows may have come meanwhile. It finds no row now, and is dropped.
    writer.move_entries(writer.journal)
    if writer.journal is not None:
        writer.journal.scrub()
    writer.resume_feedback()
    writer.folder.remove_temporary_files()


def _commit(writer: Writer, unwanted: RowsToForget, hashes: ForgottenHashes) -> None:
    log = unwanted.log
    remaining = SelectedRows(log, {name: ~mask for name, mask in unwanted.by_shard.items()})
    with writer.change() as change:
        for shard in log.manifest.shards:
            if unwanted.by_shard[shard.name].any():
                change.replace(shard, remaining.read_shard(shard))
        # The conditions are not noted: they may name a person.
        step = {"command": "forget", "rows": unwanted.rows, "time": time.time()}
        manifest = replace(
            remaining.manifest,
            forgotten=[*log.manifest.forgotten, hashes.write(log.folder, change.revision)],
            erased_at=change.revision,
            history=[*log.manifest.history, step],
        )
        writer.pause_feedback()
        change.commit(manifest)


def _check_has_only_rows(log: Log) -> None:
    if log.folder.has(REVIEW_FILE):
        raise CflError(f"{log} is a review, whose sheet holds its texts too. Delete the folder.")
    for name in log.folder.names():
        if name.startswith(ADDING_FOLDER):
            raise CflError(
                f"{log}/{name} holds rows that cfl log has not yet added. Finish that run, or "
                "delete the folder."
            )


def _check_is_unambiguous(condition: Condition) -> None:
    """A slip that another command can afford would delete the wrong rows here."""
    if not condition.value:
        raise CflError(f"--where {condition} has no value.")
    if condition.is_inequality and condition.time is None and not NUMBER.fullmatch(condition.value):
        raise CflError(
            f"--where {condition} would compare letter by letter. Give a number, or a date such "
            "as 2026-12-31."
        )
