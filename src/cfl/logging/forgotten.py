"""What a log keeps of the rows that it has forgotten: hashes, and no text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from cfl.features.tokens import Hashes
from cfl.logging.schema import plain_ids
from cfl.logging.store import FORGOTTEN_FOLDER, Log, SideFile
from cfl.policies.trained_on import IDENTITY_COLUMNS, hashes_of, identities, is_among
from cfl.storage import caches
from cfl.storage.folder import Folder
from cfl.storage.formats import digest, read_arrays


@dataclass(frozen=True)
class Forgotten:
    """Of one run of `cfl forget`."""

    ids: Hashes
    """So that no import brings them back."""
    rows: Hashes
    """As a model remembers what it learned from."""
    sources: NDArray[np.int64]
    """As the caches tag what they hold."""

    @classmethod
    def of(cls, tables: Iterable[pa.Table], more_ids: Iterable[str]) -> "Forgotten":
        ids = [_id_hashes(pa.chunked_array([list(more_ids)], pa.string()))]
        rows, sources = [hashes_of(())], [np.zeros(0, np.int64)]
        for table in tables:
            columns = {name: table[name].to_pylist() for name in IDENTITY_COLUMNS}
            ids.append(_id_hashes(table["id"]))
            rows.append(identities(*columns.values()))
            sources.append(np.fromiter(map(caches.source_tag, columns["x"]), np.int64))
        return cls(_distinct(ids), _distinct(rows), _distinct(sources))

    def write(self, log: Folder, revision: int) -> SideFile:
        name, data = f"r{revision}.safetensors", safetensors.numpy.save(vars(self))
        (log / FORGOTTEN_FOLDER).write(name, data)
        return SideFile(name, len(self.rows), len(data), digest(data))

    @classmethod
    def read(cls, log: Log, file: SideFile) -> "Forgotten":
        return cls(**read_arrays(log.folder / FORGOTTEN_FOLDER, file.name, file.sha256))


class ForgottenIds:
    def __init__(self, log: Log) -> None:
        self._hashes = np.sort(
            np.concatenate([hashes_of(()), *(one.ids for one in forgotten_in(log))])
        )

    def among(self, table: pa.Table) -> NDArray[np.bool_]:
        if not len(self._hashes):
            return np.zeros(len(table), dtype=bool)
        return is_among(_id_hashes(table["id"]), self._hashes)


def clear_caches(log: Log) -> None:
    """Drop what this machine's caches hold for the forgotten rows, unless that has been done."""
    for file in log.manifest.forgotten:
        if not caches.has_forgotten(occasion := f"{log.folder.place} {file.name} {file.sha256}"):
            caches.drop_prepared(log.folder)
            caches.forget(Forgotten.read(log, file).sources.tolist(), occasion)


def _distinct(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return np.unique(np.concatenate(parts))


def forgotten_in(log: Log) -> Iterator[Forgotten]:
    return (Forgotten.read(log, file) for file in log.manifest.forgotten)


def _id_hashes(ids: pa.ChunkedArray) -> Hashes:
    return hashes_of(plain_ids(ids).to_pylist())
