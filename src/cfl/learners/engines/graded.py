"""Corrections, marks and preferences as further rows of the regression among engines."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.splits.prequential_order import PrequentialOrder
from cfl.features.choice_space import ChoiceSpace
from cfl.features.contrasts import contrast_matrix
from cfl.features.space import Features
from cfl.feedback.base import FeedbackItem
from cfl.feedback.screened import ScreenedFeedback
from cfl.logging.schema import Rows
from cfl.records import Input
from cfl.ridge import Vector
from cfl.texts import canonical

MAX_GRADED_LISTS = 20_000
# The columns that describe a graded candidate.
GRADE, USER_CHANGE, STOOD_FIRST = range(3)


@dataclass(frozen=True)
class GradeSums:
    """The normal equations of L graded lists over D features. Each list counts as one rating."""

    grams: dict[float, NDArray[np.float64]]
    """XᵀX [D, D] for each block of the prequential order, by the block's start."""
    moments: NDArray[np.float64]
    """[L, D]: each list's Xᵀy for its grades."""
    change_moments: NDArray[np.float64]
    """[L, D]: the same for only what the user changed. The test for a signal takes these, since
    any correction resembles the output that was shown."""
    positions: Vector
    units: NDArray[np.int64]
    """These two are as in `ShownRows`."""


def sum_grades(
    screened: ScreenedFeedback,
    space: ChoiceSpace,
    order: PrequentialOrder,
    block_starts: Vector,
    seed: int,
) -> GradeSums | None:
    """Sum one kind of feedback for the regression, or return None if it tells no outputs apart."""
    grams: dict[float, NDArray[np.float64]] = defaultdict(lambda: np.zeros(()))
    products, total_weight = np.zeros((3, 3)), 0.0
    moments, positions, units = [], [], []
    for batch in screened.all_batches(MAX_GRADED_LISTS, seed):
        lists, table = Features(batch.rows.inputs), _order_columns(batch.rows, order)
        grades = np.concatenate(list(map(_grades, batch.feedback_items, lists.inputs)))
        is_graded = np.isfinite(grades[:, GRADE])
        counts = np.bincount(lists.row, is_graded)
        entries = np.flatnonzero(is_graded & (counts[lists.row] > 1))
        row = lists.row[entries]
        contrasts = contrast_matrix(lists, entries, is_graded, batch.weights[row] / counts[row])
        x, y = contrasts @ space.dense(lists), contrasts @ np.nan_to_num(grades)

        position = order(table)
        starts = block_starts[np.searchsorted(block_starts, position[row], "right") - 1]
        for start in np.unique(starts).tolist():
            grams[start] = grams[start] + x[starts == start].T @ x[starts == start]
        used, first_entries = np.unique(row, return_index=True)
        moments.append([np.add.reduceat(x * column[:, None], first_entries) for column in y.T])
        positions.append(position[used])
        units.append(order.buckets(table)[used])
        products += y.T @ y
        total_weight += batch.weights[used].sum()

    # Each kind's grades get a deviation of 1, as the ratings have.
    deviation = np.sqrt(products[GRADE, GRADE] / max(total_weight, 1e-9))
    if deviation <= 1e-9:
        return None
    moment = np.concatenate(moments, axis=1) / deviation
    # What the first place wins by itself is no merit of its text, and would pass for a signal.
    bonus = max(products[GRADE, STOOD_FIRST], 0) / max(products[STOOD_FIRST, STOOD_FIRST], 1e-9)
    moment = moment - bonus * moment[STOOD_FIRST]
    return GradeSums(
        grams=grams,
        moments=moment[GRADE],
        change_moments=moment[USER_CHANGE],
        positions=np.concatenate(positions),
        units=np.concatenate(units),
    )


def _grades(feedback: FeedbackItem, item: Input) -> NDArray[np.float64]:
    texts = [candidate.text for candidate in item.candidates]
    first = feedback.first_seen(texts)
    first_seen = [first is not None and canonical(text) == first for text in texts]
    return np.c_[feedback.grades(texts), feedback.grade_changes(texts), first_seen]


def _order_columns(rows: Rows, order: PrequentialOrder) -> pa.Table:
    """Return the columns that decide the rows' places in the order."""
    sources = [item.text for item in rows.inputs]
    columns = {"id": rows.ids, "x": sources, "y": rows.texts, "bucket": rows.buckets}
    if order.unit:
        columns[order.unit] = [item.context.get(order.unit) for item in rows.inputs]
    return pa.table(columns)
