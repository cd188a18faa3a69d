"""Removing rows from a log for good."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from cfl.errors import CflError, warn
from cfl.logging.forgotten import Forgotten, ForgottenIds
from cfl.logging.importing.cells import NUMBER
from cfl.logging.importing.conditions import Condition
from cfl.logging.journal.summaries import recent_rows
from cfl.logging.schema import TIME, plain_ids
from cfl.logging.selection import Mask, SomeRows, conditions_on, meeting
from cfl.logging.store import DAY_FOLDER, Log
from cfl.logging.writing import Writer
from cfl.policies.trained_on import IDENTITY_COLUMNS
from cfl.storage.folder import TEMPORARY_PREFIX
from cfl.storage.formats import REVIEW_FILE
from cfl.texts import counted


@dataclass(frozen=True)
class RowsToForget:
    """The rows of a log that are to go."""

    log: Log
    by_shard: dict[str, Mask]
    unknown_ids: list[str]
    """Those that were asked for, and that the log neither has nor has forgotten."""

    @classmethod
    def of(cls, log: Log, where: Sequence[str], ids: Sequence[str]) -> "RowsToForget":
        _check_holds_only_rows(log)
        conditions = conditions_on(log, where)
        for condition in conditions:
            _check_is_plain(condition)
        exact = [replace(condition, heeds_case=True) for condition in conditions]
        columns = list({"id", *(condition.column for condition in conditions)})
        asked, found = pa.array(ids, pa.string()), set[str]()
        by_shard, other_case, undated = {}, 0, 0
        for shard in log.manifest.shards:
            table = log.read_shard(shard, columns)
            wanted = meeting(conditions, table)
            if ids:
                own = plain_ids(table["id"])
                is_asked = pc.is_in(own, asked).to_numpy()
                found |= set(own.filter(is_asked).to_pylist())
                wanted &= is_asked
            by_shard[shard.name] = wanted & meeting(exact, table)
            other_case += int((wanted & ~by_shard[shard.name]).sum())
            undated += sum(table[one.column].null_count for one in conditions if one.orders)
        if other_case:
            warn(f"This leaves {counted(other_case, 'row')} whose value differs only in case.")
        if undated:
            warn(f"This leaves {counted(undated, 'row')} with no value to compare.")
        absent = pa.table({"id": pa.array(sorted(set(ids) - found), pa.string())})
        unknown = absent.filter(~ForgottenIds(log).among(absent)) if len(absent) else absent
        return cls(log, by_shard, unknown["id"].to_pylist())

    @property
    def rows(self) -> int:
        return sum(int(mask.sum()) for mask in self.by_shard.values())

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for shard in self.log.manifest.shards:
            if (mask := self.by_shard[shard.name]).any():
                yield self.log.read_shard(shard, columns).filter(mask)

    def hashes(self) -> Forgotten:
        return Forgotten.of(self.tables(IDENTITY_COLUMNS), self.unknown_ids)


def remove(writer: Writer, unwanted: RowsToForget, hashes: Forgotten) -> None:
    """From a log that was just flushed. Each step can be done again, should it be killed."""
    log = unwanted.log
    if len(hashes.ids):
        tables = unwanted.tables(["id", TIME])
        recent = [recent_rows(table, margin_days=1)["id"] for table in tables]
        _commit(writer, unwanted, hashes)
        if writer.journal is not None:
            writer.journal.drop_summaries_of(id for ids in recent for id in ids.to_pylist())
    # Feedback on those rows may have come meanwhile. It finds no row now, and is dropped.
    writer.take_entries(writer.journal)
    if writer.journal is not None:
        writer.journal.scrub()
    writer.resume_feedback()
    for name in log.folder.names():
        if name.startswith(TEMPORARY_PREFIX):
            log.folder.remove(name)


def _commit(writer: Writer, unwanted: RowsToForget, hashes: Forgotten) -> None:
    log = unwanted.log
    rest = SomeRows(log, {name: ~mask for name, mask in unwanted.by_shard.items()})
    with writer.change() as change:
        for shard in log.manifest.shards:
            if unwanted.by_shard[shard.name].any():
                change.replace(shard, rest.read_shard(shard))
        # The conditions are not noted: they may name a person.
        step = {"command": "forget", "rows": unwanted.rows, "time": time.time()}
        manifest = replace(
            rest.manifest,
            forgotten=[*log.manifest.forgotten, hashes.write(log.folder, change.revision)],
            erased_at=change.revision,
            history=[*log.manifest.history, step],
        )
        writer.pause_feedback()
        change.commit(manifest)


def _check_holds_only_rows(log: Log) -> None:
    if log.folder.has(REVIEW_FILE):
        raise CflError(f"{log} is a review, whose sheet holds its texts too. Delete the folder.")
    for name in log.folder.names():
        if name.startswith(DAY_FOLDER):
            raise CflError(
                f"{log}/{name} holds rows that cfl log has not yet added. Finish that run, or "
                "delete the folder."
            )


def _check_is_plain(condition: Condition) -> None:
    """A slip that another command can afford would delete the wrong rows here."""
    if not condition.value:
        raise CflError(f"--where {condition} has no value.")
    if condition.orders and condition.time is None and not NUMBER.fullmatch(condition.value):
        raise CflError(
            f"--where {condition} would compare letter by letter. Give a number, or a date such "
            "as 2026-12-31."
        )
