"""Prepared rows kept on disk, so that runs with other estimators need not prepare them again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import count
from typing import Any

from torch import Tensor

from cfl.learners.offline.batches import Batch, Prepared
from cfl.learners.tensor_files import from_bytes, to_bytes
from cfl.records import Location
from cfl.storage.caches import note_prepared
from cfl.storage.folder import Folder
from cfl.storage.formats import Format, digest, read_checked

CACHE = Format("cfl-cache", 4, "cache.json", "cache")


def cached(
    location: Location, key: Any, logs: Iterable[Folder], prepare: Callable[[], Iterable[Prepared]]
) -> Iterator[Prepared]:
    """Files are named by their content, so two runs can fill one cache at once."""
    folder = Folder(location) / digest([CACHE.version, version("cfl"), key])[:32]
    for log in logs:
        note_prepared(folder, log)
    if folder.has(CACHE.header):
        with CACHE.read(folder) as header:
            checksums = header["sha256"]
        yield from (_load(read_checked(folder, checksum, checksum)) for checksum in checksums)
        return
    checksums = []
    for block in prepare():
        data = _dump(block)
        checksums.append(digest(data))
        folder.write(checksums[-1], data)
        yield block
    CACHE.write(folder, {"sha256": checksums})


def _dump(block: Prepared) -> bytes:
    tensors: dict[str, Tensor] = {}
    for index, batch in enumerate(batch for _, unit in block.units for batch in unit):
        own = {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}
        tensors |= {f"{index}.own.{name}": value for name, value in own.items()}
        tensors |= {f"{index}.encoded.{name}": value for name, value in batch.encoded.items()}
    units = [(held, [batch.sampled_by_token for batch in unit]) for held, unit in block.units]
    return to_bytes(tensors, vars(block) | {"units": units})


def _load(data: bytes) -> Prepared:
    tensors, notes = from_bytes(data)
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, tensor in tensors.items():
        index, group, name = key.split(".", 2)
        groups[f"{index}.{group}"][name] = tensor
    numbers = count()

    def batch(by_token: bool) -> Batch:
        index = next(numbers)
        encoded = groups[f"{index}.encoded"]
        return Batch(**groups[f"{index}.own"], encoded=encoded, sampled_by_token=by_token)

    units = [(held, list(map(batch, unit))) for held, unit in notes.pop("units")]
    return Prepared(units, **notes)
