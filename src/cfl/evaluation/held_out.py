"""The one rule for which sources are kept from learning, so that they can judge it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.seen_rows import SeenRows
from cfl.logging.schema import Rows
from cfl.records import Input
from cfl.storage.folds import BUCKETS, FOLDS, HELD_OUT_FOLD, source_buckets


def is_held_out(buckets: NDArray[np.integer]) -> NDArray[np.bool_]:
    """A fifth of all sources. The hash of the text decides, so no source is on both sides."""
    return buckets % FOLDS == HELD_OUT_FOLD


class HeldOut:
    """That rule, as a filter of a table's rows."""

    columns = ("bucket",)

    def __call__(self, table: pa.Table) -> NDArray[np.bool_]:
        return is_held_out(table["bucket"].to_numpy())


def can_judge(rows: Rows, seen: SeenRows) -> NDArray[np.bool_]:
    """Rows that trained the starting policy cannot judge it, so none of them is held out."""
    sources = [item.text for item in rows.inputs]
    return is_held_out(rows.buckets) & ~seen.among(rows.ids, sources, rows.texts)


def held_out_lines(inputs: Sequence[Input], size: int) -> NDArray[np.bool_]:
    """About `size` inputs: as many of that fifth as are wanted, and others only after it."""
    buckets = source_buckets(item.text for item in inputs)
    turn = np.where(is_held_out(buckets), buckets, BUCKETS + buckets)
    return turn < np.sort(np.append(turn, 2 * BUCKETS))[min(size, len(inputs))]
