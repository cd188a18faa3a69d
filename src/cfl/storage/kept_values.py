"""Values that were costly to get, kept between runs in a file that can be deleted at any time."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cfl.errors import CflError

AT_ONCE = 512


@dataclass(frozen=True)
class KeptValues:
    """Several threads and processes may share one. Beyond `limit`, the oldest values go."""

    file: Path
    limit: int

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        if not self.file.exists():
            # It may hold users' texts.
            self.file.touch(0o600)
        try:
            with closing(sqlite3.connect(self.file, timeout=60)) as base, base:
                # A killed process loses nothing even so, and no write waits for the disk.
                base.execute("pragma synchronous = off")
                base.execute("create table if not exists kept (key text unique, value blob)")
                yield base
        except sqlite3.Error as error:
            raise CflError(f"The cache {self.file} cannot be used: {error}. Delete it.") from None

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        with self._opened() as base:
            query = "select key, value from kept where key = ?"
            return dict(row for key in set(keys) for row in base.execute(query, [key]))

    def put(self, values: Mapping[str, bytes]) -> None:
        with self._opened() as base:
            base.executemany("insert or replace into kept values (?, ?)", values.items())
            base.execute(
                "delete from kept where rowid <= (select max(rowid) from kept) - ?", [self.limit]
            )

    def computed(
        self, keys: Sequence[str], compute: Callable[[list[int]], Iterable[bytes]]
    ) -> list[bytes]:
        """One value a key. `compute` is given the places of the keys that the file lacks."""
        known = self.get(keys)
        lacking = list({key: k for k, key in enumerate(keys) if key not in known}.values())
        for start in range(0, len(lacking), AT_ONCE):
            places = lacking[start : start + AT_ONCE]
            new = {keys[k]: value for k, value in zip(places, compute(places), strict=True)}
            self.put(new)
            known |= new
        return [known[key] for key in keys]
