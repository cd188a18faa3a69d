"""Changing a log all at once or not at all, while others read it.

New shards are written to `_pending/`, and then a manifest. That manifest commits the change:
readers follow it from then on, and this writer or the next moves the files into place. A shard
that it replaces moves to `_retired/`, where those who opened the log earlier still find it.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from cfl.errors import CflError
from cfl.logging.schema import with_all_columns
from cfl.logging.store import (
    JOURNAL_FOLDER,
    PENDING_FOLDER,
    RETIRED_FOLDER,
    Log,
    Manifest,
    Retired,
    Shard,
    shard_name,
    write_shard,
)
from cfl.records import Location
from cfl.runtime.threads import in_threads
from cfl.storage.arrow_input import ParquetReader, in_arrow_memory
from cfl.storage.folder import Folder
from cfl.storage.formats import JOB_FILE, LOG
from cfl.storage.jobs import contents
from cfl.storage.locks import sole_writer

# A shard is full at either size.
SHARD_ROWS, STORED_BYTES = 131_072, 8 << 20
# A shard is small if this many like it would fit in one.
MERGED_SHARDS = 8
RETIRED_SECONDS = 24 * 3600
# Retired shards may take twice the log's own size, or this much.
RETIRED_BYTES = 256 << 20
# A server writes to its log every minute, so it and an import wait this long for each other.
TURN_SECONDS = 30


class Change:
    """The shards that a log is to have. Nothing counts until `commit`."""

    def __init__(self, log: Log | None, pending: Folder) -> None:
        self.log, self._pending = log, pending
        self.shards = list(log.manifest.shards) if log else []
        self._revision = log.manifest.revision + 1 if log else 0
        self._has_appended = False

    @property
    def is_empty(self) -> bool:
        return self.shards == (self.log.manifest.shards if self.log else [])

    def replace(self, shard: Shard, table: pa.Table) -> None:
        self.shards[self.shards.index(shard)] = self._write(shard.index, table)

    def append(self, table: pa.Table) -> None:
        self.extend([table])

    def extend(self, tables: Iterable[pa.Table]) -> None:
        numbered = enumerate(tables, self.shards[-1].index + 1 if self.shards else 0)
        for shard in in_threads(lambda pair: self._write(*pair), numbered):
            self.shards.append(shard)
            self._has_appended = True

    def commit(self, manifest: Manifest) -> None:
        """`manifest` says all but which files the log has."""
        old = self.log.manifest if self.log else replace(manifest, shards=[], retired=[])
        if self.log and (self.log.version < LOG.version or manifest.kept != old.kept):
            # pandas needs one schema in all the files.
            for shard in [shard for shard in self.shards if shard in old.shards]:
                self.replace(shard, self._read(shard, manifest))
        if self._has_appended:
            self._compact(manifest)
        names, now = {shard.name for shard in self.shards}, time.time()
        leaving = [Retired(s.name, s.bytes, now) for s in old.shards if s.name not in names]
        room = max(RETIRED_BYTES, 2 * sum(shard.bytes for shard in self.shards))
        retired = [one for one in old.retired if now - one.since < RETIRED_SECONDS]
        while retired and sum(one.bytes for one in [*retired, *leaving]) > room:
            retired.pop(0)
        manifest = replace(manifest, shards=self.shards, retired=retired + leaving)
        replace(manifest, revision=self._revision).write(self._pending)

    def _compact(self, manifest: Manifest) -> None:
        """The last run waits until it is long, so that its rows are not written again every day."""
        runs, self.shards = list(_neighbours(self.shards)), []
        for run in runs:
            has_small = any(_fit([shard] * MERGED_SHARDS) for shard in run)
            if has_small and len(run) >= (MERGED_SHARDS if run is runs[-1] else 2):
                table = pa.concat_tables(self._read(shard, manifest) for shard in run)
                self.shards.append(self._write(run[0].index, table))
            else:
                self.shards += run

    def _write(self, index: int, table: pa.Table) -> Shard:
        return write_shard(self._pending, shard_name(index, self._revision), table)

    def _read(self, shard: Shard, manifest: Manifest) -> pa.Table:
        if self.log and shard in self.log.manifest.shards:
            table = self.log.read_shard(shard)
        else:
            table = ParquetReader(in_arrow_memory(self._pending.read(shard.name))).read()
        return with_all_columns(table, manifest.kept)


@contextmanager
def updating(location: Location) -> Iterator[Change]:
    folder = Folder(location)
    with sole_writer(folder, TURN_SECONDS * folder.has(JOURNAL_FOLDER)):
        _settle(folder)
        if contents(folder) and not (folder.has(LOG.header) or folder.has(JOB_FILE)):
            raise CflError(f"{folder} already holds files, and is not a log. Choose another --out.")
        try:
            yield Change(Log(location) if contents(folder) else None, folder / PENDING_FOLDER)
        finally:
            _settle(folder)


def _fit(shards: list[Shard]) -> bool:
    rows, size = sum(shard.rows for shard in shards), sum(shard.bytes for shard in shards)
    return rows <= SHARD_ROWS and size <= STORED_BYTES


def _neighbours(shards: list[Shard]) -> Iterator[list[Shard]]:
    """Runs of adjacent shards that would fit in one."""
    run: list[Shard] = []
    for shard in shards:
        if run and not _fit([*run, shard]):
            yield run
            run = []
        run.append(shard)
    yield run


def _settle(folder: Folder) -> None:
    pending, retirement = folder / PENDING_FOLDER, folder / RETIRED_FOLDER
    if pending.has(LOG.header):
        manifest = Log(folder.url).manifest
        retired = {one.name for one in manifest.retired}
        # The old shards leave first, so that pandas never sees a row twice.
        for name in retired.intersection(folder.names()):
            folder.move(name, retirement)
        for name in {shard.name for shard in manifest.shards}.intersection(pending.names()):
            pending.move(name, folder)
        for name in set(retirement.names()) - retired:
            retirement.remove(name)
        pending.move(LOG.header, folder)
    folder.remove(PENDING_FOLDER)
