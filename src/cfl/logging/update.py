"""Changing a log all at once or not at all, while others read it.

New files are written to `_pending/`, and then a manifest. That manifest commits the change:
readers follow it from then on, and this writer or the next moves the files into place. A shard
that it replaces moves to `_retired/`, where those who opened the log earlier still find it.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from cfl.errors import CflError, without_secrets
from cfl.logging.manifest import (
    LATE_PREFIX,
    PENDING_FOLDER,
    RETIRED_FOLDER,
    SHARD_PREFIX,
    HistoryStep,
    Manifest,
    Shard,
    SideFile,
    read_manifest,
)
from cfl.logging.schema import with_all_columns
from cfl.logging.shards import shard_name, write_shard
from cfl.logging.store import Log
from cfl.runtime.threads import in_threads
from cfl.storage.arrow_input import ParquetReader, in_arrow_memory
from cfl.storage.folder import Folder
from cfl.storage.formats import JOB_FILE, LOG, digest
from cfl.storage.jobs import stored_names
from cfl.storage.locks import LockCheck

# A shard is full at any of these sizes.
SHARD_ROWS, STORED_BYTES, MEBIBYTES_IN_MEMORY = 131_072, 8 << 20, 64
# A shard is small if this many like it would fit in one.
MERGED_FILES = 8
RETIRED_SECONDS = 24 * 3600
# Retired shards may take twice the log's own size, or this much.
RETIRED_BYTES = 256 << 20


class LogUpdate:
    """The files that a log is to have. Nothing counts until `commit`."""

    def __init__(self, log: Log | None, pending: Folder, check_lock: LockCheck) -> None:
        self.log, self._pending, self._check_lock = log, pending, check_lock
        self.shards = list(log.manifest.shards) if log else []
        self.late = list(log.manifest.late) if log else []
        self.revision = log.manifest.revision + 1 if log else 0
        self._has_appended = False

    @property
    def existing_log(self) -> Log:
        """For a change that is known not to be the log's first."""
        assert self.log is not None
        return self.log

    @property
    def is_empty(self) -> bool:
        return self.shards == (self.log.manifest.shards if self.log else [])

    def replace(self, shard: Shard, table: pa.Table) -> None:
        """Put this table in the place of a shard. With an empty table, the shard goes."""
        if len(table):
            self.shards[self.shards.index(shard)] = self._write(shard.index, table)
        else:
            self.shards.remove(shard)

    def append(self, table: pa.Table) -> None:
        self.extend([table])

    def extend(self, tables: Iterable[pa.Table]) -> None:
        next_index = self.shards[-1].index + 1 if self.shards else 0
        for shard in in_threads(lambda pair: self._write(*pair), enumerate(tables, next_index)):
            self.shards.append(shard)
            self._has_appended = True

    def add_late(self, lines: Sequence[str]) -> None:
        """Store feedback beside the shards, which then need not be written again."""
        data, rows = "".join(line + "\n" for line in lines).encode(), len(lines)
        if count := _count_to_merge([file.bytes for file in self.late] + [len(data)]):
            # The count includes the new lines.
            first = len(self.late) - (count - 1)
            self.late, merged = self.late[:first], self.late[first:]
            data = b"".join(map(self.existing_log.read_late, merged)) + data
            rows += sum(file.rows for file in merged)
        name = f"{LATE_PREFIX}r{self.revision}.jsonl"
        self._check_lock()
        self._pending.write(name, data)
        self.late.append(SideFile(name, rows, len(data), digest(data)))

    def commit(self, manifest: Manifest) -> None:
        """Make the change count, with this manifest. Its lists of files are filled in here."""
        old = self.log
        if old and (old.version < LOG.version or manifest.kept != old.manifest.kept):
            # pandas needs one schema in all the files.
            for shard in [shard for shard in self.shards if shard in old.manifest.shards]:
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
        """Merge small neighbouring shards, so that files do not pile up."""
        *full_runs, last_run = _mergeable_runs(self.shards)
        first_merged = len(last_run) - _count_to_merge([shard.rows for shard in last_run])
        self.shards = []
        for run in full_runs:
            has_small = any(_fit_in_one([shard] * MERGED_FILES) for shard in run)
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
def changing(folder: Folder, check_lock: LockCheck) -> Iterator[LogUpdate]:
    """Yield an update of the log in a locked folder, and move its files into place afterwards."""
    _finish_or_discard(folder, check_lock)
    has_files = bool(stored_names(folder))
    if has_files and not (folder.has(LOG.header) or folder.has(JOB_FILE)):
        raise CflError(f"{folder} already holds files, and is not a log. Choose another --out.")
    try:
        yield LogUpdate(Log(folder.url) if has_files else None, folder / PENDING_FOLDER, check_lock)
    finally:
        _finish_or_discard(folder, check_lock)


