"""The one rule for which sources are held out from learning, so that they can judge it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.logging.schema import Rows
from cfl.records import Input
from cfl.storage.folds import BUCKETS, FOLDS, HELD_OUT_FOLD, source_buckets


def is_held_out(buckets: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Tell which sources' buckets [B] are among the held-out fifth. A text's hash decides."""
    return buckets % FOLDS == HELD_OUT_FOLD


class HeldOut:
    """That rule, as a filter of a table's rows."""

    columns = ("bucket",)

    def __call__(self, table: pa.Table) -> NDArray[np.bool_]:
        return is_held_out(table["bucket"].to_numpy())


def held_out_and_unseen(rows: Rows, seen: SeenRows) -> NDArray[np.bool_]:
    """Tell which rows [B] are held out, and did not train the starting policy either."""
    sources = [item.text for item in rows.inputs]
    return is_held_out(rows.buckets) & ~seen.among(rows.ids, sources, rows.texts)


def held_out_lines(inputs: Sequence[Input], size: int) -> NDArray[np.bool_]:
    """Mark about `size` inputs as held out: those of that fifth first, and then others."""
    buckets = source_buckets(item.text for item in inputs)
    order = np.where(is_held_out(buckets), buckets, BUCKETS + buckets)
    # The appended bound lies beyond every input, for a `size` that takes them all.
    bounds = np.sort(np.append(order, 2 * BUCKETS))
    return order < bounds[min(size, len(inputs))]
