"""Fitting regressors: random forests by scikit-learn, and ridge regressions for the rest."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, vstack
from sklearn.ensemble import RandomForestRegressor

from cfl.rewards.base import GRADE_DEVIATION, FitOptions
from cfl.rewards.encoder import NAMES
from cfl.rewards.forest.examples import Differences, Examples
from cfl.rewards.forest.regressor import LEAF, Blend, EncoderLinear, Forest, Linear, Regressor
from cfl.ridge import Vector, dense_ridge, sparse_ridge, without_empty_columns

Mask = NDArray[np.bool_]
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
# A tree takes this share of the rows, and at most so many, which saves time and ranks no worse.
TREE_SHARE, MAX_TREE_ROWS = 0.5, 6000
SOURCE_TREES = 10
MIN_SKEW_REMOVED = 0.2


class Design:
    """The matrix of a ridge regression, built once for the fits on any of its rows.

    B rated rows come first, and then any differences.
    """

    def __init__(self, dense: NDArray[np.float32], sparse: csr_array, dense_scale: float) -> None:
        self.width, self.dense_scale = dense.shape[1], dense_scale
        sparse, self.columns = without_empty_columns(sparse, np.float32)
        self.matrix = hstack([csr_array(dense * dense_scale), sparse], "csr")

    def solve(
        self, rows: Mask, targets: Vector, penalty: float, rated: int, start: Vector | None = None
    ) -> tuple[Vector, float]:
        """Give the weights and the intercept for some `rows`. `targets` has one for every row."""
        chosen = np.flatnonzero(rows)
        # In a difference, the intercept cancels.
        return sparse_ridge(self.matrix[chosen], targets[chosen], penalty, chosen < rated, start)

    def predict(self, weights: Vector, intercept: float) -> Vector:
        return self.matrix @ weights.astype(np.float32) + np.float64(intercept)

    def linear(self, weights: Vector, intercept: float) -> Linear:
        dense, sparse = np.split(weights, [self.width])
        used = np.flatnonzero(sparse)
        return Linear(
            intercept=np.array([intercept]),
            dense=dense * self.dense_scale,
            sparse_columns=self.columns[used].astype(np.int32),
            sparse=sparse[used].astype(np.float32),
        )


class TrainingData:
    """B rated rows and any graded differences, each in the fold of its source."""

    def __init__(
        self,
        examples: Examples,
        rewards: Vector,
        folds: NDArray[np.int64],
        differences: Differences | None,
    ) -> None:
        self.examples, self.rewards, self.differences = examples, rewards, differences
        self.rated, self.folds = len(rewards), folds
        dense, sparse = examples.dense, examples.sparse
        if differences:
            dense = np.r_[dense, differences.dense]
            sparse = vstack([sparse, differences.sparse], "csr")
            self.folds = np.r_[folds, differences.folds]
        self.design = Design(dense, sparse, DENSE_SCALE)
        self.source_design = Design(examples.source_dense, examples.source_sparse, dense_scale=1)

    def choose_penalty(self, is_usable: Mask) -> float:
        """Give the penalty under which the usable rated rows [B] best predict their last fold."""
        folds, rewards = self.folds[: self.rated], self.rewards.copy()
        if self.examples.encoded.size:
            encoded = self.examples.encoded[is_usable]
            _, rewards[is_usable] = _fit_encoder_linear(encoded, rewards[is_usable])
        is_tested = is_usable & (folds == folds.max())
        errors, weights = {}, None
        for penalty in sorted(RIDGE_PENALTIES, reverse=True):
            rows = is_usable & ~is_tested
            weights, intercept = self.design.solve(rows, rewards, penalty, self.rated, weights)
            predicted = self.design.predict(weights, intercept)[: self.rated]
            errors[penalty] = np.square(predicted - rewards)[is_tested].sum()
        return RIDGE_PENALTIES[min(errors, key=errors.__getitem__)]


@dataclass(frozen=True)
class FittedForest:
    forest: Forest
    predictions: Vector
    """For each of B rows, by the trees that were not fitted on it."""
    importances: Vector


@dataclass(frozen=True)
class FittedRegressor:
    """A regressor, with all that a fit on further rows can take over from it."""

    regressor: Regressor
    source_forest: FittedForest
    forest: FittedForest
    source_weights: Vector
    weights: Vector
    predictions: Vector
    """For each of B rows. They are true predictions in the folds that it has not seen."""


def fit_regressor(
    data: TrainingData,
    unseen_folds: list[int],
    penalty: float,
    options: FitOptions,
    start: FittedRegressor | None = None,
) -> FittedRegressor:
    """Fit each part of a regressor to what the parts before it leave of the other folds' rewards.

    `start` must not have seen those folds either. Its forests stay, since they take most of the
    time and gain little from more rows, and the regressions go on from its weights.
    """
    examples, rated, rewards = data.examples, data.rated, data.rewards
    rows = ~np.isin(data.folds, unseen_folds)
    is_seen = rows[:rated]
    exponent = start.regressor.blend.exponent[0] if start else choose_exponent(rewards[is_seen])
    targets = rewards ** (1 / exponent)
    residuals, grades = targets.copy(), np.zeros(0)
    if data.differences:
        # On their own scale, grades would count too little beside thumbs.
        grades = data.differences.grades * targets[is_seen].std() / GRADE_DEVIATION

    encoder_linear = None
    if examples.encoded.size:
        encoder_linear, residuals[is_seen] = _fit_encoder_linear(
            examples.encoded[is_seen], targets[is_seen]
        )
        residuals[~is_seen] -= encoder_linear.predict(examples.encoded[~is_seen])
        if data.differences:
            grades = grades - data.differences.encoded @ encoder_linear.weights

    # The request's parts come first, so that a mild rater or an easy source is no output's merit.
    if start:
        source_forest, source_start = start.source_forest, start.source_weights
    else:
        source_start, trees = None, min(SOURCE_TREES, options.trees)
        source_forest = fit_trees(
            examples.source_dense, residuals, trees, options.seed, is_seen, SOURCE_LEAF_ROWS
        )
    residuals = residuals - FOREST_SHARE * source_forest.predictions
    source_fit = data.source_design.solve(is_seen, residuals, penalty, rated, source_start)
    residuals = residuals - data.source_design.predict(*source_fit)

    if start:
        forest, first_weights = start.forest, start.weights
    else:
        first_weights = None
        forest = fit_trees(examples.dense, residuals, options.trees, options.seed, is_seen)
    residuals = residuals - FOREST_SHARE * forest.predictions
    fit = data.design.solve(rows, np.r_[residuals, grades], penalty, rated, first_weights)
    residuals = residuals - data.design.predict(*fit)[:rated]

    offset, predictions = 0.0, (targets - residuals).clip(0, 1) ** exponent
    if exponent != 1:
        # The square of a mean root falls short of the mean, by the roots' variance.
        offset = np.mean((rewards - predictions)[is_seen])
    regressor = Regressor(
        forest=forest.forest,
        linear=data.design.linear(*fit),
        blend=Blend(np.array([FOREST_SHARE]), np.array([exponent]), np.array([offset])),
        source_forest=source_forest.forest,
        source_linear=data.source_design.linear(*source_fit),
        reading=encoder_linear,
    )
    predictions = (predictions + offset).clip(0, 1)
    return FittedRegressor(regressor, source_forest, forest, source_fit[0], fit[0], predictions)


def fit_trees(
    dense: NDArray[np.float32],
    targets: Vector,
    trees: int,
    seed: int,
    is_seen: Mask,
    leaf: int = LEAF_ROWS,
) -> FittedForest:
    """Fit a random forest on those rows of the features [B, D] that are seen."""
    seen = np.flatnonzero(is_seen)
    forest = RandomForestRegressor(
        trees,
        min_samples_leaf=leaf,
        max_features=1 / 3,
        max_samples=min(math.ceil(TREE_SHARE * len(seen)), MAX_TREE_ROWS),
        random_state=seed,
    ).fit(dense[seen], targets[seen])
    # A row that is in every tree's sample gets the mean.
    sums, counts = np.full(len(dense), 1e-9 * targets[seen].mean()), np.full(len(dense), 1e-9)
    gains = np.zeros(dense.shape[1])
    for tree, sample in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        is_out_of_bag = np.bincount(seen[sample], minlength=len(dense)) == 0
        sums += is_out_of_bag * tree.predict(dense, check_input=False)
        counts += is_out_of_bag
        gains += tree.feature_importances_
    return FittedForest(export_forest(forest), sums / counts, gains / trees)


def choose_exponent(rewards: Vector) -> float:
    """Return 2 where a few high rewards would dominate the fit and their roots would not, or 1.

    Roots fit BLEU better. They change nothing for clicks, and skew mostly high ratings further.
    """

    def skew(values: Vector) -> float:
        return abs(np.mean(((values - values.mean()) / max(values.std(), 1e-9)) ** 3))

    return 2.0 if skew(rewards) - skew(np.sqrt(rewards)) > MIN_SKEW_REMOVED else 1.0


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
