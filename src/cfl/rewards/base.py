"""What a reward is."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfl.support.errors import CflError
from cfl.support.records import Input


class Reward(Protocol):
    def __call__(self, inputs: Sequence[Input], outputs: Sequence[str], /) -> ArrayLike:
        """One number in [0, 1] for each pair; higher is better."""


def ask(reward: Reward, inputs: Sequence[Input], outputs: Sequence[str]) -> NDArray[np.float64]:
    """Call a reward, which may be a user's own, and check its answer."""
    values = np.asarray(reward(inputs, outputs), dtype=np.float64)
    if values.shape != (len(outputs),):
        raise CflError(f"The feedback gave {values.size} values for {len(outputs)} outputs.")
    for index in np.flatnonzero(~((values >= 0) & (values <= 1)))[:1]:
        raise CflError(
            f"The feedback for {outputs[index]!r} is {values[index]}. It must lie in [0, 1]."
        )
    return values
