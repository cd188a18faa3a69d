"""Fitting one regressor: a random forest by scikit-learn, and ridge regressions for the rest."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, vstack
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

from cfl.rewards.base import GRADE_DEVIATION, FitOptions
from cfl.rewards.encoder import NAMES
from cfl.rewards.forest.examples import Differences, Examples
from cfl.rewards.forest.regressor import LEAF, Blend, EncoderLinear, Forest, Linear, Regressor
from cfl.ridge import Vector, dense_ridge, sparse_ridge
from cfl.runtime.threads import thread_count

# Sentence BLEU follows the words closely. Thumbs are far noisier, and need the heavier penalty.
# Each penalty that is tried maps to a lighter one to use: only the error across sources can be
# measured, and a learner gains from the words that this error would shrink away.
RIDGE_PENALTIES = {5.0: 2.0, 60.0: 24.0}
ENCODER_PENALTIES = 10.0 * 3.0 ** np.arange(8)
# A dense feature is penalised as if it were this large, or it would fit the noise in few ratings.
DENSE_SCALE = 0.2
# Each of the encoder's matches is penalised as if it had this deviation, and each embedding 1.
MATCH_SCALE = 0.5
# Trees rank one source's candidates more noisily than the linear part does.
FOREST_SHARE = 0.25
LEAF_ROWS, SOURCE_LEAF_ROWS = 10, 30
# A tree takes a sample of at most so many rows, which saves time and ranks no worse.
MAX_TREE_ROWS = 6000
ROWS_WORTH_THREADS = 2000
MIN_SKEW_REMOVED = 0.2


@contextmanager
def fitting() -> Iterator[None]:
    """Set up the whole process for the functions of this module."""
    # BLAS's threads would add in an order that depends on their number, and the solver stops
    # early enough for that to show. A learner then magnifies it into another model.
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        # On a handful of rows, some are in every tree's sample and R² is undefined.
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
        yield


def fit_regressor(
    examples: Examples,
    rewards: Vector,
    differences: Differences | None,
    penalty: float,
    options: FitOptions,
) -> tuple[Regressor, Vector]:
    """Fit each part of a regressor to what the parts before it leave of B rows' `rewards`.

    Also return the importance of each dense feature to the forest.
    """
    exponent = choose_exponent(rewards)
    targets = residuals = rewards ** (1 / exponent)
    if differences:
        # On their own scale, grades would count too little beside thumbs.
        grades = differences.grades * targets.std() / GRADE_DEVIATION
        differences = replace(differences, grades=grades)

    encoder_linear = None
    if examples.encoded.size:
        encoder_linear, residuals = _fit_encoder_linear(examples.encoded, targets)
        if differences:
            explained = differences.encoded @ encoder_linear.weights
            differences = replace(differences, grades=differences.grades - explained)

    # The request's parts come first, so that a mild rater or an easy source is no output's merit.
    source_dense, source_sparse = examples.source_dense, examples.source_sparse
    source_trees = max(options.trees // 2, 10)
    source_forest = fit_trees(source_dense, residuals, source_trees, options.seed, SOURCE_LEAF_ROWS)
    residuals = residuals - FOREST_SHARE * source_forest.oob_prediction_
    source_linear = _fit_linear(source_dense, source_sparse, residuals, penalty, dense_scale=1)
    residuals = residuals - source_linear.predict(source_dense, source_sparse)

    forest = fit_trees(examples.dense, residuals, options.trees, options.seed)
    residuals = residuals - FOREST_SHARE * forest.oob_prediction_
    linear = _fit_linear(examples.dense, examples.sparse, residuals, penalty, differences)
    residuals = residuals - linear.predict(examples.dense, examples.sparse)

    offset = 0.0
    if exponent != 1:
        # The square of a mean root falls short of the mean, by the roots' variance.
        offset = np.mean(rewards - (targets - residuals).clip(0, 1) ** exponent)
    regressor = Regressor(
        forest=export_forest(forest),
        linear=linear,
        blend=Blend(np.array([FOREST_SHARE]), np.array([exponent]), np.array([offset])),
        source_forest=export_forest(source_forest),
        source_linear=source_linear,
        reading=encoder_linear,
    )
    return regressor, forest.feature_importances_


def fit_trees(
    dense: NDArray[np.float32], targets: Vector, trees: int, seed: int, leaf: int = LEAF_ROWS
) -> RandomForestRegressor:
    """Fit a random forest on features [B, D], with its out-of-bag predictions."""
    forest = RandomForestRegressor(
        trees,
        min_samples_leaf=leaf,
        max_features=1 / 3,
        max_samples=min(len(targets), MAX_TREE_ROWS),
        oob_score=True,
        random_state=seed,
        n_jobs=thread_count() if len(targets) > ROWS_WORTH_THREADS else 1,
    )
    return forest.fit(dense, targets)


def choose_exponent(rewards: Vector) -> float:
    """Return 2 where a few high rewards would dominate the fit and their roots would not, or 1.

    Roots fit BLEU better. They change nothing for clicks, and skew mostly high ratings further.
    """

    def skew(values: Vector) -> float:
        return abs(np.mean(((values - values.mean()) / max(values.std(), 1e-9)) ** 3))

    return 2.0 if skew(rewards) - skew(np.sqrt(rewards)) > MIN_SKEW_REMOVED else 1.0


def choose_penalty(examples: Examples, rewards: Vector, is_tested: NDArray[np.bool_]) -> float:
    """Return the penalty under which the other rows predict the tested ones best."""
    if examples.encoded.size:
        _, rewards = _fit_encoder_linear(examples.encoded, rewards)
    fitted, tested = examples.take(~is_tested), examples.take(is_tested)

    def error(penalty: float) -> float:
        linear = _fit_linear(fitted.dense, fitted.sparse, rewards[~is_tested], penalty)
        return np.square(linear.predict(tested.dense, tested.sparse) - rewards[is_tested]).sum()

    return RIDGE_PENALTIES[min(RIDGE_PENALTIES, key=error)]


def export_forest(forest: RandomForestRegressor) -> Forest:
    """Copy a fitted forest into plain arrays, which are stored and run without scikit-learn."""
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
    targets: Vector,
    penalty: float,
    differences: Differences | None = None,
    dense_scale: float = DENSE_SCALE,
) -> Linear:
    rated = len(targets)
    if differences:
        dense = np.r_[dense, differences.dense]
        sparse = vstack([sparse, differences.sparse], "csr")
        targets = np.r_[targets, differences.grades]
    design = hstack([csr_array(dense * dense_scale), sparse], "csr")
    # In a difference, the intercept cancels.
    weights, intercept = sparse_ridge(design, targets, penalty, np.arange(len(targets)) < rated)
    dense_weights, sparse_weights = np.split(weights, [dense.shape[1]])
    columns = np.flatnonzero(sparse_weights != 0).astype(np.int32)
    return Linear(
        intercept=np.array([intercept]),
        dense=dense_weights * dense_scale,
        sparse_columns=columns,
        sparse=sparse_weights[columns].astype(np.float32),
    )


def _fit_encoder_linear(
    encoded: NDArray[np.float16], targets: Vector
) -> tuple[EncoderLinear, Vector]:
    """Also return each row's error when it is left out."""
    design = encoded.astype(np.float32)
    means = design.mean(0)
    match_variances, variances = np.split(design.var(0) + 1e-8, [len(NAMES)])
    embedding_variances = np.repeat(variances.reshape(3, -1).sum(1), len(variances) // 3)
    scales = np.r_[MATCH_SCALE * match_variances**-0.5, embedding_variances**-0.5]
    design = (design - means) * scales.astype(np.float32)
    weights, errors = dense_ridge(design, targets, ENCODER_PENALTIES)
    weights *= scales
    intercept = targets.mean() - means @ weights
    return EncoderLinear(np.array([intercept]), weights.astype(np.float32)), errors
