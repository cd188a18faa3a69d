"""The guard that every policy has."""

import numpy as np
from numpy.typing import NDArray

from cfl.features.space import Features
from cfl.placeholders import is_intact, placeholders_of
from cfl.policies.stages import Guard


class PlaceholderGuard(Guard):
    """Passes the candidates that have just the placeholders and tags of their source."""

    def passes(self, lists: Features) -> NDArray[np.bool_]:
        passes = np.ones(len(lists), dtype=bool)
        for item, start in zip(lists.inputs, lists.starts.tolist(), strict=True):
            if len(item.candidates) > 1 and placeholders_of(item.text):
                are_intact = [is_intact(item.text, entry.text) for entry in item.candidates]
                passes[start : start + len(are_intact)] = are_intact
        return passes
