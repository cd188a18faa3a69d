"""One writer to a folder at a time, on a disk or in an object store."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from cfl.errors import CflError, Outage
from cfl.storage.folder import Folder, MissingFile, make_directory

LOCK_FILE = ".lock"
LEASE_SECONDS = 120.0
RETRY_SECONDS = 0.25
LockCheck = Callable[[], None]
"""Raises if the lock may have passed to another writer."""


class InUse(Outage):
    @classmethod
    def by_another_process(cls, folder: object) -> "InUse":
        return cls(f"{folder} is in use by another cfl process. Wait for it, and try again.")


def sole_writer(
    folder: Folder, wait_seconds: float = 0.0, lease_seconds: float = LEASE_SECONDS
) -> AbstractContextManager[LockCheck]:
    """Lock a folder, and yield a check to call before each write.

    Raises InUse if another writer still has it after `wait_seconds`. In an object store the lock is
    a lease, which lapses `lease_seconds` after its owner has died.
    """
    if folder.is_local:
        return _file_lock(folder, wait_seconds)
    return _Lease(folder, lease_seconds).locked(wait_seconds)


@contextmanager
def _file_lock(folder: Folder, wait_seconds: float) -> Iterator[LockCheck]:
    """The system frees this lock if the process dies."""
    path = Path(folder.path)
    if path.exists() and not path.is_dir():
        raise CflError(f"{folder} is a file. Choose another --out.")
    created = not path.exists()
    make_directory(path)
    lock = FileLock(path / LOCK_FILE, timeout=wait_seconds, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise InUse.by_another_process(folder) from None
    try:
        yield lambda: None
    finally:
        # Windows cannot delete an open file, and its lock deletes the file itself.
        with suppress(OSError):
            (path / LOCK_FILE).unlink()
        lock.release()
        if created:
            with suppress(OSError):
                path.rmdir()


class _Lease:
    """Leases are numbered, and the store lets only one writer create each number."""

    def __init__(self, folder: Folder, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._name, self._renewed = "", 0.0

    @contextmanager
    def locked(self, wait_seconds: float) -> Iterator[LockCheck]:
        deadline = time.monotonic() + wait_seconds
        while not self._take():
            if time.monotonic() >= deadline:
                raise InUse.by_another_process(self._folder)
            time.sleep(RETRY_SECONDS)
        finished = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=[finished], daemon=True)
        renewer.start()
        try:
            yield self._check
        finally:
            finished.set()
            renewer.join()
            if not self._has_lapsed():
                self._folder.remove(self._name)

    def _take(self) -> bool:
        earlier = self._leases()
        if any(earlier.values()):
            return False
        number = 1 + max((int(name.rpartition("-")[2]) for name in earlier), default=0)
        self._name, self._renewed = f"{LOCK_FILE}-{number}", time.monotonic()
        try:
            self._folder.create(self._name, self._owner_note())
        except FileExistsError:
            return False
        # Numbers start again once all leases are gone, so a rival may have taken another.
        others = {name: is_live for name, is_live in self._leases().items() if name != self._name}
        if any(others.values()):
            self._folder.remove(self._name)
            return False
        for name in others:
            self._folder.remove(name)
        return True

    def _leases(self) -> dict[str, bool]:
        """Say of each lease file whether it is still in force."""
        is_live_by_name = {}
        for name in self._folder.names():
            if name.startswith(f"{LOCK_FILE}-"):
                with suppress(MissingFile):
                    is_live_by_name[name] = _is_live(json.loads(self._folder.read(name)))
        return is_live_by_name

    def _owner_note(self) -> bytes:
        owner = {"host": _host(), "pid": os.getpid(), "time": time.time()}
        return json.dumps(owner | {"seconds": self._seconds}).encode()

    def _renew_until(self, finished: threading.Event) -> None:
        while not finished.wait(self._seconds / 6) and not self._has_lapsed():
            start = time.monotonic()
            # Each store's client has its own errors, and the next try may succeed.
            with suppress(Exception):
                self._folder.write(self._name, self._owner_note())
                self._renewed = start

    def _has_lapsed(self) -> bool:
        return time.monotonic() - self._renewed > self._seconds

    def _check(self) -> None:
        """Half of the lease is a margin for the write that follows, and for clocks that differ."""
        if time.monotonic() - self._renewed > self._seconds / 2:
            raise Outage(f"The lock on {self._folder} could not be renewed. Try again.")


def _host() -> str:
    """Containers may share a host's name, and still not see each other's processes."""
    processes = Path("/proc/self/ns/pid")
    return socket.gethostname() + (f" {processes.readlink()}" if processes.exists() else "")


def _is_live(owner: dict[str, Any]) -> bool:
    if owner["host"] == _host() and _has_died(owner["pid"]):
        return False
    return bool(time.time() - owner["time"] < owner.get("seconds", LEASE_SECONDS))


def _has_died(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
