"""Noticing that a served engines file has been edited."""

from contextlib import suppress
from pathlib import Path

from cfl.records import Location


class WatchedFile:
    def __init__(self, location: Location) -> None:
        self.path = Path(location).absolute()
        self._reported = self._seen = self._content()

    def _content(self) -> bytes | None:
        with suppress(OSError):
            return self.path.read_bytes()
        return None

    def has_changed(self) -> bool:
        """A change counts once, when it is seen twice. So no half-written file is read."""
        earlier, self._seen = self._seen, self._content()
        if self._seen is None or self._seen != earlier or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True
