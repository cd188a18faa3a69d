"""A fitted regressor as plain arrays, which are stored under the names of these classes' fields."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.features.sparse import SPARSE_SIZE
from cfl.rewards.forest.examples import Examples

LEAF = -1
# So many paths fit in the processor's cache, with their trees.
PATHS_AT_ONCE = 32_768
# Paths go down so many levels before those that have ended are dropped.
LEVELS_AT_ONCE = 4


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, end to end. A node's `value` is its threshold, or a leaf's mean."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    value: NDArray[np.float64]
    children: NDArray[np.int32]

    def predict(self, dense: NDArray[np.float32]) -> NDArray[np.float64]:
        cells, total = dense.astype(float).ravel(), np.zeros(len(dense))
        starts = np.arange(len(dense)) * dense.shape[1]
        trees = max(1, PATHS_AT_ONCE // max(len(dense), 1))
        for first in range(0, len(self.roots), trees):
            roots = self.roots[first : first + trees].astype(np.intp)
            leaves = self._descend(np.repeat(roots, len(dense)), np.tile(starts, len(roots)), cells)
            for values in self.value[leaves].reshape(len(roots), len(dense)):
                total += values
        return total / len(self.roots)

    @cached_property
    def _steps(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each node's feature, and its two children end to end. A leaf leads to itself."""
        is_leaf = self.feature == LEAF
        children = np.where(is_leaf[:, None], np.arange(len(is_leaf))[:, None], self.children)
        return self.feature.clip(min=0).astype(np.intp), children.astype(np.intp).ravel()

    def _descend(
        self, node: NDArray[np.intp], start: NDArray[np.intp], cells: NDArray[np.float64]
    ) -> NDArray[np.intp]:
        """Return the leaf under each node, for the row that begins at `start` in `cells`."""
        feature, children = self._steps
        leaves, moving = node.copy(), np.arange(len(node))
        while len(moving):
            for _ in range(LEVELS_AT_ONCE):
                right = cells.take(start + feature.take(node)) > self.value.take(node)
                node = children.take(node + node + right)
            leaves[moving] = node
            inner = np.flatnonzero(self.feature.take(node) != LEAF)
            moving, node, start = moving.take(inner), node.take(inner), start.take(inner)
        return leaves


@dataclass(frozen=True)
class Linear:
    """A linear function of dense and hashed features. Of the latter, it lists those that count."""

    intercept: NDArray[np.float64]
    dense: NDArray[np.float64]
    sparse_columns: NDArray[np.int32]
    sparse: NDArray[np.float32]

    @cached_property
    def _weights(self) -> NDArray[np.float32]:
        weights = np.zeros(SPARSE_SIZE, dtype=np.float32)
        weights[self.sparse_columns] = self.sparse
        return weights

    def predict(self, dense: NDArray[np.float32], sparse: csr_array) -> NDArray[np.float64]:
        return self.intercept + dense @ self.dense + sparse @ self._weights


@dataclass(frozen=True)
class EncoderLinear:
    """A linear function of an encoder's features."""

    intercept: NDArray[np.float64]
    weights: NDArray[np.float32]

    def predict(self, encoded: NDArray[np.float16]) -> NDArray[np.float64]:
        return self.intercept + encoded.astype(np.float32) @ self.weights


@dataclass(frozen=True)
class Blend:
    """reward = (share · forest + linear) ** exponent + offset. Each field holds one number."""

    share: NDArray[np.float64]
    exponent: NDArray[np.float64]
    offset: NDArray[np.float64]


@dataclass(frozen=True)
class Regressor:
    """A sum of parts. Those of the source were fitted first, so they explain what they can."""

    forest: Forest
    linear: Linear
    blend: Blend
    source_forest: Forest | None = None
    source_linear: Linear | None = None
    """A model in format version 1 has no parts for the source."""
    reading: EncoderLinear | None = None

    def forests_predict(self, examples: Examples) -> NDArray[np.float64]:
        total = self.forest.predict(examples.dense)
        if self.source_forest:
            # The candidates of one source follow each other.
            sources = examples.source_dense
            is_new = np.r_[True, (sources[1:] != sources[:-1]).any(1)][: len(sources)]
            total += self.source_forest.predict(sources[is_new])[np.cumsum(is_new) - 1]
        return total

    def has_forests_of(self, other: "Regressor") -> bool:
        """Those that were fitted together have. Older models have a forest for each regressor."""
        pairs = [(self.forest, other.forest), (self.source_forest, other.source_forest)]
        return all(np.array_equal(a.value, b.value) for a, b in pairs if a and b)

    def predict(self, examples: Examples, by_forests: NDArray[np.float64]) -> NDArray[np.float64]:
        """Add the linear parts to the result of `forests_predict`, and give the rewards [N]."""
        linear = self.linear.predict(examples.dense, examples.sparse)
        if self.source_linear:
            linear += self.source_linear.predict(examples.source_dense, examples.source_sparse)
        if self.reading:
            linear += self.reading.predict(examples.encoded)
        total = (self.blend.share * by_forests + linear).clip(0, 1)
        return (total**self.blend.exponent + self.blend.offset).clip(0, 1)
