"""Changing a log all at once or not at all, while others read it.

New files are written to `_pending/`, and then a manifest. That manifest commits the change:
readers follow it from then on, and this writer or the next moves the files into place. A shard
that it replaces moves to `_retired/`, where those who opened the log earlier still find it.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cfl.checks import parse
from cfl.errors import CflError, without_secrets
from cfl.logging.schema import with_all_columns
from cfl.logging.store import (
    LATE_PREFIX,
    PENDING_FOLDER,
    RETIRED_FOLDER,
    SHARD_PREFIX,
    Log,
    Manifest,
    Shard,
    SideFile,
    shard_name,
    write_shard,
)
from cfl.runtime.threads import in_threads
from cfl.storage.arrow_input import ParquetReader, in_arrow_memory
from cfl.storage.folder import Folder
from cfl.storage.formats import JOB_FILE, LOG, digest
from cfl.storage.jobs import contents
from cfl.storage.locks import Check

# A shard is full at any of these sizes.
SHARD_ROWS, STORED_BYTES, MEBIBYTES_IN_MEMORY = 131_072, 8 << 20, 64
# A shard is small if this many like it would fit in one.
MERGED_FILES = 8
RETIRED_SECONDS = 24 * 3600
# Retired shards may take twice the log's own size, or this much.
RETIRED_BYTES = 256 << 20


class LogUpdate:
    """The files that a log is to have. Nothing counts until `commit`."""

    def __init__(self, log: Log | None, pending: Folder, check_lock: Check) -> None:
        self.log, self._pending, self._check_lock = log, pending, check_lock
        self.shards = list(log.manifest.shards) if log else []
        self.late = list(log.manifest.late) if log else []
        self.revision = log.manifest.revision + 1 if log else 0
        self._has_appended = False

    @property
    def is_empty(self) -> bool:
        return self.shards == (self.log.manifest.shards if self.log else [])

    def replace(self, shard: Shard, table: pa.Table) -> None:
        """A shard that is left with no rows goes."""
        place = self.shards.index(shard)
        self.shards[place : place + 1] = [self._write(shard.index, table)] if len(table) else []

    def append(self, table: pa.Table) -> None:
        self.extend([table])

    def extend(self, tables: Iterable[pa.Table]) -> None:
        numbered = enumerate(tables, self.shards[-1].index + 1 if self.shards else 0)
        for shard in in_threads(lambda pair: self._write(*pair), numbered):
            self.shards.append(shard)
            self._has_appended = True

    def add_late(self, lines: Sequence[str]) -> None:
        """Store feedback beside the shards, which then need not be written again."""
        assert self.log is not None
        data, rows = "".join(line + "\n" for line in lines).encode(), len(lines)
        if merged := _ripe_for_merging([*(file.bytes for file in self.late), len(data)]):
            self.late, joining = self.late[: 1 - merged], self.late[1 - merged :]
            earlier = map(self.log.read_late, joining)
            data, rows = b"".join([*earlier, data]), rows + sum(file.rows for file in joining)
        name = f"{LATE_PREFIX}r{self.revision}.jsonl"
        self._check_lock()
        self._pending.write(name, data)
        self.late.append(SideFile(name, rows, len(data), digest(data)))

    def commit(self, manifest: Manifest) -> None:
        """`manifest` says all but which files the log has."""
        old = self.log.manifest if self.log else replace(manifest, shards=[])
        if self.log and (self.log.version < LOG.version or manifest.kept != old.kept):
            # pandas needs one schema in all the files.
            for shard in [shard for shard in self.shards if shard in old.shards]:
                self.replace(shard, self._read(shard, manifest))
        if self._has_appended:
            self._compact(manifest)
        manifest = replace(
            manifest,
            shards=self.shards,
            late=self.late,
            history=list(map(_without_secrets, manifest.history)),
            revision=self.revision,
        )
        self._check_lock()
        manifest.write(self._pending)

    def _compact(self, manifest: Manifest) -> None:
        *full_runs, last_run = _neighbours(self.shards)
        first_merged = len(last_run) - _ripe_for_merging([shard.rows for shard in last_run])
        self.shards = []
        for run in full_runs:
            has_small = any(_fit([shard] * MERGED_FILES) for shard in run)
            self.shards += self._merged(run, manifest) if has_small else run
        self.shards += last_run[:first_merged] + self._merged(last_run[first_merged:], manifest)

    def _merged(self, run: list[Shard], manifest: Manifest) -> list[Shard]:
        if len(run) < 2:
            return run
        table = pa.concat_tables(self._read(shard, manifest) for shard in run)
        return [self._write(run[0].index, table)]

    def _write(self, index: int, table: pa.Table) -> Shard:
        self._check_lock()
        return write_shard(self._pending, shard_name(index, self.revision), table)

    def _read(self, shard: Shard, manifest: Manifest) -> pa.Table:
        if self.log and shard in self.log.manifest.shards:
            table = self.log.read_shard(shard)
        else:
            table = ParquetReader(in_arrow_memory(self._pending.read(shard.name))).read()
        return with_all_columns(table, manifest.kept)


@contextmanager
def changing(folder: Folder, check_lock: Check) -> Iterator[LogUpdate]:
    """For the holder of the folder's lock: see `writing.Writer`."""
    _settle(folder, check_lock)
    has_files = bool(contents(folder))
    if has_files and not (folder.has(LOG.header) or folder.has(JOB_FILE)):
        raise CflError(f"{folder} already holds files, and is not a log. Choose another --out.")
    try:
        yield LogUpdate(Log(folder.url) if has_files else None, folder / PENDING_FOLDER, check_lock)
    finally:
        _settle(folder, check_lock)


