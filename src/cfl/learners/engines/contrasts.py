"""Rated rows as a regression takes them: how the shown output differed from the rest of its list.

Where chance decided what was shown, that difference says nothing of the source's difficulty.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from cfl.features.choice_space import ChoiceSpace
from cfl.features.lists import Lists
from cfl.features.space import Features
from cfl.features.sparse import SPARSE_SIZE
from cfl.features.tokens import hash_token
from cfl.learners.engines.shown import ShownRows
from cfl.records import RATER, Input
from cfl.rewards.base import BLIND, RewardModel

# Word features are kept for the first rows only, up to this many values.
MAX_WORD_ENTRIES = 20_000_000
DESCRIBES_LIST = (
    "words",
    "dropped_names",
    "untranslated_words",
    "copied_1grams",
    "character_ratio",
)


@dataclass(frozen=True)
class Contrasts:
    """B rows."""

    dense: NDArray[np.float64]
    words: csr_array
    of_request: NDArray[np.float64]
    """[B, K]: what may explain a rating whichever output was shown."""
    groups: NDArray[np.int64]
    """[B, 2]: the source and the rater."""
    rewards: NDArray[np.float64]
    weights: NDArray[np.float64]
    turns: NDArray[np.float64]
    units: NDArray[np.int64]
    """These three are as in `ShownRows`."""

    @classmethod
    def of(
        cls, blocks: Iterable[ShownRows], space: ChoiceSpace, model: RewardModel | None
    ) -> "Contrasts":
        parts, room = [], MAX_WORD_ENTRIES
        for shown in blocks:
            parts.append(_contrasts(shown, space, model, room > 0))
            room -= parts[-1].words.nnz
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(
            *(vstack(c, "csr") if c[0] is parts[0].words else np.concatenate(c) for c in columns)
        )

    def take(self, wanted: NDArray[np.bool_]) -> "Contrasts":
        return Contrasts(*(part[np.flatnonzero(wanted)] for part in vars(self).values()))


def _contrasts(
    shown: ShownRows, space: ChoiceSpace, model: RewardModel | None, with_words: bool
) -> Contrasts:
    rows, entries = shown.rows, Lists(shown.rows.inputs)
    inputs, list_of = _distinct(rows.inputs)
    lists = Features(inputs)
    places = entries.row, lists.starts[list_of][entries.row] + entries.rank
    against = csr_array((shown.excess, places), shape=(len(rows), len(lists)))
    words = csr_array((len(rows), SPARSE_SIZE), dtype=np.float32)
    if with_words:
        words = against @ space.sparse(lists, lists.list_mean(lists.outputs.lengths))
        words.data[abs(words.data) < 1e-9] = 0
        words.eliminate_zeros()
    groups = [
        (hash_token(item.text), hash_token(str(item.context.get(RATER)))) for item in rows.inputs
    ]
    return Contrasts(
        against @ space.dense(lists),
        words.astype(np.float32),
        _of_requests(lists, space, model)[list_of],
        np.array(groups),
        rows.rewards,
        shown.weights,
        shown.turns,
        shown.units,
    )


def _distinct(inputs: Sequence[Input]) -> tuple[list[Input], NDArray[np.intp]]:
    """A request that recurs has its features computed once."""
    keys = [
        repr((i.text, i.context, [(c.text, c.system, c.score, c.features) for c in i.candidates]))
        for i in inputs
    ]
    codes = pd.factorize(np.array(keys, dtype=object))[0]
    return [inputs[row] for row in np.unique(codes, return_index=True)[1]], codes


def _of_requests(
    lists: Features, space: ChoiceSpace, model: RewardModel | None
) -> NDArray[np.float64]:
    length = np.log1p(list(map(len, lists.source_texts)))[lists.row]
    columns = [length, length**2, *(one.of(lists.inputs)[lists.row] for one in space.contexts[1:])]
    if space.reads_outputs:
        columns += [lists.text_columns[name] for name in DESCRIBES_LIST]
        columns += space.outside_scores(lists).values()
        columns.append(lists.engine_columns(space.engines)["list_agreement"])
    if model is not None:
        columns.append(model.predict(lists)[:, BLIND])
    return np.stack([lists.list_mean(column)[lists.starts] for column in columns], 1)
