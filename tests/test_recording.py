"""`record="update"` shows every update, and changes nothing."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gdaccel as gd
from gdaccel.solvers import problem
from gdaccel.solvers.descent import recorder, trace
from tests.oracles import objective


@pytest.fixture
def data(rng):
    X = rng.uniform(0, 2, (25, 2))
    return X, 4 + X @ [3, -1] + rng.standard_normal(25)


def assert_true_losses(history, X, y, **options):
    assert_allclose(history.loss, [objective(X, y, theta, **options) for theta in history.theta], rtol=1e-9)


@pytest.mark.parametrize("batch", [1, 10])
def test_each_update_is_the_textbook_s(real_backend, data, batch):
    X, y = data
    solver = gd.MiniBatchGD(
        batch_size=batch, learning_rate=0.05, max_epochs=2, tol=None, sampling="cyclic", record="update"
    )
    fit = gd.solve(X, y, solver, l2=0.1, backend=real_backend)
    Z, thetas, epochs = np.column_stack([np.ones(25), X]), [np.zeros(3)], [0]
    for epoch in range(2):
        for start in range(0, 25, batch):
            rows, theta = slice(start, start + batch), thetas[-1]
            gradient = Z[rows].T @ (Z[rows] @ theta - y[rows]) / len(y[rows]) + [0, 0.1, 0.1] * theta
            thetas.append(theta - 0.05 * gradient)
            epochs.append(epoch + min(start + batch, 25) / 25)
    assert_allclose(fit.history.theta, thetas, rtol=1e-12)
    assert_allclose(fit.history.epochs, epochs)
    assert_true_losses(fit.history, X, y, l2=0.1)
    assert fit.epochs == 2


@pytest.mark.filterwarnings("ignore::gdaccel.ConvergenceWarning")
@pytest.mark.parametrize("rate", [0.05, "auto", "auto with no matrix"])
def test_the_epochs_are_the_same_bit_for_bit(real_backend, monkeypatch, data, rate):
    if rate == "auto with no matrix":
        monkeypatch.setattr(problem, "_MOST_FACTORED_FEATURES", 0)
    X, Y, settings = data[0], np.column_stack([data[1], data[1][::-1]]), {"batch_size": 2, "max_epochs": 2}
    plain, full = (
        gd.solve(
            X,
            Y,
            gd.MiniBatchGD(learning_rate=0.05 if rate == 0.05 else "auto", record=record, **settings),
            l2=[0, 1],
            backend=real_backend,
        ).history
        for record in ("epoch", "update")
    )
    assert len(full.epochs) == 27
    assert_array_equal(full.theta[::13], plain.theta)
    assert_array_equal(full.loss[::13], plain.loss)
    # The last update but one is close to where its epoch ends, so the coordinates are the user's.
    assert_allclose(full.loss[-2], full.loss[-1], rtol=0.3)


def test_a_long_run_is_thinned_evenly(rng, monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_VALUES", 100 * 67)
    monkeypatch.setattr(trace, "_MOST_MEASURED_PRODUCTS", 0)
    X = rng.normal(3, 1, (5000, 2))
    y = X @ [1, 2] + rng.standard_normal(5000)
    history = gd.solve(
        X, y, gd.SGD(learning_rate=0.01, max_epochs=3, tol=None, record="update"), l2=0.1
    ).history
    updates = np.round(history.epochs * 5000)
    assert_array_equal(updates, np.union1d(np.arange(0, 15_000, 256), [5000, 10_000, 15_000]))
    assert_true_losses(history, X, y, l2=0.1)


def test_fractional_epochs_are_saved_and_pickled(data, tmp_path):
    fit = gd.solve(*data, gd.SGD(learning_rate=0.05, max_epochs=2, tol=None, record="update"))
    fit.save(tmp_path / "fit.json")
    for copy in (gd.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(copy.history.epochs, np.add.outer([0, 1, 2], np.arange(25) / 25).ravel()[:51])
        assert_array_equal(copy.history.theta, fit.history.theta)
        assert copy.epochs == 2


def test_a_diverging_run_keeps_its_updates(data):
    with pytest.raises(gd.DivergenceError) as caught:
        gd.solve(*data, gd.SGD(learning_rate=0.7, max_epochs=500, tol=None, record="update"))
    assert_true_losses(caught.value.history, *data)
    assert len(caught.value.history.epochs) == 1 + 25 * caught.value.history.epochs[-1] > 1


def test_an_unknown_choice_is_refused():
    with pytest.raises(ValueError, match="record must be one of 'epoch', 'update'"):
        gd.SGD(record="row")
