"""What the forest and its linear part read: the features of outputs, and of their differences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.features.contrasts import RowArrays, contrast_matrix
from cfl.features.space import Features, FeatureSpace
from cfl.records import Candidate, Input
from cfl.rewards.base import GradedLists
from cfl.rewards.encoder import NAMES, Encoder
from cfl.storage.folds import FOLDS, source_buckets


@dataclass(frozen=True)
class Examples(RowArrays):
    """The features of N outputs."""

    dense: NDArray[np.float32]
    sparse: csr_array
    encoded: NDArray[np.float16]
    """[N, E], from a pretrained encoder. Without one, E is 0."""
    source_dense: NDArray[np.float32]
    source_sparse: csr_array
    """These two describe each output's request, and not the output."""


@dataclass(frozen=True)
class Differences(RowArrays):
    """How M graded outputs differ from the first of their list, times the root of their weight."""

    dense: NDArray[np.float32]
    sparse: csr_array
    encoded: NDArray[np.float32]
    grades: NDArray[np.float64]
    folds: NDArray[np.int64]


def without_lists(inputs: Sequence[Input], outputs: Sequence[str]) -> list[Input]:
    """Return the inputs, each with its output as its only candidate."""
    pairs = zip(inputs, outputs, strict=True)
    return [replace(item, candidates=[Candidate(output)]) for item, output in pairs]


def build_examples(
    space: FeatureSpace, lists: Features, dense: NDArray[np.float32], encoder: Encoder | None
) -> Examples:
    """Complete the `dense` features [N, D] of these lists with all the others."""
    encoded = encoder(lists) if encoder else np.zeros((len(lists), 0), np.float16)
    return Examples(
        dense=np.hstack([dense, encoded[:, : len(NAMES)]]),
        sparse=space.sparse(lists, lists.outputs.lengths),
        encoded=encoded,
        source_dense=dense[:, space.source_columns],
        source_sparse=space.source_sparse(lists)[lists.row],
    )


def shown_examples(
    space: FeatureSpace, inputs: Sequence[Input], outputs: Sequence[str], encoder: Encoder | None
) -> Examples:
    """Return the features of one output for each input, which must be in its list."""
    lists = Features(inputs)
    shown = lists.find_entries(range(len(inputs)), outputs)
    assert (shown >= 0).all()
    return examples_of(space, lists, shown, encoder)


def examples_of(
    space: FeatureSpace,
    lists: Features,
    entries: NDArray[np.intp],
    encoder: Encoder | None,
    listed: bool = True,
) -> Examples:
    """Return the features of some entries, which must be in order, and skip the others' words."""
    dense = space.dense(lists, listed)
    if len(entries) == len(lists):
        return build_examples(space, lists, dense, encoder)
    wanted = np.bincount(entries, minlength=len(lists)) > 0
    return build_examples(space, lists.only(wanted), dense[entries], encoder)


def build_differences(
    space: FeatureSpace, graded: GradedLists, encoder: Encoder | None
) -> Differences:
    """Turn corrections, marks or preferences into further rows of the ridge regression."""
    lists = Features(graded.inputs)
    examples = build_examples(space, lists, space.dense(lists, graded.are_listed), encoder)
    is_graded = np.isfinite(graded.grades)
    is_first = np.zeros(len(lists), dtype=bool)
    is_first[lists.best_entries(is_graded.astype(float))] = True
    entries = np.flatnonzero(is_graded & ~is_first)
    row = lists.row[entries]
    contrasts = contrast_matrix(lists, entries, is_first, graded.weights[row]).astype(np.float32)
    return Differences(
        dense=contrasts @ examples.dense,
        sparse=contrasts @ space.sparse_within_lists(lists),
        encoded=contrasts @ examples.encoded.astype(np.float32),
        grades=contrasts @ np.nan_to_num(graded.grades),
        folds=source_buckets(item.text for item in graded.inputs)[row] % FOLDS,
    )
