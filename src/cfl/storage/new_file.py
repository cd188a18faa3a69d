"""A single file as a command's result."""

import os

from fsspec.utils import infer_compression

from cfl.errors import CflError, without_secrets
from cfl.records import Location
from cfl.storage.folder import Folder


class NewFile:
    """A file that appears whole or not at all, and never in the place of another."""

    def __init__(self, location: Location) -> None:
        """Raise at once if the name is taken, before any work is done for it."""
        self._url = os.fspath(location)
        parent, self._name = os.path.split(self._url)
        if not self._name or infer_compression(self._name):
            raise CflError(f"--out {self} must name a plain file, and no folder or archive.")
        self._folder = Folder(parent or ".")
        self._check_is_new()

    def __str__(self) -> str:
        return without_secrets(self._url)

    def _check_is_new(self) -> None:
        if self._folder.has(self._name):
            raise CflError(f"{self} exists already. Remove it, or give --out another name.")

    def write(self, content: bytes) -> None:
        self._check_is_new()
        self._folder.write(self._name, content)
