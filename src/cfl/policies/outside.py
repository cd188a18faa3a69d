"""A system that cfl does not run: the user's own decoder, or whatever wrote their lists."""

from collections.abc import Sequence
from typing import Any

import torch

from cfl.errors import CflError
from cfl.policies.decoder import BaseDecoder
from cfl.policies.protocols import Decoder
from cfl.records import Candidate, Input
from cfl.runtime.devices import CPU, summing_device
from cfl.storage.formats import UNKNOWN_CONTENT


class OutsideDecoder(BaseDecoder):
    """Without a `system`, each request must bring its list. It is never stored."""

    family = "outside"

    def __init__(self, system: Decoder | None = None, device: torch.device = CPU) -> None:
        self.system = system
        self.device = summing_device(device)

    def __deepcopy__(self, _: Any) -> "OutsideDecoder":
        # The user's object may hold a connection or a large model, so copies share it.
        return OutsideDecoder(self.system, self.device)

    def candidates(self, inputs: Sequence[Input]) -> Sequence[Sequence[Candidate]]:
        if self.system is None:
            raise CflError(
                "This policy reranks the lists of an outside decoder, and these sources have none. "
                "Send each request with its candidates, or use a log imported with --shown."
            )
        return self.system.candidates(inputs)

    def describe(self) -> dict[str, Any]:
        return {}

    def fingerprint(self) -> str:
        return "" if self.system is None else UNKNOWN_CONTENT
