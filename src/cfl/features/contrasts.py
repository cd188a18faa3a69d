"""Rows for a regression within lists, in which all that a source's candidates share cancels."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array, issparse, vstack

from cfl.features.lists import Lists
from cfl.features.tokens import Indices


def contrast_matrix(
    lists: Lists, entries: Indices, baseline: NDArray[Any], weights: NDArray[Any] | float = 1.0
) -> csr_array:
    """Return the [M, N] matrix that takes each of M `entries` less the mean of its own list.

    That mean is weighted by `baseline` [N], and each row is scaled by the root of its weight [M].
    The matrix times the candidates' features, or their grades, gives the rows of a regression.
    """
    in_mean = np.flatnonzero(baseline)
    row = lists.row[in_mean]
    shares = baseline[in_mean] / np.bincount(row, baseline[in_mean])[row]
    means = csr_array((shares, (row, in_mean)), shape=(len(lists.inputs), len(lists)))
    contrasts = eye_array(len(lists), format="csr")[entries] - means[lists.row[entries]]
    roots = np.broadcast_to(np.sqrt(weights), len(entries))
    contrasts.data *= np.repeat(roots, np.diff(contrasts.indptr))
    return contrasts


def one_hot(levels: NDArray[np.intp], count: int) -> csr_array:
    """Give [B, count], with a 1 at each row's level. A row whose level is -1 stays empty."""
    rows = np.flatnonzero(levels >= 0)
    return csr_array((np.ones(len(rows)), (rows, levels[rows])), shape=(len(levels), count))


class RowArrays:
    """A base for dataclasses whose fields are arrays, dense or sparse, with the same rows."""

    def take(self, wanted: NDArray[np.bool_]) -> Self:
        rows = np.flatnonzero(wanted)
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        joined = {}
        for name in vars(parts[0]):
            arrays = [getattr(part, name) for part in parts]
            joined[name] = vstack(arrays, "csr") if issparse(arrays[0]) else np.concatenate(arrays)
        return cls(**joined)
