"""A log with all that its servers have acknowledged, wherever that is stored so far."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cfl.errors import CflError, warn
from cfl.logging.journal.connecting import open_journal_of
from cfl.logging.journal.entries import JournalEntry, ParsedEntries
from cfl.logging.late_feedback import LateFeedback, Patch, read_late_lines
from cfl.logging.manifest import Manifest, Shard
from cfl.logging.schema import in_schema, schema_with
from cfl.logging.shards import describe_shard, shard_name
from cfl.logging.store import Log
from cfl.logging.views import LogView
from cfl.records import Location
from cfl.storage.folder import MissingFile
from cfl.storage.formats import digest


def open_log(location: Location) -> Log:
    """Open a log for reading, with its late feedback and the entries that wait in its journal.

    It stays as it was when it was opened.
    """
    log = Log(location)
    if log.manifest.written_by != "serve":
        return log
    # An entry leaves the journal only once a manifest has it, so reading in this order misses none.
    name, batches = _waiting_entries(log)
    log, lines = _open_with_late_lines(location)
    moved = log.manifest.journals.get(name, 0)
    manifest, tables = log.manifest, []
    for entries in batches:
        batch = ParsedEntries([entry for entry in entries if entry.number > moved], manifest.kept)
        manifest = batch.add_to(manifest)
        lines += batch.feedback
        if len(batch.rows):
            tables.append(batch.rows)
    if tables:
        log = WithWaitingRows(log, tables, manifest)
    return WithLateFeedback(log, lines, manifest) if lines else log


def _waiting_entries(log: Log) -> tuple[str, list[list[JournalEntry]]]:
    """The journal's name, and its entries."""
    try:
        if journal := open_journal_of(log, writes=False):
            with closing(journal):
                if journal.name:
                    moved = log.manifest.journals.get(journal.name, 0)
                    return journal.name, list(journal.batches(moved, journal.newest_number()))
    except CflError as error:
        warn(f"{error} What still waits there, usually the last minute's rows, is left out.")
    return "", []


def _open_with_late_lines(location: Location) -> tuple[Log, list[str]]:
    while True:
        log = Log(location)
        log.open_newest_shards()
        try:
            return log, list(read_late_lines(log))
        except MissingFile:
            # A writer may have merged that file into another just now.
            if Log(location).manifest.revision == log.manifest.revision:
                raise


class WithWaitingRows(LogView):
    """The rows that wait in the journal follow the others, as shards that are in no file."""

    def __init__(self, log: Log, tables: Sequence[pa.Table], manifest: Manifest) -> None:
        first = max((shard.index + 1 for shard in log.manifest.shards), default=0)
        named = {shard_name(index): table for index, table in enumerate(tables, first)}
        super().__init__(log, named)
        waiting = [
            describe_shard(name, table, digest(table["id"].to_pylist()), 0)
            for name, table in named.items()
        ]
        self.manifest = replace(manifest, shards=[*log.manifest.shards, *waiting])
        self.schema = schema_with(manifest.kept)

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        if shard.name in self._by_shard:
            table = self._by_shard[shard.name]
        elif columns is None:
            table = self._read_original(shard, None)
        else:
            # The waiting rows may have new kept columns. Any column gives the number of rows.
            stored = [name for name in columns if name in self._log.schema.names]
            table = self._read_original(shard, stored or ["id"])
        return in_schema(table, pa.schema(map(self.schema.field, columns or self.schema.names)))


class WithLateFeedback(LogView):
    """The log with these lines of feedback merged into its rows."""

    def __init__(self, log: Log, lines: Sequence[str], manifest: Manifest) -> None:
        patches = {shard.name: patch for shard, patch in LateFeedback(lines).patches(log)}
        super().__init__(log, patches)
        shards = [_patched(shard, patches.get(shard.name)) for shard in log.manifest.shards]
        self.manifest = replace(manifest, shards=shards)

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        if shard.name not in self._by_shard:
            return {}
        patched = self._by_shard[shard.name].applied_to(table)
        return dict(zip(patched.column_names, patched.columns, strict=True))


def _patched(shard: Shard, patch: Patch | None) -> Shard:
    if patch is None:
        return shard
    content = digest([shard.sha256, patch.rows.tolist(), repr(patch.values.to_pylist())])
    return replace(shard, rated=shard.rated + patch.newly_rated, sha256=content)