def _without_secrets(step: dict[str, Any]) -> dict[str, Any]:
    """Up to format version 3, an import stored its files' URLs whole."""
    if "files" not in step:
        return step
    return step | {"files": list(map(without_secrets, step["files"]))}


def _ripe_for_merging(sizes: Sequence[int]) -> int:
    """How many of the last files to merge, or 0.

    A file joins only once the later ones outweigh it, so each row is written again but a few times.
    """
    for first in range(len(sizes) - MERGED_FILES + 1):
        if sizes[first] <= sum(sizes[first + 1 :]):
            return len(sizes) - first
    return 0


def _fit(shards: list[Shard]) -> bool:
    return (
        sum(shard.rows for shard in shards) <= SHARD_ROWS
        and sum(shard.bytes for shard in shards) <= STORED_BYTES
        and sum(shard.mebibytes for shard in shards) <= MEBIBYTES_IN_MEMORY
    )


def _neighbours(shards: list[Shard]) -> Iterator[list[Shard]]:
    """Runs of adjacent shards that would fit in one."""
    run: list[Shard] = []
    for shard in shards:
        # One that is half full stays as it is, or each few new rows would write it again.
        if run and not (_fit([*run, shard]) and _fit([shard] * 2) and _fit([run[-1]] * 2)):
            yield run
            run = []
        run.append(shard)
    yield run


def _settle(folder: Folder, check_lock: Check) -> None:
    """Finish a change that was committed, or clear away one that was not."""
    pending, retirement = folder / PENDING_FOLDER, folder / RETIRED_FOLDER
    if pending.has(LOG.header):
        manifest = _manifest_in(pending)
        files, erases = _files_of(manifest), manifest.erased_at == manifest.revision
        earlier = _manifest_in(folder) if folder.has(LOG.header) else None
        leaving = (_files_of(earlier) - files).intersection(folder.names()) if earlier else set()
        coming = sum(s.bytes for s in earlier.shards if s.name in leaving) if earlier else 0
        for name in retirement.names() if erases else _expired(retirement, manifest, coming):
            check_lock()
            retirement.remove(name)
        # The old shards leave first, so that pandas never sees a row twice.
        for name in leaving:
            check_lock()
            if name.startswith(SHARD_PREFIX) and not erases:
                folder.move(name, retirement)
            else:
                folder.remove(name)
        for name in files.intersection(pending.names()):
            check_lock()
            pending.move(name, folder)
        check_lock()
        pending.move(LOG.header, folder)
    check_lock()
    folder.remove(PENDING_FOLDER)


def _expired(retirement: Folder, manifest: Manifest, coming: int) -> Iterator[str]:
    """The retired shards that are too old, or that must make room for `coming` bytes more."""
    room = max(RETIRED_BYTES, 2 * sum(shard.bytes for shard in manifest.shards)) - coming
    for file in sorted(retirement.files(), key=lambda file: -file.written):
        room -= file.bytes
        if room < 0 or time.time() - file.written >= RETIRED_SECONDS:
            yield file.name


def _manifest_in(folder: Folder) -> Manifest:
    with LOG.read(folder) as header:
        return parse(header, Manifest)


def _files_of(manifest: Manifest) -> set[str]:
    return {shard.name for shard in manifest.shards} | {file.name for file in manifest.late}
