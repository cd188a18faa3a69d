"""A run's state on disk, from which a killed run goes on as if unbroken."""

import time
from collections.abc import Mapping
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from cfl.errors import warn
from cfl.learners.tensor_files import from_bytes, to_bytes
from cfl.storage.folder import Folder


class Checkpoints:
    """One file for each optimisation of a job, in the order that the job runs them."""

    def __init__(self, folder: Folder, seconds: float) -> None:
        self.folder, self.seconds = folder, seconds
        self._runs = 0
        self._saved_at = time.monotonic()

    def next_name(self) -> str:
        self._runs += 1
        return f"checkpoint-{self._runs}.safetensors"

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.seconds

    def save(self, name: str, tensors: Mapping[str, Tensor], notes: Any) -> None:
        self.folder.write(name, to_bytes(tensors, notes))
        self._saved_at = time.monotonic()

    def load(self, name: str) -> tuple[dict[str, Tensor], Any] | None:
        """Give the tensors and the notes that `save` stored, or None if there are none to use."""
        if not self.folder.has(name):
            return None
        try:
            return from_bytes(self.folder.read(name))
        except (SafetensorError, ValueError):
            warn(f"{self.folder}/{name} is damaged, so its steps are taken again.")
            return None
