"""Ridge regression on a few thousand rows, by scikit-learn."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from cfl.ridge import Vector


def solve_closely(design: csr_array, targets: Vector, penalty: float) -> tuple[Vector, float]:
    """Return the weights and the intercept."""
    used, weights = np.unique(design.indices), np.zeros(design.shape[1])
    ridge = Ridge(penalty, solver="sparse_cg").fit(design[:, used].astype(float), targets)
    weights[used] = ridge.coef_
    return weights, ridge.intercept_