def _without_secrets(step: HistoryStep) -> HistoryStep:
    """Up to format version 3, an import stored its files' URLs whole."""
    if "files" not in step:
        return step
    return step | {"files": list(map(without_secrets, step["files"]))}


def _count_to_merge(sizes: Sequence[int]) -> int:
    """How many of the last files to merge, or 0.

    A file joins only once the later ones outweigh it, so a row is written again only a few times.
    """
    for first in range(len(sizes) - MERGED_FILES + 1):
        if sizes[first] <= sum(sizes[first + 1 :]):
            return len(sizes) - first
    return 0


def _fit_in_one(shards: list[Shard]) -> bool:
    return (
        sum(shard.rows for shard in shards) <= SHARD_ROWS
        and sum(shard.bytes for shard in shards) <= STORED_BYTES
        and sum(shard.mebibytes for shard in shards) <= MEBIBYTES_IN_MEMORY
    )


def _mergeable_runs(shards: list[Shard]) -> Iterator[list[Shard]]:
    """Runs of adjacent shards that would fit in one."""
    run: list[Shard] = []
    for shard in shards:
        # One that is half full stays as it is, or each few new rows would write it again.
        if run and (
            _is_half_full(shard) or _is_half_full(run[-1]) or not _fit_in_one([*run, shard])
        ):
            yield run
            run = []
        run.append(shard)
    yield run


def _is_half_full(shard: Shard) -> bool:
    return not _fit_in_one([shard, shard])


def _finish_or_discard(folder: Folder, check_lock: LockCheck) -> None:
    """Finish a change that was committed, or clear away one that was not."""
    pending = folder / PENDING_FOLDER
    if pending.has(LOG.header):
        manifest, _ = read_manifest(pending)
        # The old shards leave first, so that pandas never sees a row twice.
        _retire_old_files(folder, manifest, check_lock)
        for name in _file_names(manifest).intersection(pending.names()):
            check_lock()
            pending.move(name, folder)
        check_lock()
        pending.move(LOG.header, folder)
    check_lock()
    folder.remove(PENDING_FOLDER)


def _retire_old_files(folder: Folder, manifest: Manifest, check_lock: LockCheck) -> None:
    """A change that forgets rows retires nothing: it deletes, and empties `_retired/` too."""
    retired = folder / RETIRED_FOLDER
    forgets = manifest.erased_at == manifest.revision
    leaving, leaving_bytes = set[str](), 0
    if folder.has(LOG.header):
        earlier, _ = read_manifest(folder)
        leaving = (_file_names(earlier) - _file_names(manifest)).intersection(folder.names())
        leaving_bytes = sum(shard.bytes for shard in earlier.shards if shard.name in leaving)
    expired = retired.names() if forgets else _expired_shards(retired, manifest, leaving_bytes)
    for name in expired:
        check_lock()
        retired.remove(name)
    for name in leaving:
        check_lock()
        if name.startswith(SHARD_PREFIX) and not forgets:
            folder.move(name, retired)
        else:
            folder.remove(name)


def _expired_shards(retired: Folder, manifest: Manifest, more_bytes: int) -> Iterator[str]:
    """The retired shards that are too old, or that must make room for `more_bytes`."""
    room = max(RETIRED_BYTES, 2 * sum(shard.bytes for shard in manifest.shards)) - more_bytes
    for file in sorted(retired.files(), key=lambda file: -file.written):
        room -= file.bytes
        if room < 0 or time.time() - file.written >= RETIRED_SECONDS:
            yield file.name


def _file_names(manifest: Manifest) -> set[str]:
    return {shard.name for shard in manifest.shards} | {file.name for file in manifest.late}
