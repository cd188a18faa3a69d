"""What a reward is."""

from collections.abc import Collection, Sequence
from typing import Protocol, runtime_checkable

from cfl.records import Input


@runtime_checkable
class Reward(Protocol):
    def __call__(self, inputs: Sequence[Input], outputs: Sequence[str], /) -> Collection[float]:
        """Return one number in [0, 1] for each pair; higher is better."""
