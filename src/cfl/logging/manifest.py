"""A log's manifest, which lists its files and says how its rows came to be."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

from cfl.checks import parse
from cfl.logging.schema import KEPT_TYPES
from cfl.storage.folder import Folder
from cfl.storage.formats import LOG, POLICY_FOLDER

PENDING_FOLDER = "_pending"
RETIRED_FOLDER = "_retired"
JOURNAL_FOLDER = "_journal"
FORGOTTEN_FOLDER = "_forgotten"
# Starts the name of a folder in which `cfl log` writes the rows that it is to add.
ADDING_FOLDER = "_adding"
SHARD_PREFIX, LATE_PREFIX = "part-", "_late-"
HistoryStep = dict[str, Any]
"""One command that wrote to a log: its name as `command`, its settings and its inputs' hashes."""


@dataclass(frozen=True)
class Shard:
    """What the manifest says of one Parquet file, with its counts of rows and candidates."""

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
    """The `Folder.place` of the log that it belongs to. A copy of that log must leave it alone."""


@dataclass(frozen=True)
class Author:
    """A policy that wrote some of a log's rows, as the manifest's `authors` lists it."""

    version: str | None
    """The `cfl_model_version` of those rows."""
    policy: dict[str, Any] | None
    """Its `Policy.describe()`."""
    folder: str | None
    """The log's copy of it. None where there is nothing to store."""


@dataclass(frozen=True)
class ABSplit:
    """The versions that shared the traffic at random, and when, in seconds since 1970."""

    policy: str
    baseline: str
    since: float
    until: float | None = None


@dataclass(frozen=True)
class Manifest:
    """The content of `_manifest.json`, which docs/formats.md describes field by field."""

    mode: str
    """deterministic or stochastic."""
    support: str
    """Which outputs could have been logged: one, candidates, engines, all, truncated, unknown."""
    shards: list[Shard]
    policy: dict[str, Any] | None = None
    seed: int | None = None
    reward: str | None = None
    kept: dict[str, str] = field(default_factory=dict)
    """The user's own columns, each `number` or `text`."""
    history: list[HistoryStep] = field(default_factory=list)
    filled: list[str] = field(default_factory=list)
    """The `cfl_` columns that have a value somewhere."""
    systems: list[str] = field(default_factory=list)
    """The engines that it chose among."""
    revision: int = 0
    """How many times the log has changed since it was first written."""
    erased_at: int | None = None
    """The last revision that forgot rows. It leaves no retired shard for those still reading."""
    policy_folder: str = POLICY_FOLDER
    authors: list[Author] = field(default_factory=list)
    """Of a log that grew over time. `policy` describes the last of them."""
    split: ABSplit | None = None
    """The latest A/B test that a server ran."""
    journals: dict[str, int] = field(default_factory=dict)
    """For each journal of a server, the number of the last entry that is in the log's files."""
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


def model_changes(manifest: Manifest) -> list[HistoryStep]:
    """Give the steps of a log's history that said which models serve from then on."""
    return [step for step in manifest.history if "versions" in step]


def read_manifest(folder: Folder) -> tuple[Manifest, int]:
    """Read the manifest that is in this very folder, and give it with its format version."""
    with LOG.read(folder) as header:
        manifest = parse(header, Manifest)
        if not KEPT_TYPES.keys() >= set(manifest.kept.values()):
            raise ValueError("a kept column is neither number nor text")
        return manifest, header["version"]
