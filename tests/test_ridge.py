"""Both ridge regressions, against scikit-learn's."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge, RidgeCV

from cfl.ridge import dense_ridge, sparse_ridge


def word_counts(rows):
    """Some columns are common, and the last is empty."""
    draw = np.random.default_rng(0)
    words = 1.0 * (draw.random((rows, 200)) < 0.9 / np.arange(1, 201))
    words[:, -1] = 0
    return words, 3 + words @ draw.normal(size=200) + draw.normal(size=rows)


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize(("rows", "tolerance"), [(100, 0.001), (20_000, 0.02)])
def test_the_sparse_regression_predicts_as_the_exact_one(rows, tolerance, has_intercept):
    words, targets = word_counts(rows)
    exact = Ridge(24, fit_intercept=has_intercept).fit(words, targets).predict(words)
    weights, intercept = sparse_ridge(csr_array(words), targets, 24, has_intercept)
    assert np.abs(words @ weights + intercept - exact).mean() < tolerance * exact.std()


def test_only_the_chosen_rows_share_the_intercept():
    words, _ = word_counts(2000)
    has_intercept = np.arange(2000) < 500
    targets = words[:, 3] + 5 * has_intercept
    weights, intercept = sparse_ridge(csr_array(words), targets, 0.01, has_intercept)
    assert (weights[3], intercept) == pytest.approx((1, 5), abs=0.001)


def test_constant_targets_need_only_the_intercept():
    weights, intercept = sparse_ridge(csr_array(word_counts(50)[0]), np.ones(50), 2, True)
    assert (weights.any(), intercept) == (False, 1)


def test_the_dense_regression_takes_the_penalty_with_the_least_leave_one_out_error():
    words, targets = word_counts(300)
    words -= words.mean(0)
    penalties = np.array([0.001, 1, 1000])
    exact = RidgeCV(penalties, fit_intercept=False, store_cv_results=True)
    exact.fit(words, targets - targets.mean())
    weights, errors = dense_ridge(words, targets, penalties)
    assert weights == pytest.approx(exact.coef_)
    assert errors**2 == pytest.approx(exact.cv_results_[:, 1])
