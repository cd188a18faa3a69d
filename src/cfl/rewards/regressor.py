"""A fitted forest with its n-gram correction, held as plain arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.features.sparse import SPARSE_SIZE

LEAF = -1
# Trees rank one source's candidates more noisily than the linear part does, so they get half.
FOREST_SHARE = 0.5


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, end to end. A node's `value` is its threshold, or a leaf's mean."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    value: NDArray[np.float64]
    children: NDArray[np.int32]

    def predict(self, dense: NDArray[np.float32]) -> NDArray[np.float64]:
        total = np.zeros(len(dense))
        for root in self.roots:
            node = np.full(len(dense), root)
            moving = np.flatnonzero(self.feature[node] != LEAF)
            while len(moving):
                at = node[moving]
                right = dense[moving, self.feature[at]] > self.value[at]
                node[moving] = at = self.children[at, right.astype(np.int8)]
                moving = moving[self.feature[at] != LEAF]
            total += self.value[node]
        return total / len(self.roots)


@dataclass(frozen=True)
class Linear:
    intercept: NDArray[np.float64]
    dense: NDArray[np.float64]
    sparse_columns: NDArray[np.int32]
    sparse: NDArray[np.float32]

    def predict(self, dense: NDArray[np.float32], sparse: csr_array) -> NDArray[np.float64]:
        weights = np.zeros(SPARSE_SIZE, dtype=np.float32)
        weights[self.sparse_columns] = self.sparse
        return self.intercept + dense @ self.dense + sparse @ weights


@dataclass(frozen=True)
class Regressor:
    forest: Forest
    linear: Linear

    def predict(self, dense: NDArray[np.float32], sparse: csr_array) -> NDArray[np.float64]:
        blend = FOREST_SHARE * self.forest.predict(dense) + self.linear.predict(dense, sparse)
        return blend.clip(0, 1)
