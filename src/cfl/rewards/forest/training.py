"""Fitting a regressor with scikit-learn."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, vstack
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

from cfl.features.sparse import without_empty_columns
from cfl.rewards.base import GRADE_DEVIATION
from cfl.rewards.forest.differences import Differences
from cfl.rewards.forest.reading import fit_reading
from cfl.rewards.forest.regressor import LEAF, Blend, Examples, Forest, Linear, Regressor
from cfl.rewards.forest.ridge import solve_closely, solve_roughly
from cfl.runtime.threads import thread_count

# Sentence BLEU follows the words closely; people's ratings are noisier, and need more penalty.
# Each penalty that is tried maps to a lighter one to use: only the error across sources can be
# measured, and the ranking within a source gains from words that this error would shrink away.
RIDGE_PENALTIES = {5.0: 2.0, 60.0: 24.0}
# Against word features, a dense feature is penalised as if it were this large.
DENSE_SCALE = 0.2
# Beyond so many rows, a tree takes a sample of them, and the linear part is solved roughly.
# Neither ranks candidates worse, and each saves most of its time.
MANY_ROWS = 6000
ROWS_WORTH_THREADS = 2000
# Trees rank one source's candidates more noisily than the linear part does.
FOREST_SHARE = 0.25
MIN_SKEW_REMOVED = 0.2
# A feature of this size is hardly penalised.
CONSTANT = 3.0


@contextmanager
def fitting() -> Iterator[None]:
    """Settings of the whole process, under which the functions here are to run."""
    # BLAS's threads would add in an order that depends on their number, and the solver stops
    # early enough for that to show. A learner then magnifies it into another model.
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        # On a handful of rows, some are in every tree's sample and R² is undefined.
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
        yield


def fit_regressor(
    examples: Examples,
    rewards: NDArray[np.float64],
    penalty: float,
    trees: int,
    seed: int,
    compared: Differences | None = None,
) -> tuple[Regressor, NDArray[np.float64]]:
    """From one output an input. Also returns the dense features' importances to the output."""
    exponent = choose_exponent(rewards)
    left, parts = rewards ** (1 / exponent), []
    reading, to_ratings = None, left.std() / GRADE_DEVIATION
    if examples.encoded.size:
        reading, left = fit_reading(examples.encoded, left)
    if compared:
        explained = compared.encoded @ reading.weights if reading else 0
        compared = replace(compared, grades=to_ratings * compared.grades - explained)
    stages = (
        (examples.source_dense, examples.source_sparse, max(trees // 2, 10), 30, 1.0, None),
        (examples.dense, examples.sparse, trees, 10, DENSE_SCALE, compared),
    )
    for dense, sparse, count, leaf, scale, further in stages:
        forest = fit_trees(dense, left, count, leaf, seed)
        left = left - FOREST_SHARE * forest.oob_prediction_
        linear = _fit_linear(dense, sparse, left, penalty, scale, further)
        left = left - linear.predict(dense, sparse)
        parts.append((forest, linear))
    blend = Blend(*np.array([[FOREST_SHARE], [exponent], [0.0]]))
    if exponent != 1:
        # The square of a mean root falls short of the mean, by the roots' variance.
        fitted = (rewards ** (1 / exponent) - left).clip(0, 1) ** exponent
        blend = replace(blend, offset=(rewards - fitted).mean(keepdims=True))
    (source_forest, source_linear), (forest, linear) = parts
    regressor = Regressor(
        export_forest(forest), linear, blend, export_forest(source_forest), source_linear, reading
    )
    return regressor, forest.feature_importances_


def fit_trees(
    dense: NDArray[np.float32], targets: NDArray[np.float64], trees: int, leaf: int, seed: int
) -> RandomForestRegressor:
    forest = RandomForestRegressor(
        trees,
        min_samples_leaf=leaf,
        max_features=1 / 3,
        max_samples=min(len(targets), MANY_ROWS),
        oob_score=True,
        random_state=seed,
        n_jobs=thread_count() if len(targets) > ROWS_WORTH_THREADS else 1,
    )
    return forest.fit(dense, targets)


def choose_exponent(rewards: NDArray[np.float64]) -> float:
    """2 where a few high rewards would dominate the fit, as in BLEU, and their roots would not.

    A root changes nothing about clicks, and makes ratings that are mostly high more lopsided.
    """

    def skew(values: NDArray[np.float64]) -> float:
        return abs(np.mean(((values - values.mean()) / max(values.std(), 1e-9)) ** 3))

    return 2.0 if skew(rewards) - skew(np.sqrt(rewards)) > MIN_SKEW_REMOVED else 1.0


def choose_penalty(
    dense: NDArray[np.float32],
    sparse: csr_array,
    rewards: NDArray[np.float64],
    fitted: NDArray[np.intp],
    tested: NDArray[np.intp],
) -> float:
    def error(penalty: float) -> float:
        linear = _fit_linear(dense[fitted], sparse[fitted], rewards[fitted], penalty)
        return float(
            np.square(linear.predict(dense[tested], sparse[tested]) - rewards[tested]).sum()
        )

    return RIDGE_PENALTIES[min(RIDGE_PENALTIES, key=error)]


def export_forest(forest: RandomForestRegressor) -> Forest:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = np.array([tree.node_count for tree in trees])
    roots = np.cumsum(sizes) - sizes
    children = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in trees])
    is_leaf = children[:, 0] < 0
    means = np.concatenate([tree.value[:, 0, 0] for tree in trees])
    return Forest(
        roots.astype(np.int32),
        np.where(is_leaf, LEAF, np.concatenate([tree.feature for tree in trees])).astype(np.int32),
        np.where(is_leaf, means, np.concatenate([tree.threshold for tree in trees])),
        (children + np.repeat(roots, sizes)[:, None]).astype(np.int32),
    )


def _fit_linear(
    dense: NDArray[np.float32],
    sparse: csr_array,
    targets: NDArray[np.float64],
    penalty: float,
    scale: float = DENSE_SCALE,
    compared: Differences | None = None,
) -> Linear:
    constant = np.zeros((len(targets), 0))
    if compared:
        # A difference has no intercept, so the ratings get theirs as a feature.
        constant = np.r_[np.full(len(targets), CONSTANT), np.zeros(len(compared.grades))][:, None]
        dense, sparse = np.r_[dense, compared.dense], vstack([sparse, compared.sparse], "csr")
        targets = np.r_[targets, compared.grades]
    used, columns = without_empty_columns(sparse)
    parts = [csr_array(dense * scale), used, csr_array(constant)]
    solve, kind = (solve_roughly, "f4") if len(targets) > MANY_ROWS else (solve_closely, "f8")
    weights, intercept = solve(hstack(parts, "csr", kind), targets, penalty, not compared)
    dense_weights, sparse_weights, offset = np.split(
        weights, np.cumsum([dense.shape[1], len(columns)])
    )
    return Linear(
        np.array([intercept + CONSTANT * offset.sum()]),
        dense_weights * scale,
        columns,
        sparse_weights.astype(np.float32),
    )
