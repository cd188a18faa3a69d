"""Claiming an output folder: one writer at a time, nothing overwritten, killed jobs resumed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cfl.support.errors import CflError
from cfl.support.folder import TEMPORARY_PREFIX, Folder
from cfl.support.stored import JOB_FILE, digest
from cfl.support.text import Location

LOCK_FILE = ".lock"


@contextmanager
def sole_writer(folder: Folder) -> Iterator[None]:
    """Hold the folder's lock. The system frees it if the process dies."""
    if not folder.is_local:
        yield
        return
    path = Path(folder.path)
    if path.exists() and not path.is_dir():
        raise CflError(f"{folder} is a file. Choose another --out.")
    created = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise CflError(
            f"{folder} is in use by another cfl process. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        (path / LOCK_FILE).unlink(missing_ok=True)
        lock.release()
        if created:
            with suppress(OSError):
                path.rmdir()


def contents(folder: Folder) -> list[str]:
    return [name for name in folder.names() if not name.startswith((LOCK_FILE, TEMPORARY_PREFIX))]


@contextmanager
def claim_output(location: Location, job: Any) -> Iterator[Folder]:
    """Yield a folder that is empty, or that holds an unfinished run of this same `job`.

    A user's mistake leaves a new folder empty again. Any other failure keeps what is done.
    """
    folder = Folder(location)
    with sole_writer(folder):
        resuming = bool(contents(folder))
        if resuming:
            _check_same_job(folder, digest(job))
        else:
            folder.write_json(JOB_FILE, {"job": digest(job)})
        for name in folder.names():
            if name.startswith(TEMPORARY_PREFIX):
                folder.remove(name)
        try:
            yield folder
        except CflError:
            if not resuming:
                for name in contents(folder):
                    folder.remove(name)
            raise
        folder.remove(JOB_FILE)


def _check_same_job(folder: Folder, job: str) -> None:
    if not folder.has(JOB_FILE):
        raise CflError(f"{folder} already holds files. Choose another --out, or move them away.")
    if json.loads(folder.read(JOB_FILE)).get("job") != job:
        raise CflError(
            f"{folder} holds an unfinished run with other settings or inputs. "
            "Run that command again, delete the folder, or choose another --out."
        )
