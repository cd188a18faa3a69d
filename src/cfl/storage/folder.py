"""A folder on the local disk or at an fsspec URL, whose files appear whole or not at all."""

import json
import os
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from cfl.errors import CflError, Outage, first_line, without_secrets
from cfl.records import Location

TEMPORARY_PREFIX = ".tmp-"


def cache_folder() -> Path:
    """Give the folder of cfl's caches: $CFL_CACHE, or else `cfl` among the user's caches."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CFL_CACHE") or caches / "cfl")


def display_name(value: object, otherwise: str) -> str:
    """Give a path or a URL as a result may show it, and `otherwise` for any other Python object."""
    return without_secrets(os.fspath(value)) if isinstance(value, str | os.PathLike) else otherwise


def sync_directory(path: Path) -> None:
    """Make a directory's new names survive a loss of power. Windows has no such call."""
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directory(path: Path) -> None:
    """Make a directory and its parents, so that they survive a loss of power."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(exist_ok=True)
        sync_directory(path.parent)


@dataclass(frozen=True)
class FileInfo:
    name: str
    bytes: int
    written: float
    """In seconds since 1970."""


class MissingFile(CflError):
    pass


class Folder:
    def __init__(self, location: Location) -> None:
        self.url = os.fspath(location).rstrip("/") or os.fspath(location)
        try:
            # Other processes write to the same folders, so no listing may be remembered.
            self.fs, self.path = fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise CflError(f"{self.url}: {first_line(error)}") from None
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def __str__(self) -> str:
        return without_secrets(self.url)

    @property
    def place(self) -> str:
        """Its absolute path or its URL, which is the same however the folder was named."""
        if self.is_local:
            return str(Path(self.path).resolve())
        return without_secrets(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def has(self, name: str = "") -> bool:
        """Say whether it contains this name or, with no name, whether it exists."""
        try:
            return bool(self.fs.exists(f"{self.path}/{name}" if name else self.path))
        except Exception as error:
            # Each store's client has its own errors for missing credentials and dead hosts.
            raise Outage(f"{self} cannot be reached: {first_line(error)}") from None

    def names(self) -> list[str]:
        try:
            listed = self.fs.ls(self.path, detail=False) if self.has() else []
        except FileNotFoundError:
            return []
        # An object store's console makes a folder as an empty object with the folder's own name.
        paths = {path.rstrip("/") for path in listed} - {self.path}
        return sorted(path.rpartition("/")[2] for path in paths)

    def files(self) -> list[FileInfo]:
        if not self.has():
            return []
        files = []
        for info in self.fs.ls(self.path, detail=True):
            path = info["name"]
            if info["type"] == "file" and not path.endswith("/"):
                # A disk's listing and S3's have the time. Any other store is asked for it.
                when = info.get("mtime") or info.get("LastModified") or self.fs.modified(path)
                written = when.timestamp() if isinstance(when, datetime) else when
                files.append(FileInfo(path.rpartition("/")[2], info["size"], written))
        return files

    def open(self, name: str) -> IO[bytes]:
        try:
            return self.fs.open(f"{self.path}/{name}", "rb")
        except FileNotFoundError:
            raise MissingFile(f"{self}/{name} is missing. Restore it from a copy.") from None

    def read(self, name: str) -> bytes:
        try:
            # In one request, since the file may be replaced between two.
            return bytes(self.fs.cat_file(f"{self.path}/{name}"))
        except FileNotFoundError:
            raise MissingFile(f"{self}/{name} is missing. Restore it from a copy.") from None

    def write(self, name: str, data: bytes) -> None:
        """Write a file whole or not at all. It survives a loss of power once this returns."""
        target = f"{self.path}/{name}"
        if not self.is_local:
            # An object store shows an object only once it is complete.
            self.fs.pipe_file(target, data)
            return
        temporary = Path(target).with_name(TEMPORARY_PREFIX + uuid.uuid4().hex)
        make_directory(temporary.parent)
        try:
            with temporary.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(target)
            sync_directory(temporary.parent)
        finally:
            temporary.unlink(missing_ok=True)

    def create(self, name: str, data: bytes) -> None:
        """Write to an object store, raising FileExistsError if another writer came first."""
        self.fs.pipe_file(f"{self.path}/{name}", data, mode="create")

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode())

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            path = f"{self.path}/{name}"
            if self.is_local:
                self.fs.rm(path, recursive=True)
                sync_directory(Path(self.path))
                return
            # A store's own `rm` and `mv` would read brackets in a name as a pattern.
            for file in self.fs.find(path):
                self.fs.rm_file(file)

    def remove_temporary_files(self) -> None:
        """Clear away what a killed writer left. Only the owner of the folder's lock may."""
        for name in self.names():
            if name.startswith(TEMPORARY_PREFIX):
                self.remove(name)

    def move(self, name: str, destination: "Folder") -> None:
        """Move a file. It then counts as just written on a disk, as it does in an object store."""
        if self.is_local:
            # Only its owner may change a file's time.
            with suppress(PermissionError):
                os.utime(Path(self.path, name))
            make_directory(Path(destination.path))
            Path(self.path, name).replace(Path(destination.path, name))
            sync_directory(Path(destination.path))
        else:
            self.fs.cp_file(f"{self.path}/{name}", f"{destination.path}/{name}")
            self.fs.rm_file(f"{self.path}/{name}")

    def copy_from(self, directory: Path) -> None:
        for file in sorted(directory.rglob("*")):
            if file.is_file():
                self.write(file.relative_to(directory).as_posix(), file.read_bytes())

    def on_disk(self, key: str) -> Path:
        """Give the folder as a local path, for libraries that read nothing else.

        A remote folder is copied to the cache, under a `key` that stands for its content.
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
