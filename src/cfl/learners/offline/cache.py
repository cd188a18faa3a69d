"""Prepared rows cached on disk, so that runs with other estimators need not prepare them again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from typing import Any

from torch import Tensor

from cfl.learners.offline.batches import Batch, Prepared
from cfl.learners.tensor_files import from_bytes, to_bytes
from cfl.records import Location
from cfl.storage.caches import note_prepared
from cfl.storage.folder import Folder
from cfl.storage.formats import Format, digest, read_checked

CACHE = Format("cfl-cache", 5, "cache.json", "cache")


def cached(
    location: Location, key: Any, logs: Iterable[Folder], prepare: Callable[[], Iterable[Prepared]]
) -> Iterator[Prepared]:
    """Give the blocks that the cache has under `key`, or else call `prepare` and cache its blocks.

    Files are named by their content, so two runs can fill one cache at once.
    """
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
    """Name each tensor by its unit, its batch, its group and its own name."""
    tensors: dict[str, Tensor] = {}
    units = []
    for number, (is_held_out, unit) in enumerate(block.units):
        units.append((is_held_out, [batch.sampled_by_token for batch in unit]))
        for place, batch in enumerate(unit):
            for group, values in (("fields", vars(batch)), ("encoded", batch.encoded)):
                for name, value in values.items():
                    if isinstance(value, Tensor):
                        tensors[f"{number}-{place}-{group}.{name}"] = value
    return to_bytes(tensors, {"units": units, "reward_sums": block.reward_sums})


def _load(data: bytes) -> Prepared:
    tensors, notes = from_bytes(data)
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, name = key.split(".", 1)
        groups[group][name] = tensor
    units = []
    for number, (is_held_out, are_sampled_by_token) in enumerate(notes["units"]):
        unit = [
            Batch(
                **groups[f"{number}-{place}-fields"],
                encoded=groups[f"{number}-{place}-encoded"],
                sampled_by_token=sampled_by_token,
            )
            for place, sampled_by_token in enumerate(are_sampled_by_token)
        ]
        units.append((is_held_out, unit))
    return Prepared(units, notes["reward_sums"])
