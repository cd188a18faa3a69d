"""A folder on the local disk or at an fsspec URL, whose files appear whole or not at all."""

import json
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from cfl.errors import CflError, first_line
from cfl.records import Location

TEMPORARY_PREFIX = ".tmp-"


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CFL_CACHE") or caches / "cfl")


class Folder:
    def __init__(self, location: Location) -> None:
        self.url = os.fspath(location).rstrip("/") or os.fspath(location)
        try:
            self.fs, self.path = fsspec.core.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise CflError(f"{self.url}: {first_line(error)}") from None
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def has(self, name: str = "") -> bool:
        self.fs.invalidate_cache()
        try:
            return bool(self.fs.exists(f"{self.path}/{name}" if name else self.path))
        except Exception as error:
            # Each store's client has its own errors for missing credentials and dead hosts.
            raise CflError(f"{self} cannot be reached: {first_line(error)}") from None

    def names(self) -> list[str]:
        if not self.has():
            return []
        paths = self.fs.ls(self.path, detail=False)
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def open(self, name: str) -> IO[bytes]:
        try:
            return self.fs.open(f"{self.path}/{name}", "rb")
        except FileNotFoundError:
            raise CflError(f"{self}/{name} is missing. Restore it from a copy.") from None

    def read(self, name: str) -> bytes:
        with self.open(name) as stream:
            return stream.read()

    def write(self, name: str, data: bytes) -> None:
        target = f"{self.path}/{name}"
        if not self.is_local:
            # An object store shows an object only once it is complete.
            self.fs.pipe_file(target, data)
            return
        temporary = Path(target).with_name(TEMPORARY_PREFIX + uuid.uuid4().hex)
        temporary.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)

    def create(self, name: str, data: bytes) -> None:
        """Write to an object store, raising FileExistsError if another writer came first."""
        self.fs.pipe_file(f"{self.path}/{name}", data, mode="create")

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode())

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(f"{self.path}/{name}", recursive=True)

    def move(self, name: str, destination: "Folder") -> None:
        if self.is_local:
            Path(destination.path).mkdir(exist_ok=True)
            Path(self.path, name).replace(Path(destination.path, name))
        else:
            self.fs.mv(f"{self.path}/{name}", f"{destination.path}/{name}")

    def copy_from(self, directory: Path) -> None:
        for file in sorted(directory.rglob("*")):
            if file.is_file():
                self.write(file.relative_to(directory).as_posix(), file.read_bytes())

    def on_disk(self, key: str) -> Path:
        """The folder as a local path, for libraries that read nothing else, and read it twice.

        A copy is kept in the cache, under a `key` that stands for the content.
        """
        if self.is_local:
            return Path(self.path)
        copy = cache_folder() / "copies" / key[:32]
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
                for name in self.names():
                    Folder(Path(scratch, key)).write(name, self.read(name))
                # Another process may have been quicker.
                with suppress(OSError):
                    Path(scratch, key).rename(copy)
        return copy
