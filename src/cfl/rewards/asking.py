"""Calling a reward that may be a user's own."""

import reprlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.records import Input
from cfl.rewards.protocol import Reward


def ask(reward: Reward, inputs: Sequence[Input], outputs: Sequence[str]) -> NDArray[np.float64]:
    """Call a reward on inputs and their outputs, and check that each gets a number in [0, 1]."""
    answer = reward(inputs, outputs)
    try:
        values = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError):
        raise CflError(f"The feedback must give numbers, not {reprlib.repr(answer)}.") from None
    if values.shape != (len(outputs),):
        raise CflError(f"The feedback gave {values.size} values for {len(outputs)} outputs.")
    is_valid = (values >= 0) & (values <= 1)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise CflError(
            f"The feedback for {outputs[index]!r} is {values[index]}. It must lie in [0, 1]."
        )
    return values
