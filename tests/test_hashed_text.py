"""Hashed text: few of very many sparse columns hold anything."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdaccel as gd


def hashed(rng, width, m=300, words=250):
    counts = sparse.random_array((m, words), density=0.05, format="csr", random_state=rng)
    places = np.sort(rng.choice(width, words, replace=False))
    X = sparse.csr_array((counts.data, places[counts.indices], counts.indptr), (m, width))
    return X, counts.toarray(), places, counts @ rng.standard_normal((words, 2)) + 3


def peak_bytes(X, y):
    tracemalloc.start()
    gd.solve(X, y, "batch", l2=0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(("solver", "tolerance"), [("batch", 1e-8), ("sgd", 5e-4)])
def test_empty_columns_get_zero(rng, solver, tolerance):
    X, counts, places, y = hashed(rng, 5000)
    seen, centred = [], counts - counts.mean(axis=0)
    fit = gd.solve(X, y, solver, l2=0.01, callback=lambda _, theta, __: seen.append(theta))
    coef = np.linalg.solve(centred.T @ centred + 3 * np.eye(250), centred.T @ y)

    def loss(coef):
        return np.var(counts @ coef - y, axis=0) / 2 + 0.005 * (coef**2).sum(axis=0)

    assert_allclose([fit.loss, loss(fit.coef[places])], [loss(coef)] * 2, rtol=tolerance)
    assert not np.delete(fit.coef, places, axis=0).any()
    assert_array_equal([seen[-1], fit.history.theta[-1]], [fit.theta] * 2)


def test_a_start_in_an_empty_column_is_penalised(rng):
    X, _, places, y = hashed(rng, 5000)
    start, empty = np.zeros((5001, 2)), np.setdiff1d(np.arange(5000), places)[0]
    start[1 + empty] = 7
    fit = gd.solve(X, y, l2=0.01, theta0=start)
    assert_array_equal(fit.history.theta[0], start)
    assert_allclose(fit.coef[empty], 0, atol=1e-3)


def test_many_rows_are_not_copied_to_save_few_columns(rng):
    X, _, _, y = hashed(rng, 4096, m=40_000)
    gd.solve(X, y[:, 0], "batch", l2=0.01)
    assert peak_bytes(X, y[:, 0]) < X.data.nbytes


def test_memory_is_a_few_thetas(rng):
    X, _, _, y = hashed(rng, 1 << 19)
    gd.solve(X[:, :5000], y, "batch", l2=0.01)
    assert peak_bytes(X, y) < 14 * 8 * X.shape[1] * y.shape[1]
