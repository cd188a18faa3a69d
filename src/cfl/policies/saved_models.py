"""Finding the saved models that learned from some rows."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from posixpath import basename, dirname, join

from cfl.errors import CflError
from cfl.features.tokens import Hashes
from cfl.policies.trained_on import TrainedOn, is_among
from cfl.storage.caches import note_place
from cfl.storage.folder import Folder, cache_folder
from cfl.storage.formats import POLICY, POLICY_FOLDER, REWARD_MODEL

NOTES_FOLDER = "saved-models"


@dataclass(frozen=True)
class Learned:
    model: str
    rows: int | None
    """None for a model of an earlier cfl that learned from the log, and does not say from what."""
    erased: int = 0
    """How many of them have been taken out of its memory."""


def note_saved(model: Folder) -> None:
    """Remember, on this machine, where a model that learned from a log is."""
    note_place(Folder(cache_folder() / NOTES_FOLDER), model)


def learned_from(rows: Hashes, log: Folder) -> list[tuple[Folder, Learned]]:
    """Find the models that learned from any of these rows of the log, given by their identities.

    It looks at the log's own copies, the folders beside it, and the models that were saved here.
    """
    found: dict[str, tuple[Folder, Learned]] = {}
    for folder in _places(log) if len(rows) else ():
        # What cannot be read is no model that anyone runs.
        with suppress(CflError, OSError, KeyError, TypeError, ValueError):
            if folder.place in found:
                continue
            if learned := _overlap(folder, rows, log):
                found[folder.place] = folder, learned
    return list(found.values())


def _places(log: Folder) -> Iterator[Folder]:
    yield from (log / name for name in log.names() if name.startswith(POLICY_FOLDER))
    parent, notes = dirname(log.url), Folder(cache_folder() / NOTES_FOLDER)
    with suppress(CflError, OSError):
        yield from (Folder(join(parent, name)) for name in Folder(parent or ".").names())
    for name in notes.names():
        with suppress(CflError, OSError):
            yield Folder(notes.read(name).decode())


def _overlap(folder: Folder, rows: Hashes, log: Folder) -> Learned | None:
    names = [kind.header for kind in (POLICY, REWARD_MODEL) if folder.has(kind.header)]
    if not names:
        return None
    header = json.loads(folder.read(names[0]))
    if header.get("trained_on_sha256"):
        count = int(is_among(rows, TrainedOn.read(folder, header).rows).sum())
        return Learned(str(folder), count) if count else None
    logs = (header.get("made_by") or {}).get("logs", ())
    is_of_log = basename(log.place) in (basename(one.rstrip("/")) for one in logs)
    if is_of_log and header.get("trained_on") != []:
        return Learned(str(folder), None)
    return None
