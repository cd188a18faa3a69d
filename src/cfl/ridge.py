"""Ridge regression: the weights that minimise ‖Xw + intercept − y‖² + penalty · ‖w‖².

The solvers are SciPy's and NumPy's. scikit-learn's are slower here, and take a second to import.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

Vector = NDArray[np.float64]

# Beyond so many rows it is solved roughly, in float32. That saves most of the time, and leaves the
# predictions within a few percent of their spread from the exact ones.
MANY_ROWS = 2000
TOLERANCE, ROUGH_TOLERANCE = 1e-4, 1e-2


def sparse_ridge(
    design: csr_array,
    targets: Vector,
    penalty: float,
    has_intercept: bool | NDArray[np.bool_],
    start: Vector | None = None,
) -> tuple[Vector, float]:
    """Return the weights [D] and the intercept for a design [B, D], by conjugate gradients.

    `has_intercept` [B] may say which rows share the intercept. A `start` [D] near the solution
    saves steps. Each takes time by D too, so a hashed design should go `without_empty_columns`.
    """
    is_rough = len(targets) > MANY_ROWS
    dtype: Any = np.float32 if is_rough else np.float64
    matrix, width = design.astype(dtype, copy=False), design.shape[1]
    transposed = matrix.T
    constant = np.full(len(targets), has_intercept, dtype)
    count = max(float(constant.sum()), 1)
    means, mean_target = transposed @ constant / count, float(constant @ targets) / count

    def normal_equations(weights: Vector) -> Vector:
        centred = matrix @ weights - constant * (means @ weights)
        return transposed @ centred - means * (constant @ centred) + penalty * weights

    # Without this preconditioner, common words would take most of the steps.
    squared = csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
    squares = squared.T @ np.ones(len(targets), dtype) - count * means**2
    scales = (squares.clip(min=0) + penalty) ** -0.5
    weights, _ = cg(
        LinearOperator((width, width), normal_equations, dtype=dtype),
        transposed @ (targets - constant * mean_target).astype(dtype),
        x0=None if start is None else start.astype(dtype),
        rtol=ROUGH_TOLERANCE if is_rough else TOLERANCE,
        M=LinearOperator((width, width), scales.__mul__, dtype=dtype),
    )
    return weights.astype(float), mean_target - float(means @ weights)


def dense_ridge(
    design: NDArray[np.floating], targets: Vector, penalties: Vector
) -> tuple[Vector, Vector]:
    """Return the weights [D] and the leave-one-out errors [B] for a centred design [B, D].

    Of the `penalties`, it takes the one whose errors are least. The intercept is the mean target.
    """
    centred = (targets - targets.mean()).astype(design.dtype)
    eigenvalues, axes = np.linalg.eigh((design.T @ design).astype(float))
    rotated = design @ axes.astype(design.dtype)
    shrinkage = (1 / (eigenvalues[:, None] + penalties)).astype(design.dtype)
    weights = (rotated.T @ centred)[:, None] * shrinkage
    errors = (centred[:, None] - rotated @ weights) / (1 - rotated**2 @ shrinkage)
    best = np.square(errors).sum(0).argmin()
    return axes @ weights[:, best], errors[:, best].astype(float)


def without_empty_columns(matrix: csr_array, dtype: Any) -> tuple[csr_array, NDArray[np.intp]]:
    """Also return the numbers that the remaining columns had."""
    numbers = np.zeros(matrix.shape[1], dtype=np.int32)
    numbers[matrix.indices] = 1
    used = np.flatnonzero(numbers)
    numbers[used] = np.arange(len(used))
    arrays = matrix.data.astype(dtype, copy=False), numbers.take(matrix.indices), matrix.indptr
    return csr_array(arrays, (matrix.shape[0], len(used))), used
