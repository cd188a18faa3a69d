"""The kinds of policy that cfl can open. A backend's module loads only when it is asked."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, Protocol

import torch

from cfl.errors import CflError
from cfl.policies.base import Policy
from cfl.policies.trained_on import TrainedOn
from cfl.records import Location
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY

# By family; each module is a `Backend`. Names are offered to the last one first.
BACKENDS = {
    "neural": "cfl.policies.backends.huggingface",
    "gru": "cfl.policies.backends.gru",
    "server": "cfl.policies.backends.server",
    "engines": "cfl.policies.backends.engines",
    "gibbs": "cfl.policies.gibbs",
}


class Backend(Protocol):
    def read(self, folder: Folder, header: Mapping[str, Any], device: torch.device) -> Policy:
        """Open what `Policy.save` wrote."""

    def from_name(self, name: Location, device: torch.device) -> Policy | None:
        """Open a name that a user gave, if it is this backend's. A backend may leave this out."""


def named_policy(name: Location, device: torch.device) -> Policy | None:
    backends: list[Backend] = [resolve_name(module) for module in reversed(BACKENDS.values())]
    found = (one.from_name(name, device) for one in backends if hasattr(one, "from_name"))
    return next(filter(None, found), None)


def read_policy(folder: Folder, device: torch.device) -> Policy:
    with POLICY.read(folder) as header:
        if header["family"] not in BACKENDS:
            raise CflError(f"{folder} is of the unknown family {header['family']!r}. Upgrade cfl.")
        backend: Backend = resolve_name(BACKENDS[header["family"]])
        policy = backend.read(folder, header, device)
        policy.was_saved = True
        policy.trained_on = TrainedOn.read(folder, header)
        return policy
