"""A log on disk: Parquet shards, and the manifest that lists them."""

import copy
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cfl.checks import parse
from cfl.errors import CflError, first_line
from cfl.logging.schema import SCHEMA, Rows, schema_with
from cfl.logging.versions import stored_schema, upgraded
from cfl.records import Location
from cfl.storage.arrow_input import ParquetReader, in_arrow_memory
from cfl.storage.folder import Folder, MissingFile
from cfl.storage.formats import LOG, POLICY_FOLDER, digest, read_checked

PENDING_FOLDER = "_pending"
RETIRED_FOLDER = "_retired"
JOURNAL_FOLDER = "_journal"
FORGOTTEN_FOLDER = "_forgotten"
# Starts the name of a folder in which `cfl log` writes the rows that it is to add.
DAY_FOLDER = "_adding"
SHARD_PREFIX, LATE_PREFIX = "part-", "_late-"
PINNED_SHARDS = 128
ROW_GROUP_ROWS = 65_536
BLOCK_ROWS = 2048
# With long lists, fewer rows make a block.
BLOCK_CANDIDATES = 32_768


@dataclass(frozen=True)
class Shard:
    name: str
    rows: int
    rated: int
    candidates: int
    bytes: int
    sha256: str
    mebibytes: int = 0
    """Its size in memory. Format versions up to 3 do not say."""

    @property
    def index(self) -> int:
        return int(re.findall(r"\d+", self.name)[0])


@dataclass(frozen=True)
class SideFile:
    """A file beside the shards: of late feedback, or of the hashes of forgotten rows."""

    name: str
    rows: int
    bytes: int
    sha256: str


@dataclass(frozen=True)
class SharedJournal:
    """A journal in a database, for several servers."""

    address: str
    """Without a password."""
    name: str
    home: str
    """The place of the log that it belongs to. A copy of that log must leave it alone."""


@dataclass(frozen=True)
class Author:
    """A policy that wrote some of a log's rows."""

    version: str | None
    """As those rows have it."""
    policy: dict[str, Any] | None
    folder: str | None


@dataclass(frozen=True)
class ABSplit:
    """The versions that shared the traffic at random, and when, in seconds since 1970."""

    policy: str
    baseline: str
    since: float
    until: float | None = None


@dataclass(frozen=True)
class Manifest:
    mode: str
    """deterministic or stochastic."""
    support: str
    """Which outputs could have been logged: one, candidates, all, truncated or unknown."""
    shards: list[Shard]
    policy: dict[str, Any] | None = None
    seed: int | None = None
    reward: str | None = None
    kept: dict[str, str] = field(default_factory=dict)
    """The user's own columns, each `number` or `text`."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """The settings of each command that wrote to the log."""
    filled: list[str] = field(default_factory=list)
    """The `cfl_` columns that have a value somewhere."""
    systems: list[str] = field(default_factory=list)
    """The engines that it chose among."""
    revision: int = 0
    """How many times the log has changed since it was first written."""
    erased_at: int | None = None
    """The last revision that forgot rows. It keeps no shard for those who are still reading."""
    policy_folder: str = POLICY_FOLDER
    authors: list[Author] = field(default_factory=list)
    """Where rows were added over time. `policy` is the last of them."""
    split: ABSplit | None = None
    """The latest A/B test that a server ran."""
    journals: dict[str, int] = field(default_factory=dict)
    """For each journal of a server, the last entry that the log's files hold."""
    shared_journal: SharedJournal | None = None
    late: list[SideFile] = field(default_factory=list)
    """Feedback on rows that were in a shard already, oldest first."""
    forgotten: list[SideFile] = field(default_factory=list)
    short_decimals: list[str] = field(default_factory=list)
    """The kept columns of numbers that had values like 1.1, which 1.10 would show to be text."""

    @property
    def written_by(self) -> str | None:
        """The command that started the log."""
        return self.history[0].get("command") if self.history else None

    def write(self, folder: Folder) -> None:
        LOG.write(folder, asdict(self))


def shard_name(index: int, revision: int = 0) -> str:
    """Names sort as the rows do, and no name is used twice."""
    return f"{SHARD_PREFIX}{index:06d}{f'-r{revision}' if revision else ''}.parquet"


def write_shard(folder: Folder, name: str, table: pa.Table) -> Shard:
    sink = pa.BufferOutputStream()
    # Floats seldom repeat, and a dictionary of them only slows reading.
    repeating = [item.name for item in table.schema if not pa.types.is_floating(item.type)]
    pq.write_table(
        table,
        sink,
        ROW_GROUP_ROWS,
        use_dictionary=repeating,
        compression="zstd",
        write_page_checksum=True,
    )
    data = sink.getvalue().to_pybytes()
    folder.write(name, data)
    return described(name, table, digest(data), len(data))


def finished_shard(folder: Folder, name: str, first_id: str) -> Shard | None:
    """A shard that an earlier run completed, if it is whole and starts with this row."""
    if not folder.has(name):
        return None
    data = folder.read(name)
    try:
        table = ParquetReader(in_arrow_memory(data), checks_pages=True).read()
    except (pa.ArrowException, OSError):
        return None
    is_ours = (
        table.column_names[: len(SCHEMA)] == SCHEMA.names and table["id"][0].as_py() == first_id
    )
    return described(name, table, digest(data), len(data)) if is_ours else None


