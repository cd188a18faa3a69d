"""Values that were costly to get, cached between runs in files that can be deleted at any time.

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

COMPUTED_AT_ONCE = 512
FILES = ("*.sqlite", "encoder/*.sqlite")
ERASURES_FOLDER, PREPARED_FOLDER = "forgotten", "prepared"


def source_tag(source: str) -> int:
    """Hash a source so briefly that the tag says little of it. Stored logs depend on this hash."""
    return zlib.crc32(canonical(source).encode(errors="replace"))


class Cache:
    """A SQLite file that threads and processes may share. Past `limit` values, the oldest go."""

    def __init__(self, name: str, limit: int) -> None:
        self._file, self._limit = cache_folder() / name, limit

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        with _connect(self._file) as database:
            query = "select key, value from kept where key = ?"
            return dict(row for key in set(keys) for row in database.execute(query, [key]))

    def put(self, values: Mapping[str, bytes], sources: Mapping[str, str]) -> None:
        """Store the values. `sources` has the source text for each of their keys."""
        rows = [(key, value, source_tag(sources[key])) for key, value in values.items()]
        with _connect(self._file) as database:
            database.executemany("insert or replace into kept values (?, ?, ?)", rows)
            database.execute(
                "delete from kept where rowid <= (select max(rowid) from kept) - ?", [self._limit]
            )

    def get_or_compute(
        self,
        keys: Sequence[str],
        sources: Sequence[str],
        compute: Callable[[list[int]], Iterable[bytes]],
    ) -> list[bytes]:
        """Give a value for each key. `compute` gets the indices of those that are not cached."""
        values = self.get(keys)
        source_by_key = dict(zip(keys, sources, strict=True))
        index_by_key = {key: index for index, key in enumerate(keys) if key not in values}
        missing = list(index_by_key.values())
        for start in range(0, len(missing), COMPUTED_AT_ONCE):
            indices = missing[start : start + COMPUTED_AT_ONCE]
            new = dict(zip([keys[index] for index in indices], compute(indices), strict=True))
            self.put(new, source_by_key)
            values |= new
        return [values[key] for key in keys]


def note_place(notes: Folder, folder: Folder) -> None:
    """Write the place of `folder` into a file in `notes`, unless that cannot be written."""
    with suppress(OSError):
        notes.write(digest(folder.place)[:32], folder.place.encode())


def note_prepared(folder: Folder, log: Folder) -> None:
    """Remember that a folder under `learn --cache` was made from this log."""
    note_place(_prepared_notes(log), folder)


def drop_prepared(log: Folder) -> None:
    """Delete the folders that were prepared from this log. They do not say which row is which."""
    notes = _prepared_notes(log)
    for name in notes.names():
        if not name.startswith(TEMPORARY_PREFIX):
            parent, prepared = os.path.split(notes.read(name).decode())
            Folder(parent).remove(prepared)
        notes.remove(name)


def _prepared_notes(log: Folder) -> Folder:
    return Folder(cache_folder() / PREPARED_FOLDER / digest(log.place)[:32])


def has_forgotten(erasure: str) -> bool:
    """Say whether `forget` has run on this machine with this name for its erasure."""
    return _erasure_note(erasure).exists()


def forget(tags: Sequence[int], erasure: str) -> None:
    """Erase from every cache the values with these tags, and old ones that have no tag."""
    files = [file for pattern in FILES for file in cache_folder().glob(pattern)] if tags else []
    for file in files:
        with _connect(file) as database:
            database.execute("create temp table unwanted (tag integer primary key)")
            database.executemany("insert into unwanted values (?)", ([tag] for tag in tags))
            database.execute("delete from kept where tag is null or tag in unwanted")
            database.commit()
            # Deleted values would stay in the file's free pages.
            database.execute("vacuum")
    # Without the note, the same is merely done again.
    with suppress(OSError):
        _erasure_note(erasure).parent.mkdir(parents=True, exist_ok=True)
        _erasure_note(erasure).touch()


def _erasure_note(erasure: str) -> Path:
    return cache_folder() / ERASURES_FOLDER / digest(erasure)[:32]


@contextmanager
def _connect(file: Path) -> Iterator[sqlite3.Connection]:
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        # It may hold users' texts.
        file.touch(0o600)
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            # A killed process loses nothing even so, and no write waits for the disk.
            database.execute("pragma synchronous = off")
            database.execute("create table if not exists kept (key text unique, value blob, tag)")
            has_tags = len(database.execute("pragma table_info(kept)").fetchall()) == 3
            if not has_tags:
                # Another process may have been quicker.
                with suppress(sqlite3.OperationalError):
                    database.execute("alter table kept add column tag")
            yield database
    except sqlite3.Error as error:
        raise CflError(f"The cache {file} cannot be used: {error}. Delete it.") from None
