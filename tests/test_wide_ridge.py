"""Ridge on fewer rows than columns, where the rows are dependent or nearly so."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gdaccel as gd
from gdaccel.estimators import Ridge
from tests.test_ridge_path import assert_path, by_brute_force, contiguous, svd_theta

L2S = np.array([1e-2, 1e-4, 1.0])


@pytest.fixture
def data(rng):
    """A steep spectrum, a repeated row with another y, a year, a constant, and mostly empty columns."""
    X = (rng.standard_normal((24, 24)) * np.arange(1, 25) ** -3.0) @ rng.standard_normal((24, 520))
    X[:, 100:] *= rng.random(420) < 0.1
    X[:, 50:100] *= 1e-3 * (rng.random((24, 50)) < 0.2)
    X[:, 0], X[:, 1] = 2020 + rng.integers(3, size=24), 7
    X[1] = X[0]
    return X, X[:, 2] + 0.1 * rng.standard_normal(24), rng.uniform(0.5, 2, 24)


def test_a_fit_is_that_of_an_svd(real_backend, data):
    X, y, w = data
    fit = gd.solve(X, np.c_[y, y, -y], l2=L2S, sample_weight=w, backend=real_backend)
    expected = np.transpose([svd_theta(X, y, w=w, l2=l2) for l2 in L2S]) * [1, 1, -1]
    assert_allclose(fit.theta, expected, rtol=1e-8, atol=1e-11)
    assert fit.rank is None
    assert not fit.coef[1].any()


@pytest.mark.parametrize("l2s", [L2S, L2S[:1]])
def test_a_path_is_that_of_separate_fits(data, l2s):
    X, y, w = data
    path = gd.ridge_path(X, y, l2s, cv=3, sample_weight=w)
    assert_path(path, *by_brute_force(X, y, l2s, contiguous(24, 3), w=w), rtol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_leaving_one_out_is_that_of_separate_fits(data, form, intercept):
    (X, y, w), expected = data, np.empty(24)
    X = X if intercept else X[:, 1:]
    for row in range(24):
        others = w * (np.arange(24) != row)
        theta = svd_theta(X, y, w=others, l2=0.3 / others.sum(), intercept=intercept)
        expected[row] = y[row] - X[row] @ theta[intercept:] - intercept * theta[0]
    options = {"sample_weight": w, "fit_intercept": intercept, "keep_residuals": True}
    choice = gd.tune_ridge(form(X), y, [5.0, 0.3], **options)
    assert_allclose(choice.residuals[:, 1], expected, rtol=1e-7)
    assert_allclose(choice.scores[1], -np.mean(w * expected**2), rtol=1e-8)


def test_leaving_one_out_makes_no_dense_copy(rng):
    X = sparse.random_array((300, 100_000), density=2e-4, format="csr", random_state=rng)
    y = rng.standard_normal(300)
    gd.tune_ridge(X, y, [1.0])
    tracemalloc.start()
    gd.tune_ridge(X, y, [1.0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 300 * 100_000 / 4


def test_a_pickle_holds_no_row_and_goes_on_fitting(data):
    X, y, _ = data
    model = pickle.loads(pickle.dumps(Ridge().fit(X[:20], y[:20])))
    kept, rows = model._rows._factor.root[:, :-1], (X[:20] - X[:20].mean(axis=0)) / 20**0.5
    assert np.linalg.norm(kept[:, None] - rows, axis=2).min() > 0.01
    assert_allclose(model.partial_fit(X[20:], y[20:]).coef_, svd_theta(X, y, l2=1 / 24)[1:], atol=1e-10)


@pytest.mark.parametrize(
    "scores",
    [
        lambda X, y: gd.ridge_path(X, y, [1e-2, 1.0], cv=2).cv_loss,
        lambda X, y: gd.tune_ridge(X, y, [1.0, 10.0]).scores,
        lambda X, y: gd.lasso_path(X, y, [1.0, 0.1], l2=1e-2, cv=2).cv_loss,
    ],
    ids=["ridge folds", "leave-one-out", "lasso folds"],
)
def test_scores_of_sparse_rows_keep_a_long_integer_target_exact(rng, scores):
    X = sparse.csr_array((rng.random(2400), (np.arange(2400) // 10, rng.choice(9000, 2400))), (240, 9000))
    y = rng.integers(50, size=240)
    assert_allclose(scores(X, y + 2**60), scores(X, y), rtol=1e-5)