def described(name: str, table: pa.Table, sha256: str, size: int) -> Shard:
    candidates = pc.sum(pc.list_value_length(table["candidates"])).as_py() or 0
    rated = len(table) - table["reward"].null_count
    return Shard(name, len(table), rated, candidates, size, sha256, table.nbytes >> 20)


class _Pins(dict[str, pa.NativeFile]):
    def __reduce__(self) -> tuple[Any, ...]:
        # Open files cannot travel to a worker.
        return _Pins, ()


class Log:
    """A log's shards, as they stood when it was opened. Each is checked as it is read.

    A served log has more than its shards: `current.open_log` gives all of it.
    """

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        pending, self._places = self.folder / PENDING_FOLDER, [self.folder]
        # A change counts once its manifest is written, though its files may still be on their way.
        with suppress(CflError):
            if pending.has(LOG.header):
                self._read_manifest(pending)
                self._places.insert(0, pending)
        if len(self._places) == 1:
            self._read_manifest(self.folder)
        self._places.append(self.folder / RETIRED_FOLDER)
        self._pins = _Pins()

    def pin(self) -> "Log":
        """Hold a served log's newest shards open, since it can replace them every minute."""
        # Windows could not move a file that is open.
        if self.manifest.journals and self.folder.is_local and os.name == "posix":
            for shard, place in product(self.manifest.shards[-PINNED_SHARDS:], self._places):
                with suppress(OSError):
                    self._pins[shard.name] = pa.OSFile(f"{place.path}/{shard.name}")
        return self

    def _read_manifest(self, folder: Folder) -> None:
        with LOG.read(folder) as header:
            self.version: int = header["version"]
            self.manifest = parse(header, Manifest)
            self.schema = schema_with(self.manifest.kept)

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
        return self.manifest.support in ("all", "truncated")

    @property
    def has_candidates(self) -> bool:
        return all(shard.candidates for shard in self.manifest.shards)

    @property
    def can_start_learning(self) -> bool:
        """Whether `learn` needs no policy beside it."""
        return bool(self.manifest.policy or self.manifest.systems or self.has_candidates)

    def only(self, shard: Shard) -> "Log":
        """A view of one shard, which is small to send to a worker however long the log is."""
        view = copy.copy(self)
        view.manifest = replace(self.manifest, shards=[shard], history=[], late=[])
        return view

    def kind_of(self, column: str) -> str:
        if column not in self.manifest.kept:
            known = ", ".join(self.manifest.kept) or "none"
            raise CflError(
                f"{self} has no kept column {column!r} (it has: {known}). Import the rows "
                f"into a new log, with --keep {column}."
            )
        return self.manifest.kept[column]

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        """A whole shard is checked against its SHA-256, and a few columns by their page sums."""
        # A shard only ever moves on through these places, so a move cannot hide it.
        for place in self._places:
            try:
                with place.fs.open(f"{place.path}/{shard.name}", "rb") as stream:
                    return self._checked(stream, shard, columns)
            except FileNotFoundError:
                continue
            except (pa.ArrowException, OSError, ValueError) as error:
                raise CflError(
                    f"{self}/{shard.name} is damaged: {first_line(error)}. Restore it from a copy."
                ) from None
        if (pinned := self._pins.get(shard.name)) is not None:
            return self._checked(in_arrow_memory(pinned.read_at(shard.bytes, 0)), shard, columns)
        if shard not in Log(self.folder.url).manifest.shards:
            raise CflError(f"{self} has changed since it was opened. Run the command again.")
        raise CflError(f"{self}/{shard.name} is missing. Restore it from a copy.")

    def _checked(self, stream: IO[bytes], shard: Shard, columns: Sequence[str] | None) -> pa.Table:
        if columns is None:
            if digest(data := stream.read()) != shard.sha256:
                raise ValueError("its checksum differs")
            stream = in_arrow_memory(data)
        file = ParquetReader(stream, checks_pages=True)
        is_old = self.version < LOG.version
        expected = stored_schema(self.schema, self.version) if is_old else self.schema
        if not file.schema.equals(expected):
            raise ValueError("its columns differ from the manifest's")
        if (file.rows, stream.seek(0, 2)) != (shard.rows, shard.bytes):
            raise ValueError("its size differs from the manifest's")
        table = file.read(columns)
        return upgraded(table, self.schema, columns) if is_old else table

    def read_late(self, file: SideFile) -> bytes:
        # Like a shard, it may still be on its way from `_pending/`.
        for place in self._places[:-2]:
            with suppress(MissingFile):
                return read_checked(place, file.name, file.sha256)
        return read_checked(self.folder, file.name, file.sha256)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.read_shard(shard, columns) for shard in self.manifest.shards)

    def blocks_of(self, shard: Shard, table: pa.Table) -> Iterator[Rows]:
        size = max(1, min(BLOCK_ROWS, BLOCK_CANDIDATES * shard.rows // max(shard.candidates, 1)))
        for start in range(0, len(table), size):
            yield Rows.from_table(table.slice(start, size), self.is_sampled_from_network)

    def all_rows(self) -> Iterator[Rows]:
        for shard in self.manifest.shards:
            yield from self.blocks_of(shard, self.read_shard(shard))

    def rated_rows(self) -> Iterator[Rows]:
        """The rated rows, in blocks of bounded size."""
        for shard in self.manifest.shards:
            yield from self.blocks_of(shard, only_rated(self.read_shard(shard)))


def only_rated(table: pa.Table) -> pa.Table:
    return table.filter(table["reward"].is_valid()) if table["reward"].null_count else table
