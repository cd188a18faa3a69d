"""Versioned headers and checksummed arrays: what every stored thing is made of."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from cfl.errors import CflError, first_line
from cfl.records import ServerAddress
from cfl.storage.folder import Folder

Arrays = Mapping[str, NDArray[Any]]


def digest(value: Any) -> str:
    """Give the SHA-256 in hexadecimal of bytes, or of anything else as canonical JSON."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Format:
    """A kind of stored folder. Its header is written last, and so marks the folder complete."""

    name: str
    version: int
    header: str
    noun: str

    def write(self, folder: Folder, fields: Mapping[str, Any]) -> None:
        folder.write_json(self.header, {"format": self.name, "version": self.version, **fields})

    @contextmanager
    def read(self, folder: Folder) -> Iterator[dict[str, Any]]:
        """Yield the header; a field that the block finds missing or ill-typed means damage."""
        if not folder.has(self.header):
            raise CflError(self._why_absent(folder))
        try:
            fields = json.loads(folder.read(self.header))
            if fields["format"] != self.name:
                raise CflError(f"{folder} is not a {self.noun}.")
            if fields["version"] > self.version:
                raise CflError(
                    f"{folder} has format version {fields['version']}, and this cfl reads up to "
                    f"{self.version}. Upgrade cfl."
                )
            yield fields
        except (KeyError, TypeError, ValueError) as error:
            raise CflError(
                f"{folder}/{self.header} is damaged ({type(error).__name__}: {first_line(error)}). "
                "Restore it from a copy."
            ) from error

    def _why_absent(self, folder: Folder) -> str:
        if not folder.has():
            return f"{folder}: no such {self.noun}."
        if folder.has(JOB_FILE):
            return f"{folder} is unfinished. Run the command that writes it again to finish it."
        return f"{folder} is not a {self.noun}: it has no {self.header}."


LOG = Format("cfl-log", 6, "_manifest.json", "log")
POLICY = Format("cfl-policy", 6, "policy.json", "saved model")
REWARD_MODEL = Format("cfl-reward-model", 3, "reward_model.json", "reward model")
# A log stores the policy that wrote it in this folder.
POLICY_FOLDER = "_policy"
# A reranker stores the policy that writes its lists in this one.
DECODER_FOLDER = "decoder"
STAGE_FOLDER, ENGINE_FOLDER = "stage-{}", "engine-{}"
WEIGHTS, TRAINED_ON = "weights.safetensors", "trained_on.safetensors"
# The `support` of a log whose rows each come from one engine that cfl drew and called.
ROUTED = "engines"
REVIEW_FILE = "_review.json"
JOB_FILE = "_job.json"
# The fingerprint of a user's own Python object, whose content cfl cannot read.
UNKNOWN_CONTENT = "unknown"


def is_log(value: object) -> bool:
    """Say whether the value is the path or the URL of a log."""
    if isinstance(value, ServerAddress) or not isinstance(value, str | os.PathLike):
        return False
    return Folder(value).has(LOG.header)


def is_engines_file(value: object) -> bool:
    if isinstance(value, ServerAddress) or not isinstance(value, str | os.PathLike):
        return False
    return os.fspath(value).lower().endswith(".toml")


def policy_folder(log: Folder, name: str) -> Folder:
    """Give the folder of a policy that a log's manifest names, refusing one outside the log."""
    if not re.fullmatch(rf"{POLICY_FOLDER}(-[0-9a-f]+)?", name):
        raise CflError(f"{log}/{LOG.header} is damaged: {name!r} is no policy's folder.")
    return log / name


def write_arrays(folder: Folder, name: str, arrays: Arrays) -> str:
    """Store arrays as safetensors, and return the checksum for the header."""
    data = safetensors.numpy.save({key: array.copy(order="C") for key, array in arrays.items()})
    folder.write(name, data)
    return digest(data)


def read_checked(folder: Folder, name: str, checksum: str) -> bytes:
    """Read a file, and refuse it unless it has this SHA-256."""
    data = folder.read(name)
    if digest(data) != checksum:
        raise CflError(f"{folder}/{name} is damaged: its checksum differs. Restore it from a copy.")
    return data


def read_arrays(folder: Folder, name: str, checksum: str) -> dict[str, NDArray[Any]]:
    """Read what `write_arrays` stored, given the checksum that it returned."""
    return safetensors.numpy.load(read_checked(folder, name, checksum))


def find_policy_damage(folder: Folder) -> list[str]:
    """Check a saved policy's files, without loading its network, and describe any fault."""
    try:
        with POLICY.read(folder) as header:
            checksums = header.get("sha256", {})
            if isinstance(checksums, str):
                checksums = {WEIGHTS: checksums}
            if header.get("trained_on_sha256"):
                checksums = checksums | {TRAINED_ON: header["trained_on_sha256"]}
            for name, checksum in checksums.items():
                read_checked(folder, name, checksum)
            for number, stage in enumerate(header.get("stages", ())):
                for name, checksum in stage.get("sha256", {}).items():
                    read_checked(folder / STAGE_FOLDER.format(number), name, checksum)
            parts = [ENGINE_FOLDER.format(n) for n in range(len(header.get("engines", ())))]
            parts += [DECODER_FOLDER] if header.get("decoder") else []
            return [fault for part in parts for fault in find_policy_damage(folder / part)]
    except CflError as error:
        return [str(error)]
