"""Rated rows as the regression takes them: how the shown output differed from the rest of its list.

Where chance decided what was shown, that difference says nothing of the source's difficulty.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from cfl.features.choice_space import ChoiceSpace
from cfl.features.contrasts import RowArrays
from cfl.features.lists import Lists
from cfl.features.space import Features
from cfl.features.sparse import SPARSE_SIZE
from cfl.features.tokens import hash_token
from cfl.learners.engines.shown import ShownRows
from cfl.records import RATER, Input
from cfl.rewards.base import BLIND, RewardModel
from cfl.ridge import Vector, dense_ridge

# Only the first rows get word features, up to this many values in all.
MAX_WORD_ENTRIES = 20_000_000
REQUEST_PENALTY = 30.0
MIN_CLIP = 1.5


@dataclass(frozen=True)
class RatingContrasts(RowArrays):
    """B rated rows. The features are the shown candidate's, less their expectation in its list."""

    dense: NDArray[np.float64]
    words: csr_array
    of_request: NDArray[np.float64]
    """[B, K]: what may explain a rating whichever output was shown."""
    groups: NDArray[np.int64]
    """[B, 2]: hashes of the source and of the rater."""
    rewards: Vector
    weights: Vector
    positions: Vector
    units: NDArray[np.int64]
    """These last three are as in `ShownRows`."""

    def residuals(self) -> Vector:
        """Return the ratings less what their requests explain, with a deviation of 1, as [B].

        Without that, the luck of drawing easy sources or mild raters would pass for an effect.
        """
        group_means = [_mean_of_others(self.rewards, group) for group in self.groups.T]
        known = _standardised(np.column_stack([self.of_request, *group_means]))
        weights, _ = dense_ridge(known, self.rewards, np.array([REQUEST_PENALTY]))
        residuals = _standardised(self.rewards - known @ weights)
        # One grave error would outweigh a hundred ratings. The limit widens with the log, so that
        # in the end the mean rating is what counts.
        limit = max(MIN_CLIP, np.sqrt(len(residuals)) / 30)
        return _standardised(residuals.clip(-limit, limit))


def read_contrasts(
    blocks: Iterable[ShownRows], space: ChoiceSpace, model: RewardModel | None
) -> RatingContrasts:
    """Compute the rows' features. A reward `model` only adds to what is known of each request."""
    parts, word_entries = [], 0
    for shown in blocks:
        parts.append(_contrasts(shown, space, model, word_entries < MAX_WORD_ENTRIES))
        word_entries += parts[-1].words.nnz
    return RatingContrasts.concatenate(parts)


def _contrasts(
    shown: ShownRows, space: ChoiceSpace, model: RewardModel | None, with_words: bool
) -> RatingContrasts:
    rows, all_lists = shown.rows, Lists(shown.rows.inputs)
    # A request that recurs has its features computed once.
    inputs, list_of_row = _distinct(rows.inputs)
    lists = Features(inputs)
    entries = lists.starts[list_of_row][all_lists.row] + all_lists.rank
    arrays = shown.contrasts.data, entries[shown.contrasts.indices], shown.contrasts.indptr
    contrasts = csr_array(arrays, shape=(len(rows), len(lists)))
    words = csr_array((len(rows), SPARSE_SIZE))
    if with_words:
        words = contrasts @ space.sparse_within_lists(lists)
        words.data[abs(words.data) < 1e-9] = 0
        words.eliminate_zeros()
    groups = [
        (hash_token(item.text), hash_token(str(item.context.get(RATER)))) for item in rows.inputs
    ]
    dense = contrasts @ space.dense_within_lists(lists)
    return RatingContrasts(
        dense=dense.toarray() if issparse(dense) else dense,
        words=words.astype(np.float32),
        of_request=_request_features(lists, space, model)[list_of_row],
        groups=np.array(groups),
        rewards=rows.rewards,
        weights=shown.weights,
        positions=shown.positions,
        units=shown.units,
    )


def _distinct(inputs: Sequence[Input]) -> tuple[list[Input], NDArray[np.intp]]:
    """Return the distinct inputs, and each input's number among them."""
    # A router's requests all share one list.
    lists = {id(item.candidates): item.candidates for item in inputs}
    described = {
        key: repr([(c.text, c.system, c.score, c.features) for c in candidates])
        for key, candidates in lists.items()
    }
    keys = [repr((item.text, item.context)) + described[id(item.candidates)] for item in inputs]
    numbers, _ = pd.factorize(np.array(keys, dtype=object))
    _, first_rows = np.unique(numbers, return_index=True)
    return [inputs[row] for row in first_rows], numbers


def _request_features(
    lists: Features, space: ChoiceSpace, model: RewardModel | None
) -> NDArray[np.float64]:
    length = np.log1p(list(map(len, lists.source_texts)))
    columns = [
        length,
        *(context.values(lists.inputs) for context in space.contexts if context.column),
    ]
    of_candidates: list[Vector] = []
    if space.reads_outputs:
        of_candidates += space.outside_scores(lists).values()
        of_candidates.append(lists.engine_columns(space.engines)["list_agreement"])
    if model is not None:
        of_candidates.append(model.predict(lists)[:, BLIND])
    columns += [lists.list_mean(values)[lists.starts] for values in of_candidates]
    return np.stack(columns, 1)


def _mean_of_others(values: Vector, groups: NDArray[np.int64]) -> Vector:
    """Return how far the other values of each one's group lie above the mean, shrunk toward 0."""
    _, group = np.unique(groups, return_inverse=True)
    if group.max() == 0:
        return np.zeros(len(values))
    above = values - values.mean()
    return (np.bincount(group, above)[group] - above) / (np.bincount(group)[group] + 1)


def _standardised(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each column a mean of 0 and a deviation of 1, with 0 for an unknown value."""
    known = np.ma.masked_invalid(values)
    return np.ma.filled((known - known.mean(0)) / np.maximum(known.std(0), 1e-6), 0.0)
