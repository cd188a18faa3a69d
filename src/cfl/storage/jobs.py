"""A command's output folder: one writer at a time, nothing overwritten, and no work done twice."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from cfl.checks import parse
from cfl.errors import CflError, warn
from cfl.records import Location
from cfl.storage.folder import TEMPORARY_PREFIX, Folder
from cfl.storage.formats import JOB_FILE, UNKNOWN_CONTENT, digest
from cfl.storage.locks import LOCK_FILE, sole_writer

Result = TypeVar("Result")
Job = Mapping[str, Any]
"""A `command`, the settings that decide its result, and the fingerprints of its inputs."""
DONE_FILE = "_done.json"
# Holds what only a resumed run needs.
WORK_FOLDER = "_work"


def stored_names(folder: Folder) -> list[str]:
    """List the names in a folder, less its locks and temporary files."""
    return [name for name in folder.names() if not name.startswith((LOCK_FILE, TEMPORARY_PREFIX))]


def is_finished(folder: Folder) -> bool:
    """Say whether the folder has files, and no job is still to finish them."""
    return bool(stored_names(folder)) and not folder.has(JOB_FILE)


def finished_result(location: Location, job: Job, kind: type[Result]) -> Result | None:
    """Give the result of this very job as a `kind`, if the folder has it already, or else None."""
    folder = Folder(location)
    if UNKNOWN_CONTENT in job.get("inputs", ()) or folder.has(JOB_FILE):
        return None
    done = _read_note(folder, DONE_FILE)
    if done.get("job") != digest(job):
        return None
    warn(f"{folder} already holds the result of this command, so there is nothing to do.")
    return parse(done["result"] | {"out": str(folder)}, kind)


@dataclass(frozen=True)
class OutputFolder:
    """The locked output folder of a running job."""

    folder: Folder
    job: Job

    @property
    def work(self) -> Folder:
        return self.folder / WORK_FOLDER

    def finish(self, result: Any) -> None:
        """Store the result, a dataclass, for `finished_result` to give when the job is repeated."""
        self.folder.write_json(DONE_FILE, {"job": digest(self.job), "result": asdict(result)})


@contextmanager
def lock_output(
    location: Location, job: Job, resumes_after_error: bool = True
) -> Iterator[OutputFolder]:
    """Lock and yield a folder that is empty, or that has an unfinished run of this same `job`.

    Finished work always stays. With `resumes_after_error`, the same command may come back after
    a CflError with corrected settings or inputs. It must then check what it can still use.
    """
    folder = Folder(location)
    note = {"job": digest(job), "command": job["command"]}
    with sole_writer(folder):
        if stored_names(folder):
            _check_can_resume(folder, note)
        folder.write_json(JOB_FILE, note)
        folder.remove_temporary_files()
        try:
            yield OutputFolder(folder, job)
        except CflError:
            if stored_names(folder) == [JOB_FILE]:
                folder.remove(JOB_FILE)
            else:
                folder.write_json(JOB_FILE, note | {"awaits_mending": resumes_after_error})
            raise
        folder.remove(JOB_FILE)
        folder.remove(WORK_FOLDER)


def _check_can_resume(folder: Folder, note: Mapping[str, str]) -> None:
    if not folder.has(JOB_FILE):
        raise CflError(f"{folder} already holds files. Choose another --out, or move them away.")
    earlier = _read_note(folder, JOB_FILE)
    is_corrected = earlier.get("awaits_mending") and earlier["command"] == note["command"]
    if earlier.get("job") != note["job"] and not is_corrected:
        raise CflError(
            f"{folder} holds an unfinished run with other settings or inputs. "
            "Run that command again, delete the folder, or choose another --out."
        )


def _read_note(folder: Folder, name: str) -> dict[str, Any]:
    """A note that is missing or damaged matches no job."""
    try:
        return dict(json.loads(folder.read(name))) if folder.has(name) else {}
    except (ValueError, TypeError):
        return {}
