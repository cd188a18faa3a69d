"""One writer to a folder at a time, on a disk or in an object store."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from cfl.errors import CflError
from cfl.storage.folder import Folder

LOCK_FILE = ".lock"
LEASE_SECONDS = 120


def sole_writer(folder: Folder, patience: float = 0.0) -> AbstractContextManager[None]:
    """On a disk, it waits up to `patience` seconds for another writer."""
    return _file_lock(folder, patience) if folder.is_local else _lease(folder)


def _in_use(folder: Folder) -> CflError:
    return CflError(
        f"{folder} is in use by another cfl process. Wait for it, or choose another --out."
    )


@contextmanager
def _file_lock(folder: Folder, patience: float) -> Iterator[None]:
    """The system frees it if the process dies."""
    path = Path(folder.path)
    if path.exists() and not path.is_dir():
        raise CflError(f"{folder} is a file. Choose another --out.")
    created = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK_FILE, timeout=patience)
    try:
        lock.acquire()
    except Timeout:
        raise _in_use(folder) from None
    try:
        yield
    finally:
        # Windows cannot delete an open file, and its lock deletes the file itself.
        with suppress(OSError):
            (path / LOCK_FILE).unlink()
        lock.release()
        if created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """Leases are numbered, and the store lets only one writer create the next number."""
    earlier = [name for name in folder.names() if name.startswith(f"{LOCK_FILE}-")]
    if any(_is_live(json.loads(folder.read(name))) for name in earlier):
        raise _in_use(folder)
    name = f"{LOCK_FILE}-{1 + max((int(n.rpartition('-')[2]) for n in earlier), default=0)}"
    try:
        folder.create(name, _holder())
    except FileExistsError:
        raise _in_use(folder) from None
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                folder.write(name, _holder())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        finished.set()
        renewer.join()
        for lease in [*earlier, name]:
            folder.remove(lease)


def _holder() -> bytes:
    return json.dumps(
        {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
    ).encode()


def _is_live(holder: dict[str, float]) -> bool:
    died_here = str(holder["host"]) == socket.gethostname() and not psutil.pid_exists(holder["pid"])
    return not died_here and time.time() - holder["time"] < LEASE_SECONDS
