"""A table's engine names and candidate lists, as arrays."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.logging.schema import CHANCES

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
# An output or an engine is the usual one if it has this many times the share of any other.
FAVOURED = 2


def engine_codes(names: pa.ChunkedArray | pa.Array, engines: Sequence[str]) -> NDArray[np.intp]:
    """Return each name's index among the engines, or -1."""
    codes = pc.index_in(names, pa.array(engines, pa.string())).fill_null(-1)
    return codes.to_numpy(zero_copy_only=False).astype(np.intp)


def chances_of_engines(table: pa.Table, engines: Sequence[str]) -> Values:
    """Return the chance that each of E engines had of being drawn for each row, as [B, E]."""
    lists = table[CHANCES].combine_chunks()
    names, values = lists.flatten().flatten()
    # The last column takes all other engines.
    chances = np.zeros((len(table), len(engines) + 1))
    chances[pc.list_parent_indices(lists).to_numpy(), engine_codes(names, engines)] = values
    return chances[:, :-1]


class LoggedLists:
    """The candidate lists of a table's B rows, with N entries in all."""

    def __init__(self, table: pa.Table) -> None:
        lists = table["candidates"].combine_chunks()
        self.entries: pa.StructArray = lists.flatten()
        self.row: NDArray[np.intp] = pc.list_parent_indices(lists).to_numpy()
        self.rows = len(table)

    @property
    def engines(self) -> pa.Array:
        return self.entries.field("system")

    @property
    def probabilities(self) -> Values:
        return self.entries.field("probability").fill_null(0.0).to_numpy()

    @property
    def is_first(self) -> Mask:
        return np.diff(self.row, prepend=-1) > 0

    @property
    def is_usual(self) -> Mask:
        """[N]: the entries that were far likelier to be shown than any other of their list."""
        chances = self.probabilities
        top = np.zeros(self.rows)
        np.maximum.at(top, self.row, chances)
        is_near_top = FAVOURED * chances >= top[self.row]
        return is_near_top & (self.sum(is_near_top) == 1)[self.row]

    def sum(self, values: NDArray[np.generic]) -> Values:
        """Add up values [N] within each list, giving [B]."""
        return np.bincount(self.row, values, self.rows).astype(float, copy=False)

    def offer(self, engines: Sequence[str]) -> Mask:
        """Return whether each list has an output of each of E engines, as [B, E]."""
        # The last column takes the entries of all other engines.
        offered = np.zeros((self.rows, len(engines) + 1), dtype=bool)
        offered[self.row, engine_codes(self.engines, engines)] = True
        return offered[:, :-1]
