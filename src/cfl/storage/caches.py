"""Values that were costly to get, kept between runs in files that can be deleted at any time.

Each value is tagged by the source text that it was made for, so that it can be forgotten.
"""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cfl.errors import CflError
from cfl.storage.folder import TEMPORARY_PREFIX, Folder, cache_folder
from cfl.storage.formats import digest
from cfl.texts import canonical

AT_ONCE = 512
FILES = ("*.sqlite", "encoder/*.sqlite")
NOTES_FOLDER, PREPARED_FOLDER = "forgotten", "prepared"


def tag_of(source: str) -> int:
    """Short, so that it says little of the text. Stored logs depend on it."""
    return zlib.crc32(canonical(source).encode(errors="replace"))


class Cache:
    """Several threads and processes may share one. Beyond `limit`, the oldest values go."""

    def __init__(self, name: str, limit: int) -> None:
        self._file, self._limit = cache_folder() / name, limit

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        with _opened(self._file) as base:
            query = "select key, value from kept where key = ?"
            return dict(row for key in set(keys) for row in base.execute(query, [key]))

    def put(self, values: Mapping[str, bytes], sources: Mapping[str, str]) -> None:
        """Both by key."""
        rows = [(key, value, tag_of(sources[key])) for key, value in values.items()]
        with _opened(self._file) as base:
            base.executemany("insert or replace into kept values (?, ?, ?)", rows)
            base.execute(
                "delete from kept where rowid <= (select max(rowid) from kept) - ?", [self._limit]
            )

    def computed(
        self,
        keys: Sequence[str],
        sources: Sequence[str],
        compute: Callable[[list[int]], Iterable[bytes]],
    ) -> list[bytes]:
        """One value a key. `compute` is given the places of the keys that the file lacks."""
        known, by_key = self.get(keys), dict(zip(keys, sources, strict=True))
        lacking = list({key: k for k, key in enumerate(keys) if key not in known}.values())
        for start in range(0, len(lacking), AT_ONCE):
            places = lacking[start : start + AT_ONCE]
            new = {keys[k]: value for k, value in zip(places, compute(places), strict=True)}
            self.put(new, by_key)
            known |= new
        return [known[key] for key in keys]


def note_place(notes: Folder, folder: Folder) -> None:
    """Write down where a folder is, if the cache can be written."""
    with suppress(OSError):
        notes.write(digest(folder.place)[:32], folder.place.encode())


def note_prepared(folder: Folder, log: Folder) -> None:
    """Remember that a folder under `learn --cache` was made from this log."""
    note_place(_notes_on(log), folder)


def drop_prepared(log: Folder) -> None:
    """Those folders do not say which row is which, so they go whole."""
    notes = _notes_on(log)
    for name in notes.names():
        if not name.startswith(TEMPORARY_PREFIX):
            parent, own = os.path.split(notes.read(name).decode())
            Folder(parent).remove(own)
        notes.remove(name)


def _notes_on(log: Folder) -> Folder:
    return Folder(cache_folder() / PREPARED_FOLDER / digest(log.place)[:32])


def has_forgotten(occasion: str) -> bool:
    return _note_of(occasion).exists()


def forget(tags: Sequence[int], occasion: str) -> None:
    """Erase the values with these tags, and those that an earlier cfl stored with none."""
    files = [file for pattern in FILES for file in cache_folder().glob(pattern)] if tags else []
    for file in files:
        with _opened(file) as base:
            base.execute("create temp table unwanted (tag integer primary key)")
            base.executemany("insert into unwanted values (?)", ([tag] for tag in tags))
            base.execute("delete from kept where tag is null or tag in unwanted")
            base.commit()
            # Deleted values would stay in the file's free pages.
            base.execute("vacuum")
    # Without the note, the same is merely done again.
    with suppress(OSError):
        _note_of(occasion).parent.mkdir(parents=True, exist_ok=True)
        _note_of(occasion).touch()


def _note_of(occasion: str) -> Path:
    return cache_folder() / NOTES_FOLDER / digest(occasion)[:32]


@contextmanager
def _opened(file: Path) -> Iterator[sqlite3.Connection]:
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        # It may hold users' texts.
        file.touch(0o600)
    try:
        with closing(sqlite3.connect(file, timeout=60)) as base, base:
            # A killed process loses nothing even so, and no write waits for the disk.
            base.execute("pragma synchronous = off")
            base.execute("create table if not exists kept (key text unique, value blob, tag)")
            if len(base.execute("pragma table_info(kept)").fetchall()) < 3:
                # Another process may have been quicker.
                with suppress(sqlite3.OperationalError):
                    base.execute("alter table kept add column tag")
            yield base
    except sqlite3.Error as error:
        raise CflError(f"The cache {file} cannot be used: {error}. Delete it.") from None
