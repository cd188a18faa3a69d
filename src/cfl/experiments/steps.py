"""Finished work, stored under a name that its settings and inputs decide, to be done only once."""

import re
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cfl.errors import CflWarning
from cfl.settings.fields import Settings
from cfl.storage.folder import Folder
from cfl.storage.formats import JOB_FILE, digest
from cfl.storage.jobs import is_finished
from cfl.storage.text_files import file_digest


@dataclass(frozen=True)
class Step:
    """The folder or file that one command or computation writes."""

    path: Path

    @property
    def _seconds_file(self) -> Path:
        return self.path.with_name(self.path.name + ".seconds")

    @property
    def seconds(self) -> float | None:
        """How long it took, or None if it was interrupted and resumed."""
        return float(self._seconds_file.read_text()) if self._seconds_file.exists() else None

    def run(self, work: Callable[[], Any]) -> None:
        resumes, started = (self.path / JOB_FILE).exists(), time.monotonic()
        work()
        if not resumes:
            seconds = f"{time.monotonic() - started:.1f}\n"
            Folder(self.path.parent).write(self._seconds_file.name, seconds.encode())


class StepCache:
    """Runs steps into the folder `home`, and skips those that are finished.

    With `plain_names`, a step is known by its label alone, so its inputs must never change.
    """

    def __init__(self, home: Path, device: str, plain_names: bool = False) -> None:
        self.home, self.device, self.plain_names = home, device, plain_names
        self.commands: dict[Step, tuple[str, Settings]] = {}
        """The name and the settings of each command, in the order that they were first needed."""
        self._file_digest = cache(file_digest)

    def _locate(self, label: str, inputs: dict[str, Any]) -> Step:
        name = re.sub(r"[^a-z0-9]+", "-", label.lower())[:40]
        if self.plain_names:
            return Step(self.home / name)
        identities = {key: self._identity(value) for key, value in inputs.items()}
        return Step(self.home / f"{name}-{digest([version('cfl'), identities])[:12]}")

    def _identity(self, value: Any) -> Any:
        """Files count by their content, so the data can move and cannot change unnoticed."""
        if isinstance(value, Step):
            return value.path.name
        if not isinstance(value, Path):
            return value
        files = [value] if value.is_file() else sorted(filter(Path.is_file, value.rglob("*")))
        return [self._file_digest(file) for file in files]

    def command(
        self, label: str, function: Callable[[Any], Any], settings_class: Any, **options: Any
    ) -> Step:
        """Run a command into a folder of its own, unless that folder is finished.

        An option may be an earlier step, which stands for its folder.
        """
        options = {key: value for key, value in options.items() if value is not None}
        step = self._locate(label, options)
        values = {
            key: value.path if isinstance(value, Step) else value for key, value in options.items()
        }
        if "device" in settings_class.__dataclass_fields__:
            values["device"] = self.device
        settings = settings_class(**values, out=step.path)
        self.commands[step] = function.__name__.replace("_", "-"), settings
        if not is_finished(Folder(step.path)):
            with warnings.catch_warnings():
                # The table says which runs degenerated or gained nothing.
                warnings.filterwarnings(
                    "ignore", ".*(Degenerate policy|so the saved model is)", CflWarning
                )
                step.run(lambda: function(settings))
        return step

    def file(self, label: str, make: Callable[[], bytes], **inputs: Any) -> Path:
        """Return the file that `make` writes from these inputs, and write it if it is missing."""
        path = self._locate(label, inputs).path
        if not path.exists():
            Folder(self.home).write(path.name, make())
        return path
