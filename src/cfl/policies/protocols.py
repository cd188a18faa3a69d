"""What a user may give as a policy. This loads nothing heavy, so the settings can import it."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from cfl.records import Candidate, Input, Location


@runtime_checkable
class Decoder(Protocol):
    """The least that a system of one's own needs, to be logged and reranked."""

    def candidates(self, inputs: Sequence[Input], /) -> Sequence[Sequence[Candidate]]:
        """One non-empty list for each input, best first."""


PolicyLike = Location | Decoder
"""What a user may give as a policy."""
