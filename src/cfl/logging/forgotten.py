"""What a log stores of the rows that it has forgotten: hashes, and no text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from cfl.features.tokens import Hashes
from cfl.logging.manifest import FORGOTTEN_FOLDER, SideFile
from cfl.logging.schema import plain_ids
from cfl.logging.store import Log
from cfl.policies.trained_on import IDENTITY_COLUMNS, hashes_of, identities, is_among
from cfl.storage import caches
from cfl.storage.folder import Folder
from cfl.storage.formats import digest, read_arrays


@dataclass(frozen=True)
class ForgottenHashes:
    """The hashes of what one run of `cfl forget` removed."""

    ids: Hashes
    """So that no import brings them back."""
    rows: Hashes
    """To compare with the hashes by which a model remembers what it learned from."""
    sources: NDArray[np.int64]
    """The tags of their sources in the caches."""

    @classmethod
    def from_rows(cls, tables: Iterable[pa.Table], more_ids: Iterable[str]) -> "ForgottenHashes":
        ids = [_id_hashes(pa.chunked_array([list(more_ids)], pa.string()))]
        rows, sources = [hashes_of(())], [np.zeros(0, np.int64)]
        for table in tables:
            columns = [table[name].to_pylist() for name in IDENTITY_COLUMNS]
            ids.append(_id_hashes(table["id"]))
            rows.append(identities(*columns))
            sources.append(np.fromiter(map(caches.source_tag, table["x"].to_pylist()), np.int64))
        return cls(_distinct(ids), _distinct(rows), _distinct(sources))

    def write(self, log: Folder, revision: int) -> SideFile:
        name, data = f"r{revision}.safetensors", safetensors.numpy.save(vars(self))
        (log / FORGOTTEN_FOLDER).write(name, data)
        return SideFile(name, len(self.rows), len(data), digest(data))

    @classmethod
    def read(cls, log: Log, file: SideFile) -> "ForgottenHashes":
        return cls(**read_arrays(log.folder / FORGOTTEN_FOLDER, file.name, file.sha256))


class ForgottenIds:
    """Tells which rows of a table have an id that the log has forgotten."""

    def __init__(self, log: Log) -> None:
        ids = [forgotten.ids for forgotten in forgotten_in(log)]
        self._hashes = np.sort(np.concatenate([hashes_of(()), *ids]))

    def contains(self, table: pa.Table) -> NDArray[np.bool_]:
        if not len(self._hashes):
            return np.zeros(len(table), dtype=bool)
        return is_among(_id_hashes(table["id"]), self._hashes)


def clear_caches(log: Log) -> None:
    """Drop what this machine has cached for the forgotten rows, unless that has been done."""
    for file in log.manifest.forgotten:
        erasure = f"{log.folder.place} {file.name} {file.sha256}"
        if not caches.has_forgotten(erasure):
            caches.drop_prepared(log.folder)
            caches.forget(ForgottenHashes.read(log, file).sources.tolist(), erasure)


def _distinct(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return np.unique(np.concatenate(parts))


def forgotten_in(log: Log) -> Iterator[ForgottenHashes]:
    """Yield the hashes of each run of `cfl forget` on the log, oldest first."""
    return (ForgottenHashes.read(log, file) for file in log.manifest.forgotten)


def forgotten_rows(log: Log) -> Hashes:
    """Give the hashes by which a model would know the rows that the log has forgotten."""
    return _distinct([hashes_of(()), *(run.rows for run in forgotten_in(log))])


def _id_hashes(ids: pa.ChunkedArray) -> Hashes:
    return hashes_of(plain_ids(ids).to_pylist())
