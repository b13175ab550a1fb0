"""With default settings, descent reaches the optimum on raw data and says truthfully whether it did."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gdaccel as gd
from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.solvers import problem
from tests.oracles import conditioned, exact_theta, objective, qr_theta

EXCESS = {"batch": 1e-6, "minibatch": 1e-3, "sgd": 1e-3}
KINDS = [gd.BatchGD, gd.MiniBatchGD, gd.SGD]
each_solver = pytest.mark.parametrize("solver", EXCESS)


@pytest.fixture
def data(rng):
    X = rng.uniform(0, 100, (200, 3))
    return X, X @ [1, -2, 3] + 40 + 10 * rng.standard_normal(200)


def assert_optimal(fit, solver, X, y, best, **options):
    assert fit.converged
    assert objective(X, y, fit.theta, **options) <= objective(X, y, best, **options) * (1 + EXCESS[solver])


@each_solver
@pytest.mark.parametrize("l2", [0, 500])
def test_raw_weighted_data(backend, rng, data, solver, l2):
    w = rng.exponential(size=200) ** 2
    fit = gd.solve(*data, solver, sample_weight=w, l2=l2, theta0="random", backend=backend)
    assert_optimal(fit, solver, *data, exact_theta(*data, w=w, l2=l2), w=w, l2=l2)
    assert (np.diff(fit.history.loss) <= 1e-12 * fit.history.loss[1:]).all()


@each_solver
def test_no_intercept(data, solver):
    fit = gd.solve(*data, solver, fit_intercept=False)
    best = objective(*data, np.append(0, exact_theta(*data, intercept=False)))
    assert objective(*data, np.append(0, fit.theta)) <= best * (1 + EXCESS[solver])


@each_solver
@pytest.mark.parametrize("shape", ["ill-conditioned", "heavy-tailed", "rare level", "nearly square"])
def test_awkward_data(rng, solver, shape):
    X = {
        "ill-conditioned": lambda: conditioned(rng, 3000, 8, 1e8) + 5,
        "heavy-tailed": lambda: rng.standard_cauchy((20_000, 5)),
        "rare level": lambda: np.column_stack([rng.random(20_000), np.arange(20_000) < 5]),
        "nearly square": lambda: rng.standard_normal((60, 50)),
    }[shape]()
    y = X.sum(axis=1) + rng.standard_normal(len(X))
    fit = gd.solve(X, y, solver)
    assert_optimal(fit, solver, X, y, qr_theta(X, y))
    assert fit.epochs < 200


@pytest.mark.parametrize("sampling", ["replacement", "cyclic"])
@pytest.mark.parametrize("kind", [gd.SGD, gd.MiniBatchGD])
def test_sorted_rows_with_any_sampling(kind, sampling):
    x = np.linspace(0, 1, 5000)
    assert_allclose(gd.solve(x, x**2, kind(sampling=sampling)).theta, [-1 / 6, 1], atol=0.01)


@each_solver
def test_wide_data(rng, solver):
    X, y = rng.normal(3, 1, (20, 300)), rng.standard_normal(20)
    fit = gd.solve(X, y, solver)
    assert fit.converged
    assert_allclose(fit.predict(X), y, atol=1e-8)


@each_solver
@pytest.mark.parametrize("l2", [0, 1.0])
def test_too_many_features_for_a_matrix(rng, monkeypatch, solver, l2):
    X = (rng.standard_normal((3000, 12)) + rng.standard_normal((3000, 1)) + 5) * np.geomspace(1e-2, 1e2, 12)
    y = X @ rng.standard_normal(12) + rng.standard_normal(3000)
    best = gd.solve(X, y, l2=l2).theta
    monkeypatch.setattr(problem, "_MOST_FACTORED_FEATURES", 0)
    monkeypatch.setattr(problem, "measure_moments", None)
    assert_optimal(gd.solve(X, y, solver, l2=l2), solver, X, y, best, l2=l2)


@each_solver
def test_the_stop_test_includes_the_penalty(data, solver):
    X, y = np.column_stack([data[0], data[0][:, 0]]), data[1]
    start = gd.solve(X, y).theta + np.array([0, 50, 0, 0, -50])
    assert_optimal(
        gd.solve(X, y, solver, l2=1e3, theta0=start), solver, X, y, exact_theta(X, y, l2=1e3), l2=1e3
    )


@each_solver
def test_targets_each_with_their_own_penalty(rng, data, solver):
    X, Y, l2 = data[0], np.column_stack([data[1], rng.standard_normal(200), data[1]]), [0, 10, 1e3]
    fit = gd.solve(X, Y, solver, l2=l2)
    assert_allclose(fit.loss, gd.solve(X, Y, l2=l2).loss, rtol=EXCESS[solver])


@each_solver
def test_the_units_of_y_change_nothing(data, solver):
    fit = gd.solve(*data, solver)
    for factor in (1e-6, 1e6):
        scaled = gd.solve(data[0], factor * data[1], solver)
        assert scaled.epochs == fit.epochs
        assert_allclose(scaled.theta, factor * fit.theta, rtol=1e-9)


@pytest.mark.parametrize(
    "solver", [gd.BatchGD(), gd.BatchGD(tol=None, max_epochs=20), gd.BatchGD(learning_rate=1e-5)]
)
def test_batch_descent_stays_at_the_optimum(data, solver):
    best = exact_theta(*data)
    assert_allclose(gd.solve(*data, solver, theta0=best).theta, best, rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_a_missed_tolerance_is_reported(data, kind):
    with pytest.warns(gd.ConvergenceWarning, match="max_epochs") as caught:
        fit = gd.solve(*data, kind(learning_rate=1e-6, max_epochs=3))
    assert (fit.converged, fit.epochs) == (False, 3)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", KINDS)
def test_a_callback_sees_each_epoch_and_can_stop(data, kind):
    seen = []
    fit = gd.solve(
        *data, kind(learning_rate=1e-6), callback=lambda *state: seen.append(state) or len(seen) == 4
    )
    epochs, thetas, losses = zip(*seen, strict=True)
    assert (epochs, fit.epochs, fit.converged) == ((1, 2, 3, 4), 4, False)
    assert_array_equal(thetas, fit.history.theta[1:])
    assert_array_equal(losses, fit.history.loss[1:])


def test_progress_goes_to_standard_error_only_when_asked(data, capsys):
    gd.solve(*data, "sgd")
    assert capsys.readouterr() == ("", "")
    gd.solve(*data, "sgd", progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "epoch" in err


@each_solver
def test_a_distant_start_does_not_loosen_the_stop_test(rng, solver):
    X = np.column_stack([1.7e18 + 3.6e12 * np.arange(1000), rng.standard_normal(1000)])
    y = 2 * X[:, 1] + rng.standard_normal(1000)
    assert_optimal(gd.solve(X, y, solver, theta0="random"), solver, X, y, qr_theta(X, y))
    assert_allclose(gd.solve(X[:, 1], 0 * y, solver, theta0="random").theta, 0, atol=1e-14)


@each_solver
def test_a_weak_effect_is_still_fitted(rng, solver):
    x, noise = rng.standard_normal((2, 500_000))
    y = 0.015 + 0.015 * x + noise
    assert_allclose(gd.solve(x, y, solver).theta, qr_theta(x[:, None], y), rtol=0.05)


def test_wide_penalised_data_with_no_matrix(rng, monkeypatch):
    X, y = rng.standard_normal((30, 3000)) * np.exp(2 * rng.standard_normal(3000)), rng.standard_normal(30)
    best = gd.solve(X, y, l2=1).theta
    monkeypatch.setattr(problem, "_MOST_FACTORED_WIDE_VALUES", 0)
    assert_optimal(gd.solve(X, y, gd.BatchGD(max_epochs=150), l2=1), "batch", X, y, best, l2=1)

    passes, evaluate = [], problem.Problem.evaluate
    monkeypatch.setattr(problem.Problem, "evaluate", lambda *given: passes.append(1) or evaluate(*given))
    with pytest.warns(gd.ConvergenceWarning):
        gd.solve(X, y, gd.MiniBatchGD(max_epochs=1), l2=1)
    assert len(passes) < 30


def test_a_huge_intercept_does_not_stall_sgd(rng):
    X = rng.standard_normal((200_000, 3))
    y = 1.7e12 + X @ [1, 2, 3] + 0.01 * rng.standard_normal(len(X))
    fit = gd.solve(X, y, gd.SGD(max_epochs=5))
    assert fit.loss < 1.01 * gd.solve(X, y - 1.7e12).loss


def test_late_rows_share_their_rates(rng, monkeypatch):
    """An array with a rate for every row would have to be built, and sent to a card, for each epoch."""
    x = rng.standard_normal(2_000_000)
    y, sweep, listed = x + rng.standard_normal(len(x)), NumpyBackend.sweep, []

    def watched(backend, rows, updates, theta):
        listed.append(len(updates.rates) if updates.rates.strides[0] else 0)
        return sweep(backend, rows, updates, theta)

    monkeypatch.setattr(NumpyBackend, "sweep", watched)
    fit = gd.solve(x, y, "sgd")
    assert (fit.epochs, sum(listed)) == (1, 1 << 18)
    assert fit.loss < gd.solve(x, y).loss * (1 + 3e-6)
