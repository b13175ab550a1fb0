"""A stated learning rate gives the textbook algorithm, exactly."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gdaccel as gd
from gdaccel.core.order import RowOrder, epoch_generator
from tests.oracles import objective, textbook_descent


@pytest.fixture
def data(rng):
    X = rng.normal(1, 1, (81, 3))
    return X, X @ [1, -2, 3] + 4 + rng.standard_normal(81)


def orders(sampling, m, epochs, seed=0):
    drawn = (RowOrder.draw(sampling, m, epoch_generator(seed, epoch, m)) for epoch in range(epochs))
    return [order.rows(np, slice(0, m)) for order in drawn]


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("rate", [0.1, gd.InverseScaling(0.2, 0.3)])
@pytest.mark.parametrize("extras", [False, True])
def test_batch_descent_equals_a_plain_loop(backend, rng, data, precompute, rate, extras):
    (X, y), w, l2 = data, 3 * rng.random(81) if extras else None, 0.2 * extras
    solver = gd.BatchGD(learning_rate=rate, max_epochs=70, tol=None, precompute=precompute)
    fit = gd.solve(X, y, solver, sample_weight=w, l2=l2, backend=backend)
    path = textbook_descent(X, y, rate, [np.arange(81)] * 70, 81, w=w, l2=l2)
    assert_allclose(fit.history.theta, path, rtol=1e-11, atol=1e-13)
    assert_allclose(fit.history.loss, [objective(X, y, theta, w=w, l2=l2) for theta in path], rtol=1e-11)
    assert_array_equal(fit.history.epochs, np.arange(71))
    assert (fit.converged, fit.epochs, fit.rank) == (None, 70, None)


@pytest.mark.parametrize("batch_size", [1, 7, 80, 1000])
@pytest.mark.parametrize(
    ("sampling", "extras"), [("shuffle", False), ("replacement", True), ("cyclic", True)]
)
def test_stochastic_descent_equals_a_plain_loop(backend, rng, data, batch_size, sampling, extras):
    (X, y), w, l2 = data, 3 * rng.random(81) if extras else None, 0.2 * extras
    rate, intercept = gd.InverseTime(2, 100), sampling != "cyclic"
    solver = gd.MiniBatchGD(
        batch_size=batch_size, learning_rate=rate, max_epochs=4, tol=None, sampling=sampling, seed=3
    )
    fit = gd.solve(X, y, solver, sample_weight=w, l2=l2, fit_intercept=intercept, backend=backend)
    path = textbook_descent(
        X, y, rate, orders(sampling, 81, 4, 3), batch_size, w=w, l2=l2, intercept=intercept
    )
    assert_allclose(fit.history.theta, path, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sgd_on_many_rows_equals_a_plain_loop(real_backend, rng, dtype):
    X = np.asfortranarray(rng.random((20_000, 9)), dtype=dtype)
    y = X @ np.arange(9.0) + rng.standard_normal(20_000)
    fit = gd.solve(X, y, gd.SGD(learning_rate=0.01, max_epochs=2, tol=None), backend=real_backend)
    assert_allclose(
        fit.history.theta, textbook_descent(X, y, 0.01, orders("shuffle", 20_000, 2), 1), atol=1e-10
    )


@pytest.mark.parametrize(("m", "n"), [(100, 1), (100, 30), (900, 4), (5000, 2)])
def test_epochs_do_not_depend_on_how_they_are_grouped(rng, m, n):
    X, y, seen = rng.random((m, n)), rng.random(m), []
    solver = gd.MiniBatchGD(batch_size=30, learning_rate=gd.InverseTime(5, 200), max_epochs=37, tol=None)
    path = textbook_descent(X, y, solver.learning_rate, orders("shuffle", m, 37), 30, l2=0.1)
    for callback in (None, lambda epoch, theta, loss: seen.append(theta)):
        history = gd.solve(X, y, solver, l2=0.1, callback=callback).history
        assert_allclose(history.theta, path, atol=1e-13)
        assert_allclose(history.loss, [objective(X, y, theta, l2=0.1) for theta in path], rtol=1e-12)
    assert_allclose(seen, path[1:], atol=1e-13)


@pytest.mark.parametrize("n", [3, 9])
def test_rows_gathered_by_other_threads_arrive_in_order(rng, n):
    X, y, w = rng.random((150_000, n)), rng.random(150_000), rng.random(150_000)
    solver = gd.MiniBatchGD(batch_size=50, learning_rate=0.2, max_epochs=1, tol=None)
    path = textbook_descent(X, y, 0.2, orders("shuffle", len(y), 1), 50, w=w)
    assert_allclose(gd.solve(X, y, solver, sample_weight=w).history.theta, path, atol=1e-12)


def test_extreme_batch_sizes_are_sgd_and_batch_descent(data):
    def theta(kind, **settings):
        return gd.solve(*data, kind(learning_rate=0.02, max_epochs=5, tol=None, **settings)).theta

    assert_array_equal(theta(gd.MiniBatchGD, batch_size=1), theta(gd.SGD))
    for size in (81, 1000):
        assert_allclose(theta(gd.MiniBatchGD, batch_size=size), theta(gd.BatchGD), rtol=1e-12)


@pytest.mark.parametrize("kind", [gd.BatchGD, gd.MiniBatchGD, gd.SGD])
def test_several_targets_are_separate_fits(backend, rng, data, kind):
    X, Y, l2 = data[0], rng.standard_normal((81, 2)), [0.3, 0]
    solver = kind(learning_rate=0.02, max_epochs=3, tol=None)
    together = gd.solve(X, Y, solver, l2=l2, backend=backend)
    for j in range(2):
        alone = gd.solve(X, Y[:, j], solver, l2=l2[j])
        assert_allclose(together.history.theta[..., j], alone.history.theta, atol=1e-13)
        assert_allclose(together.history.loss[:, j], alone.history.loss)


@pytest.mark.parametrize("precompute", [True, False])
def test_a_numeric_tolerance_stops_at_the_first_small_gradient(data, precompute):
    fit = gd.solve(*data, gd.BatchGD(learning_rate=0.1, tol=1e-4, precompute=precompute))
    norms = [np.linalg.norm(gd.gradient(*data, theta)) for theta in fit.history.theta[-2:]]
    assert fit.converged
    assert norms[1] < 1e-4 <= norms[0]


def test_a_random_start_is_a_standard_normal_from_the_seed(data):
    fit = gd.solve(*data, gd.BatchGD(learning_rate=0.1, max_epochs=1, tol=None, seed=5), theta0="random")
    assert_array_equal(fit.history.theta[0], np.random.default_rng(5).standard_normal(4))


def test_the_loss_of_a_perfect_fit_does_not_cancel(data):
    X, y = data[0], data[0] @ [1, 2, 3]
    fit = gd.solve(X, y, gd.BatchGD(learning_rate=0.3, max_epochs=500, tol=None, precompute=True))
    exact = np.array([objective(X, y, theta) for theta in fit.history.theta])
    assert exact[-1] < 1e-22
    assert_allclose(fit.history.loss[exact > 1e-20], exact[exact > 1e-20], rtol=1e-3)


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("epochs", [10, 10_000])
def test_rates_on_either_side_of_the_limit(rng, precompute, epochs):
    X = rng.uniform(0, 100, (200, 3))
    y = X @ [1, 2, 3] + rng.standard_normal(200)
    limit = gd.convexity(X).max_learning_rate

    def run(rate):
        return gd.solve(
            X, y, gd.BatchGD(learning_rate=rate, max_epochs=epochs, tol=None, precompute=precompute)
        )

    assert (np.diff(run(0.9 * limit).history.loss) <= 0).all()
    with pytest.raises(gd.DivergenceError, match=f"{1.1 * limit:g}") as caught:
        run(1.1 * limit)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.history.loss[0] < error.history.loss[-1] < np.inf
    assert error.history.theta.shape == (len(error.history.loss), 4)
    assert run(error.stable_rate).loss < error.history.loss[0]


@pytest.mark.parametrize("kind", [gd.SGD, gd.MiniBatchGD])
@pytest.mark.parametrize("rate", [1.0, gd.InverseScaling(3, 0.01)])
def test_a_diverging_stochastic_rate_names_a_stable_one(backend, data, kind, rate):
    with pytest.raises(gd.DivergenceError) as caught:
        gd.solve(*data, kind(learning_rate=rate, max_epochs=30, tol=None), backend=backend)
    stable = gd.solve(*data, kind(learning_rate=caught.value.stable_rate, max_epochs=30, tol=None))
    assert stable.loss < stable.history.loss[0] / 10


def test_a_schedule_may_overshoot_before_it_settles(data):
    fit = gd.solve(*data, gd.BatchGD(learning_rate=gd.InverseTime(10, 1), max_epochs=3000, tol=None))
    assert fit.history.loss.max() > 1e10 * fit.history.loss[0]
    assert fit.loss == pytest.approx(gd.solve(*data).loss)


def test_noise_around_the_optimum_is_not_divergence(data):
    best = gd.solve(*data)
    fit = gd.solve(*data, gd.SGD(learning_rate=0.15, max_epochs=20, tol=None), theta0=best.theta)
    assert best.loss < fit.loss < 20 * best.loss


def test_a_long_history_is_thinned_but_keeps_both_ends(rng):
    X, y = rng.standard_normal((30, 2)), rng.standard_normal(30)
    history = gd.solve(X, y, gd.BatchGD(learning_rate=1e-5, max_epochs=100_001, tol=None)).history
    assert 10_000 < len(history.epochs) < 40_000
    assert history.epochs[[0, -1]].tolist() == [0, 100_001]
    assert history.loss[5000] == pytest.approx(objective(X, y, history.theta[5000]))


@pytest.mark.parametrize("m", [1, 2, 4096, 4097, 8191, 8192, 100_003])
def test_a_shuffle_visits_each_row_once(m):
    first, second = orders("shuffle", m, 2)
    assert_array_equal(np.sort(first), np.arange(m))
    assert m < 3 or (first != second).mean() > 0.99


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
@pytest.mark.parametrize("m", [65_536, 65_537, 100_000, 131_071])
def test_row_orders_look_random(sampling, m):
    for order in orders(sampling, m, 3):
        bins = order * 16 // m
        for other in (np.arange(m) * 16 // m, np.roll(bins, 1), np.roll(bins, 2), np.roll(bins, 256)):
            counts = np.bincount(16 * bins + other, minlength=256)
            # χ² with at most 255 degrees of freedom.
            assert ((counts - m / 256) ** 2 / (m / 256)).sum() < 400
