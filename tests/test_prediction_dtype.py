"""Predictions are float32 when X is and the fitted y was, and are computed in float64 all the same."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdaccel as gd


@pytest.fixture
def data(rng):
    """The intercept cancels five digits, so float32 arithmetic would show."""
    X = rng.normal(1e5, 3, (40, 2)).astype(np.float32)
    return X, (X @ [1.0, 2.0] - 3e5 + rng.standard_normal(40)).astype(np.float32)


def expected(fit, X, dtype=np.float32):
    return (X.astype(np.float64) @ fit.coef + fit.intercept).astype(dtype)


def assert_predicts(actual, fit, X):
    assert_array_equal(np.asarray(actual), expected(fit, X), strict=True)


def test_on_every_backend(data, real_backend):
    X, y = map(real_backend.to_device, data)
    fit = gd.solve(X, y)
    assert_predicts(fit.predict(data[0]), fit, data[0])
    assert_predicts(real_backend.to_host(fit.predict(X)), fit, data[0])


@pytest.mark.parametrize(("order", "targets"), [("C", 1), ("F", 1), ("C", 2)])
def test_large_data_is_rounded_by_the_kernel(rng, order, targets):
    X = np.asarray(rng.normal(1e5, 3, (70_001, 2)), np.float32, order=order)
    Y = (X @ [[1.0], [2.0]] - 3e5 + rng.standard_normal((len(X), targets))).astype(np.float32)
    fit = gd.solve(X[:50], Y[:50])
    assert_allclose(fit.predict(X), expected(fit, X), rtol=2e-7, atol=1e-9, strict=True)


@pytest.mark.parametrize(("x_dtype", "y_dtype"), [("f4", "f8"), ("f8", "f4"), ("i4", "f4"), ("f4", "i4")])
def test_any_other_pair_gives_float64(data, x_dtype, y_dtype):
    X, y = data[0].astype(x_dtype), data[1].astype(y_dtype)
    assert gd.solve(X, y).predict(X).dtype == np.float64


def test_in_every_container(data):
    (X, y), polars, dask = data, pytest.importorskip("polars"), pytest.importorskip("dask.array")
    frame = pd.DataFrame(X, columns=["a", "b"])
    for place in (sparse.csr_array, lambda _: frame, lambda _: polars.from_pandas(frame), dask.from_array):
        fit = gd.solve(place(X), y)
        assert_predicts(fit.predict(place(X)), fit, X)
    assert fit.predict(dask.from_array(X)).dtype == np.float32
    fit = gd.solve(gd.scan(frame.assign(y=y), target="y"))
    assert_predicts(fit.predict(gd.scan(frame)), fit, X)
    assert fit.predict(gd.scan(frame.where(frame.a > 1e5))).dtype == np.float32
    assert fit.predict(gd.scan(frame.astype({"a": float}))).dtype == np.float64


def test_from_every_kind_of_fit_and_after_saving(data, tmp_path):
    X, y = data
    gd.solve(X, y).save(tmp_path / "model.json")
    rows = pickle.loads(pickle.dumps(gd.Accumulator().update(X, y)))
    for fit in (gd.load(tmp_path / "model.json"), rows.solve(), gd.ridge_path(X, y, [0.1]).best):
        assert_predicts(pickle.loads(pickle.dumps(fit)).predict(X), fit, X)
    assert rows.update(X, y.astype(np.float64)).solve().predict(X).dtype == np.float64
