"""Rank-deficient and wide data get the solution with the smallest ‖β‖."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from tests.oracles import exact_theta


@pytest.fixture(params=[50, 2500])
def m(request):
    return request.param


def smallest_theta(X, y):
    beta = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    return np.append(y.mean() - X.mean(axis=0) @ beta, beta)


def test_a_shifted_copy(backend, rng, m):
    x = rng.standard_normal(m)
    fit = gd.solve(np.column_stack([x, x + 2]), 4 * x + 1, backend=backend)
    assert_allclose(fit.theta, [-3, 2, 2], rtol=1e-12)
    assert fit.rank == 1


def test_storage_rounding_is_not_signal(backend, rng, m):
    celsius = rng.normal(15, 8, m)
    X = np.column_stack([celsius, celsius + 273.15]).astype(np.float32)
    fit = gd.solve(X, 4 * celsius + rng.normal(0, 0.1, m), backend=backend)
    assert_allclose(fit.coef, [2, 2], rtol=2e-3)
    assert fit.rank == 1


def test_a_dependence_does_not_leak_into_a_tiny_column(backend, rng, m):
    u, v = rng.standard_normal((2, m))
    fit = gd.solve(np.column_stack([1e5 * u, 3e5 * u, 1e-5 * v]), u + v, backend=backend)
    assert_allclose(fit.coef, [1e-6, 3e-6, 1e5], rtol=1e-11)


def test_two_dependences_of_very_different_sizes(backend, rng, m):
    u, v = rng.standard_normal((2, m))
    fit = gd.solve(np.column_stack([1e-7 * v, 1e6 * u, 2e-7 * v, 3e6 * u]), u + v, backend=backend)
    assert_allclose(fit.coef, [2e6, 1e-7, 4e6, 3e-7], rtol=1e-11)


def test_every_level_of_a_category(backend, rng, m):
    levels = rng.choice(4, m, p=[0.5, 0.25, 0.15, 0.1])
    fit = gd.solve(np.eye(4)[levels], np.array([1, 2, 3, 6])[levels], backend=backend)
    assert_allclose(fit.theta, [3, -2, -1, 0, 3], atol=1e-12)
    assert fit.rank == 3


def test_constant_columns(backend, rng, m):
    x = rng.standard_normal(m)
    fit = gd.solve(np.column_stack([x, np.full(m, 0.1), np.zeros(m)]), 2 * x + 1, backend=backend)
    assert_allclose(fit.theta, [1, 2, 0, 0], rtol=1e-12)
    assert fit.rank == 1


@pytest.mark.parametrize(("l2", "expected"), [(0, [0, 1, 1]), (0.5, [1 / 8, 5 / 8, 3 / 4])])
def test_fewer_rows_than_columns(backend, l2, expected):
    fit = gd.solve([[1, 0, 1], [0, 1, 1]], [1, 2], fit_intercept=False, l2=l2, backend=backend)
    assert_allclose(fit.theta, expected, atol=1e-14)


def test_very_wide_data_needs_no_square_matrix(real_backend, rng):
    X, y = rng.standard_normal((50, 50_000)), rng.standard_normal(50)
    gd.solve(X, y, backend=real_backend)
    tracemalloc.start()
    fit = gd.solve(X, y, backend=real_backend)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(fit.theta, smallest_theta(X, y), atol=1e-13)
    assert fit.rank == 49
    assert peak < 16 * X.nbytes


@pytest.mark.parametrize("solver", ["normal", "batch", "minibatch", "sgd"])
@pytest.mark.parametrize(("X", "y", "mean"), [([[1.0, 2.0]], [3.0], 3), (np.zeros((4, 2)), [1, 2, 3, 6], 3)])
def test_nothing_to_fit_but_the_intercept(backend, X, y, mean, solver):
    assert_allclose(gd.solve(X, y, solver, backend=backend).theta, [mean, 0, 0])


def test_rows_without_weight_add_no_rank(backend, rng):
    X, y, w = rng.standard_normal((12, 6)), rng.standard_normal(12), np.repeat([1, 0], 6)
    y[6:] = 1e6
    fit = gd.solve(X, y, sample_weight=w, backend=backend)
    assert_allclose(fit.theta, smallest_theta(X[:6], y[:6]), rtol=1e-10)
    assert fit.rank == 5


@pytest.mark.parametrize("seed", range(25))
def test_random_low_rank_data(seed):
    rng = np.random.default_rng(seed)
    m, n = int(rng.integers(5, 400)), int(rng.integers(2, 60))
    rank = int(rng.integers(1, min(m - 1, n) + 1))
    X = rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n)) + rng.normal(0, 10, n)
    y = rng.standard_normal(m)
    fit, expected = gd.solve(X, y), smallest_theta(X, y)
    assert fit.rank == rank
    assert_allclose(fit.theta, expected, atol=1e-10 * abs(expected).max())


def test_a_penalty_on_dependent_columns(backend, rng):
    X = np.column_stack([np.eye(3)[rng.integers(3, size=40)], 1e4 * rng.random(40)])
    y = rng.standard_normal(40)
    for l2 in (1e-20, 0.3):
        fit = gd.solve(X, y, l2=l2, backend=backend)
        assert_allclose(fit.theta, exact_theta(X, y, l2=l2), rtol=1e-11)
        assert fit.rank == 3


@pytest.mark.parametrize(("l2", "rank"), [(1e-3, None), (1e-16, 594), (0.0, 594)])
def test_a_penalty_on_hundreds_of_dependent_columns(rng, l2, rank):
    X = np.hstack([np.eye(100)[rng.permutation(1200) % 100] for _ in range(6)])
    y = rng.standard_normal(1200)
    U, s, Vt = np.linalg.svd((X - X.mean(axis=0)) / 1200**0.5, full_matrices=False)
    expected = (s / (s**2 + l2) * (s > 1e-9) * (y @ U)) @ Vt / 1200**0.5
    fit = gd.solve(X, y, l2=l2)
    assert fit.rank == rank
    assert_allclose(fit.coef, expected, atol=1e-11)
