"""A log on disk, and reading its rows."""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from cfl.errors import CflError, first_line
from cfl.logging.manifest import (
    PENDING_FOLDER,
    RETIRED_FOLDER,
    ABSplit,
    Author,
    Manifest,
    Shard,
    SideFile,
    model_changes,
    read_manifest,
)
from cfl.logging.schema import CORRECTION, Rows, schema_with
from cfl.logging.shards import (
    read_checked_shard,
)
from cfl.records import Location
from cfl.storage.arrow_input import in_arrow_memory
from cfl.storage.folder import Folder, MissingFile
from cfl.storage.formats import LOG, ROUTED, digest, read_checked

OPEN_SHARDS = 128
BLOCK_ROWS = 2048
# With long lists, fewer rows make a block.
BLOCK_CANDIDATES = 32_768


class _OpenShards(dict[str, pa.NativeFile]):
    def __reduce__(self) -> tuple[Any, ...]:
        # Open files cannot travel to a worker.
        return _OpenShards, ()


class Log:
    """A log's shards, as they stood when it was opened. Each is checked as it is read.

    A served log has more than its shards: `current.open_log` gives all of it.
    """

    manifest: Manifest
    version: int
    """The format version of its files. They are read as if they were in today's."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        # A shard only ever moves on through these places, so a move cannot hide it.
        self._places = [self.folder, self.folder / RETIRED_FOLDER]
        self._open_shards = _OpenShards()
        # A change counts once its manifest is written, though its files may still be on their way.
        pending, committed = self.folder / PENDING_FOLDER, None
        with suppress(CflError):
            if pending.has(LOG.header):
                committed = read_manifest(pending)
                self._places.insert(0, pending)
        self.manifest, self.version = committed or read_manifest(self.folder)
        self.schema = schema_with(self.manifest.kept)

    def open_newest_shards(self) -> None:
        """A server can replace its log's newest shards every minute. Open files outlast that."""
        # Windows could not move a file that is open.
        if self.manifest.journals and self.folder.is_local and os.name == "posix":
            for shard, place in product(self.manifest.shards[-OPEN_SHARDS:], self._places):
                with suppress(OSError):
                    self._open_shards[shard.name] = pa.OSFile(f"{place.path}/{shard.name}")

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.manifest.shards)

    @property
    def rated(self) -> int:
        return sum(shard.rated for shard in self.manifest.shards)

    @property
    def fingerprint(self) -> str:
        return digest([shard.sha256 for shard in self.manifest.shards])

    @property
    def is_stochastic(self) -> bool:
        return self.manifest.mode == "stochastic"

    @property
    def is_sampled_from_network(self) -> bool:
        """Whether its outputs were drawn token by token, and not from lists."""
        return self.manifest.support in ("all", "truncated")

    @property
    def is_routed(self) -> bool:
        """Whether cfl drew one engine for each row. A list then has only an edit's two texts."""
        return self.manifest.support == ROUTED

    @property
    def has_candidates(self) -> bool:
        return not self.is_routed and all(shard.candidates for shard in self.manifest.shards)

    @property
    def has_alternatives(self) -> bool:
        """Whether it has a policy, engines or lists, and so other outputs than those it showed."""
        return bool(self.manifest.policy or self.manifest.systems or self.has_candidates)

    @property
    def can_start_learning(self) -> bool:
        """Whether `learn` needs no policy beside it."""
        return self.has_alternatives or CORRECTION in self.manifest.filled

    @property
    def running_split(self) -> ABSplit | None:
        """The A/B test that has not ended, if there is one."""
        split = self.manifest.split
        return split if split and split.until is None else None

    def author_of(self, version: str) -> Author:
        return next(author for author in self.manifest.authors if author.version == version)

    def only(self, shard: Shard) -> "Log":
        """A view of one shard, which is small to send to a worker however long the log is."""
        view = copy.copy(self)
        servings = model_changes(self.manifest)
        view.manifest = replace(self.manifest, shards=[shard], history=servings, late=[])
        return view

    def kind_of(self, column: str) -> str:
        """Give a kept column's kind, `number` or `text`, and refuse any other name."""
        if column not in self.manifest.kept:
            known = ", ".join(self.manifest.kept) or "none"
            raise CflError(
                f"{self} has no kept column {column!r} (it has: {known}). Import the rows "
                f"into a new log, with --keep {column}."
            )
        return self.manifest.kept[column]

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        """Read a shard, or some of its columns, and refuse it if it is damaged."""
        for place in self._places:
            try:
                with place.fs.open(f"{place.path}/{shard.name}", "rb") as stream:
                    return read_checked_shard(stream, shard, columns, self.schema, self.version)
            except FileNotFoundError:
                continue
            except (pa.ArrowException, OSError, ValueError) as error:
                raise CflError(
                    f"{self}/{shard.name} is damaged: {first_line(error)}. Restore it from a copy."
                ) from None
        if shard.name in self._open_shards:
            stream = in_arrow_memory(self._open_shards[shard.name].read_at(shard.bytes, 0))
            return read_checked_shard(stream, shard, columns, self.schema, self.version)
        if shard not in Log(self.folder.url).manifest.shards:
            raise CflError(f"{self} has changed since it was opened. Run the command again.")
        raise CflError(f"{self}/{shard.name} is missing. Restore it from a copy.")

    def read_late(self, file: SideFile) -> bytes:
        """Read a file of late feedback, which may still be on its way from `_pending/`."""
        if self._places[0] is not self.folder:
            with suppress(MissingFile):
                return read_checked(self._places[0], file.name, file.sha256)
        return read_checked(self.folder, file.name, file.sha256)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.read_shard(shard, columns) for shard in self.manifest.shards)

    def blocks_of(self, shard: Shard, table: pa.Table) -> Iterator[Rows]:
        """Yield a table that was read from this shard as `Rows`, in blocks of bounded size."""
        size = _block_size(shard)
        for start in range(0, len(table), size):
            yield Rows.from_table(table.slice(start, size), self.is_sampled_from_network)

    def all_rows(self) -> Iterator[Rows]:
        for shard in self.manifest.shards:
            yield from self.blocks_of(shard, self.read_shard(shard))

    def rated_rows(self) -> Iterator[Rows]:
        return (rows for block in self.rated_blocks() for rows in block.read())

    def rated_blocks(self) -> Iterator["RatedBlock"]:
        """As `rated_rows`, but the slow part of reading is left to whoever gets the block."""
        for shard in self.manifest.shards:
            size, view = _block_size(shard), self.only(shard)
            if shard.rows <= size:
                yield RatedBlock(view, shard)
                continue
            table = only_rated(self.read_shard(shard))
            for start in range(0, len(table), size):
                # A slice would take its whole shard along to a worker.
                rows = np.arange(start, min(start + size, len(table)))
                yield RatedBlock(view, shard, table.take(rows))

    @property
    def block_count(self) -> int:
        """At most so many come from `rated_blocks`."""
        return sum(math.ceil(shard.rows / _block_size(shard)) for shard in self.manifest.shards)


@dataclass(frozen=True)
class RatedBlock:
    log: Log
    shard: Shard
    table: pa.Table | None = None
    """None for all the shard's rated rows."""

    def read(self, share: float = 1.0, seed: int = 0) -> Iterator[Rows]:
        """Yield a random share of its rows, once, unless there are none."""
        table = only_rated(self.log.read_shard(self.shard)) if self.table is None else self.table
        if share < 1:
            table = table.filter(np.random.default_rng(seed).random(len(table)) < share)
        return self.log.blocks_of(self.shard, table)


def _block_size(shard: Shard) -> int:
    return max(1, min(BLOCK_ROWS, BLOCK_CANDIDATES * shard.rows // max(shard.candidates, 1)))


def only_rated(table: pa.Table) -> pa.Table:
    return table.filter(table["reward"].is_valid()) if table["reward"].null_count else table
