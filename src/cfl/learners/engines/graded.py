"""Corrections, marks and preferences as further rows of the regression among engines."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.prequential_order import PrequentialOrder
from cfl.features.choice_space import ChoiceSpace
from cfl.features.space import Features
from cfl.feedback.base import FeedbackItem
from cfl.feedback.screened import ScreenedFeedback
from cfl.logging.schema import Rows
from cfl.records import Input
from cfl.texts import canonical

Values = NDArray[np.float64]
MAX_LESSONS = 20_000
# The columns of a graded list that follow its features.
GRADE, NEWS, STOOD_FIRST = -3, -2, -1


@dataclass(frozen=True)
class Graded:
    """L graded lists over D features. Each list counts as one rating."""

    grams: dict[float, Values]
    """XᵀX [D, D], by the start of the block of turns that the lists are in."""
    pulls: Values
    news: Values
    """[L, D]: each list's Xᵀy for its grades, and for the part of them that is the user's doing."""
    turns: Values
    units: NDArray[np.int64]

    @classmethod
    def of(
        cls,
        screened: ScreenedFeedback,
        space: ChoiceSpace,
        turns: PrequentialOrder,
        starts: Sequence[float],
        seed: int,
    ) -> "Graded":
        """`starts` are those of the blocks, in rising order."""
        size, grams = len(space.names), dict[float, Values]()
        # For each list: Xᵀ times its last three columns, [D, 3], and their own products, [3, 3].
        crossed, own, weights, places, units = [], [], [], [], []
        for z, weight, place, unit in _graded_lists(screened, space, turns, seed):
            products = weight * z.T @ z / len(z)
            start = starts[bisect(starts, place) - 1]
            grams[start] = grams.get(start, 0) + products[:size, :size]
            crossed.append(products[:size, size:].copy())
            own.append(products[size:, size:].copy())
            weights.append(weight)
            places.append(place)
            units.append(unit)
        pulls, total = np.reshape(crossed, (-1, size, 3)), np.reshape(own, (-1, 3, 3)).sum(0)
        # Each kind's grades get a deviation of 1, as the ratings have.
        deviation = np.sqrt(total[GRADE, GRADE] / max(sum(weights), 1e-9))
        scale = 1 / deviation if deviation > 1e-9 else 0.0
        # Whatever the first place wins by itself is no merit of the text that stood there.
        liking = max(total[GRADE, STOOD_FIRST], 0) / max(total[STOOD_FIRST, STOOD_FIRST], 1e-9)
        fair = scale * (pulls - liking * pulls[..., STOOD_FIRST, None])
        grams = grams if scale else {}
        return cls(grams, fair[..., GRADE], fair[..., NEWS], np.array(places), np.array(units, int))

    def before(self, turn: float) -> tuple[Values, Values]:
        """XᵀX and Xᵀy of the lists whose blocks start before this turn."""
        size = self.pulls.shape[1]
        earlier = (gram for start, gram in self.grams.items() if start < turn)
        return sum(earlier, np.zeros((size, size))), self.pulls[self.turns < turn].sum(0)


def _graded_lists(
    screened: ScreenedFeedback, space: ChoiceSpace, turns: PrequentialOrder, seed: int
) -> Iterator[tuple[Values, float, float, int]]:
    """Each as its entries' columns less their means, with its weight, its turn and its unit."""
    for block in screened.all_blocks(MAX_LESSONS, seed):
        lists, table = Features(block.rows.inputs), _as_table(block.rows, turns)
        features = np.split(space.dense(lists), lists.starts[1:])
        places, units = turns(table), turns.buckets(table)
        for row, feedback_item in enumerate(block.feedback_items):
            z = np.c_[features[row], _grades(feedback_item, lists.inputs[row])]
            if len(z := z[np.isfinite(z[:, GRADE])]) > 1:
                yield z - z.mean(0), block.weights[row], places[row], units[row]


def _grades(feedback_item: FeedbackItem, item: Input) -> Values:
    texts = [candidate.text for candidate in item.candidates]
    first = feedback_item.stood_first(texts)
    is_first = [first is not None and canonical(text) == first for text in texts]
    return np.c_[feedback_item.grades(texts), feedback_item.news(texts), is_first]


def _as_table(rows: Rows, turns: PrequentialOrder) -> pa.Table:
    """The columns that decide the rows' turns."""
    sources = [item.text for item in rows.inputs]
    columns = {"id": rows.ids, "x": sources, "y": rows.texts, "bucket": rows.buckets}
    if turns.unit:
        columns[turns.unit] = [item.context.get(turns.unit) for item in rows.inputs]
    return pa.table(columns)
