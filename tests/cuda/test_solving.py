"""Whole fits on device arrays, through the public calls."""

import numpy as np
import pytest

import gdaccel as gd
from gdaccel.backends.cupy.transfer import Transfer
from tests.cuda.cases import assert_close, make_rows


def problem():
    X, noise, w = make_rows(700, 3, "F", "f8", 1, True)[0]
    y = X @ [1.0, -2.0, 0.5] + noise[:, 0]
    Z = np.column_stack([np.ones(len(X)), X])
    theta = np.linalg.lstsq(np.sqrt(w)[:, None] * Z, np.sqrt(w) * y)[0]
    return X, y, w, w @ (Z @ theta - y) ** 2 / (2 * w.sum())


@pytest.mark.parametrize(
    ("solver", "excess"), [("normal", 1e-10), ("batch", 1e-6), ("minibatch", 1e-3), ("sgd", 1e-3)]
)
def test_default_solvers_reach_the_optimum_on_the_device(tuned, solver, excess):
    backend, (X, y, w, least) = tuned(), problem()
    placed = backend.to_device(X)
    fit = gd.solve(placed, backend.to_device(y), solver, sample_weight=w)
    predicted = fit.predict(placed)
    assert fit.backend == "cupy"
    assert isinstance(predicted, backend.xp.ndarray)
    assert w @ (predicted.get() - y) ** 2 / (2 * w.sum()) == pytest.approx(least, rel=excess)


def test_a_bad_value_on_the_device_is_located(tuned):
    backend, (X, y, _, _) = tuned(), problem()
    X[699, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 699.*column 2"):
        gd.solve(backend.to_device(X), y)


def test_an_overflow_inside_the_maps_is_divergence(tuned):
    backend, (X, y, _, _) = tuned(sweep_form="maps"), problem()
    with pytest.raises(gd.DivergenceError):
        gd.solve(X, y, gd.SGD(learning_rate=10.0), backend=backend)


@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_float32_products_are_not_used_outside_their_range(slow_card, scale):
    backend, X = slow_card(widest_fixed_gram=0), (make_rows(700, 16)[0].X * scale).astype("f4")
    beta = np.arange(1.0, 17)
    fit = gd.solve(backend.to_device(X), X @ beta, backend=backend)
    np.testing.assert_allclose(fit.coef, beta, rtol=1e-6)


@pytest.mark.parametrize("fits", [True, False])
def test_host_rows_that_need_refining_cross_the_bus_once_if_they_fit(slow_card, monkeypatch, fits):
    backend, X, sent = slow_card(), make_rows(3000, 16, "C", "f4")[0].X, []
    send, beta = Transfer._send, np.arange(1.0, 17)
    monkeypatch.setattr(Transfer, "_send", lambda self, A, *a: (sent.append(A.shape), send(self, A, *a))[1])
    monkeypatch.setattr(backend.card, "free_bytes", lambda: 1 << 30 if fits else X.nbytes)
    fit = gd.solve(X, X @ beta, backend=backend)  # a perfect fit, whose loss takes a second pass
    np.testing.assert_allclose(fit.coef, beta, rtol=1e-7)
    assert sent.count(X.shape) == (1 if fits else 2)


@pytest.mark.parametrize("rank", [16, 15])
def test_a_matrix_is_factored_and_inverted_on_the_card(tuned, monkeypatch, rank):
    backend, (X, y, _), calls = tuned(smallest_card_factor=8), make_rows(700, 16)[0], []
    inverse = backend.algebra.inverse
    monkeypatch.setattr(backend.algebra, "inverse", lambda R: (calls.append(len(R)), inverse(R))[1])
    X[:, rank:] = X[:, :1]
    fit = gd.solve(X, y, backend=backend)
    assert fit.rank == rank
    assert set(calls) == {rank}
    assert_close(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0], 1e-10)


def test_the_card_finds_no_factor_of_an_indefinite_matrix(tuned):
    assert tuned().algebra.cholesky(np.array([[1.0, 2], [2, 1]])) is None
