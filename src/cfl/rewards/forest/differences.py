"""Comparisons as rows of a regression: how one output of a source differs from another."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from cfl.features.space import Features, FeatureSpace
from cfl.rewards.base import GradedLists
from cfl.rewards.encoder import Encoder
from cfl.rewards.forest.model import examples_of
from cfl.storage.folds import FOLDS, source_buckets


@dataclass(frozen=True)
class Differences:
    """M rows, each already multiplied by the root of its weight."""

    dense: NDArray[np.float32]
    sparse: csr_array
    encoded: NDArray[np.float32]
    grades: NDArray[np.float64]
    folds: NDArray[np.int64]

    def take(self, wanted: NDArray[np.bool_]) -> "Differences":
        return Differences(*(part[np.flatnonzero(wanted)] for part in vars(self).values()))


def differences_of(
    blocks: Iterable[GradedLists], space: FeatureSpace, encoder: Encoder | None
) -> Differences | None:
    if not (parts := [_differences(block, space, encoder) for block in blocks]):
        return None
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Differences(
        *(vstack(c, "csr") if c[0] is parts[0].sparse else np.concatenate(c) for c in columns)
    )


def _differences(block: GradedLists, space: FeatureSpace, encoder: Encoder | None) -> Differences:
    """Each graded entry against the first of its list."""
    lists = Features(block.inputs)
    examples = examples_of(space, lists, space.dense(lists, block.are_listed), encoder)
    graded = np.flatnonzero(np.isfinite(block.grades))
    first = graded[np.searchsorted(lists.row[graded], lists.row[graded])]
    entry, first = graded[graded != first], first[graded != first]
    row = lists.row[entry]
    # The entries of one list repeat each other's differences, so k of them count as √k.
    root = np.sqrt(block.weights[row] / np.sqrt(np.bincount(row)[row])).astype(np.float32)
    places = np.tile(np.arange(len(entry)), 2), np.r_[entry, first]
    against = csr_array((np.r_[root, -root], places), shape=(len(entry), len(lists)))
    # Both sides are scaled alike, so that the words which they share cancel.
    sparse = against @ space.sparse(lists, lists.list_mean(lists.outputs.lengths))
    return Differences(
        against @ examples.dense,
        sparse,
        against @ examples.encoded.astype(np.float32),
        against @ np.nan_to_num(block.grades),
        (source_buckets(item.text for item in block.inputs) % FOLDS)[row],
    )
