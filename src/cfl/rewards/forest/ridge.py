"""Ridge regression on word counts."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.linear_model import Ridge

# Predictions are then within about 1% of their spread from the exact ones.
ROUGH_TOLERANCE = 3e-3

Solution = tuple[NDArray[np.float64], float]
"""The weights and the intercept."""


def solve_closely(
    features: csr_array, targets: NDArray[np.float64], penalty: float, has_intercept: bool
) -> Solution:
    ridge = Ridge(penalty, solver="sparse_cg", fit_intercept=has_intercept, copy_X=False)
    ridge.fit(features, targets)
    return ridge.coef_, ridge.intercept_


def solve_roughly(
    features: csr_array, targets: NDArray[np.float64], penalty: float, has_intercept: bool
) -> Solution:
    """On many rows, common words take most of scikit-learn's steps. These are preconditioned."""
    (rows, columns), kind = features.shape, features.dtype
    share = has_intercept / rows
    means, mean = features.T @ np.full(rows, share, kind), share * targets.sum()

    def normal(weights: NDArray[np.floating]) -> NDArray[np.floating]:
        centred = features @ weights - means @ weights
        return np.asarray(features.T @ centred - means * centred.sum() + penalty * weights)

    spread = (np.bincount(features.indices, features.data**2, columns) - rows * means**2).clip(0)
    weights, _ = cg(
        LinearOperator((columns, columns), normal, dtype=kind),
        features.T @ (targets - mean).astype(kind),
        rtol=ROUGH_TOLERANCE,
        M=diags_array((spread + penalty) ** -0.5, dtype=kind),
    )
    return weights.astype(float), float(mean - means @ weights)
