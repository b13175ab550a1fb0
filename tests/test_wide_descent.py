"""Too wide for an n × n matrix, descent still reaches the optimum, and claims no more than it has shown."""

import numpy as np
import pytest
from scipy import sparse

import gdaccel as gd
from gdaccel.solvers import problem
from gdaccel.solvers.descent import choice

TOLERANCE = {"batch": 1e-8, "minibatch": 5e-4, "sgd": 5e-4}
each_solver = pytest.mark.parametrize("solver", TOLERANCE)


@pytest.fixture
def no_matrix(monkeypatch):
    """Small data is treated as if no matrix would fit."""
    for limit in ("_MOST_FACTORED_FEATURES", "_MOST_FACTORED_SPARSE_FEATURES", "_MOST_FACTORED_WIDE_VALUES"):
        monkeypatch.setattr(problem, limit, 0)
    monkeypatch.setattr(choice, "_matrices_fit", lambda _: False)


def loss_of(X, y, coef, l2=0.0):
    """With the best intercept. Centring first keeps large offsets out of the rounding."""
    return np.var((X - X.mean(axis=0)) @ coef - y) / 2 + l2 / 2 * coef @ coef


def least_loss(X, y):
    centred = X - X.mean(axis=0)
    scale = np.maximum(centred.std(axis=0), 1e-300)
    return loss_of(X, y, np.linalg.lstsq(centred / scale, y - y.mean(), rcond=1e-11)[0] / scale)


def with_timestamps(rng, m, n, mean_duration):
    X = rng.standard_normal((m, n))
    X[:, 0] = 1.7e9 + rng.uniform(0, 3.15e7, m)
    X[:, 1] = X[:, 0] + rng.exponential(mean_duration, m)
    durations = X[:, 1] - X[:, 0]
    return X, (durations / mean_duration + 0.02 * rng.standard_normal(m)) / 4, durations


def test_timestamps_among_4097_features(rng):
    X, y, durations = with_timestamps(rng, 2100, 4097, 0.05)
    X[:, 12:] = 0
    fit = gd.solve(X, y, "batch")
    assert fit.converged
    assert fit.loss == pytest.approx(
        least_loss(np.column_stack([X[:, 0], durations, X[:, 2:12]]), y), rel=1e-6
    )


@each_solver
@pytest.mark.parametrize("mean_duration", [0.05, 0.002])
def test_a_weak_direction_is_found(rng, no_matrix, solver, mean_duration):
    X, y, durations = with_timestamps(rng, 400, 60, mean_duration)
    fit = gd.solve(X, y, solver)
    # In these columns, the loss can be computed with nothing cancelling.
    plain, coef = np.column_stack([X[:, 0], durations, X[:, 2:]]), np.append(fit.coef[:2].sum(), fit.coef[1:])
    assert fit.converged
    assert loss_of(plain, y, coef) <= least_loss(plain, y) * (1 + TOLERANCE[solver])
    assert (np.diff(fit.history.loss) <= 0).all()


@each_solver
@pytest.mark.parametrize("has_matrix", [True, False])
def test_a_perfect_fit_whose_terms_cancel(rng, request, solver, has_matrix):
    if not has_matrix:
        request.getfixturevalue("no_matrix")
    X, _, durations = with_timestamps(rng, 300, 20, 0.05)
    fit = gd.solve(X, np.pi * durations + X[:, 2], solver)
    assert fit.converged
    assert fit.coef[:3] == pytest.approx([-np.pi, np.pi, 1], rel=1e-5)


@pytest.mark.filterwarnings("ignore::gdaccel.ConvergenceWarning")
@pytest.mark.parametrize("solver", [gd.BatchGD(), gd.MiniBatchGD(max_epochs=60)])
@pytest.mark.parametrize("has_matrix", [True, False])
def test_a_target_that_varies_little_beside_its_mean(rng, request, solver, has_matrix):
    if not has_matrix:
        request.getfixturevalue("no_matrix")
    X = rng.integers(0, 100, (500, 3)) + rng.integers(0, 300, (500, 1))
    y = X @ [1, -2, 2] + rng.integers(0, 9, 500)
    fit = gd.solve(X, 1_700_000_000_000_000_000 + y, solver)
    assert fit.converged or isinstance(solver, gd.MiniBatchGD)
    assert not fit.converged or loss_of(X, y, fit.coef) <= least_loss(X, y) * 1.01


@pytest.mark.parametrize("l2", [0, 1e-6])
def test_an_unfinished_search_is_not_called_converged(rng, no_matrix, l2):
    X, y, _ = with_timestamps(rng, 2000, 10, 0.05)
    for solver in (gd.BatchGD(max_epochs=8), gd.SGD(max_epochs=5), gd.SGD(learning_rate=1e-20, max_epochs=3)):
        with pytest.warns(gd.ConvergenceWarning):
            assert not gd.solve(X, y, solver, l2=l2).converged


def test_mini_batches_on_200_by_42000(rng):
    X = rng.standard_normal((200, 42_000), dtype=np.float32)
    X += rng.standard_normal((200, 1), dtype=np.float32)
    y, centred = rng.standard_normal(200), X - X.mean(axis=0, dtype=np.float64)
    best = centred.T @ np.linalg.solve(centred @ centred.T + 200 * 0.1 * np.eye(200), y - y.mean())
    fit = gd.solve(X, y, "minibatch", l2=0.1)
    assert fit.converged
    assert loss_of(centred, y, fit.coef, 0.1) <= loss_of(centred, y, best, 0.1) * (1 + 5e-4)


@each_solver
@pytest.mark.parametrize("balanced", [False, True])
def test_dependent_indicators_converge_with_small_coefficients(rng, solver, balanced):
    rows = np.arange(1200)
    codes = (rows % 5, rows // 5) if balanced else (rng.integers(5, size=1200), rng.zipf(1.2, 1200) % 240)
    parts = [sparse.csr_array((np.ones(1200), (rows, each))) for each in codes]
    X = sparse.hstack([*parts, sparse.csr_array(rng.integers(2000, 2025, (1200, 1)))], format="csr")
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(1200)
    fit = gd.solve(X, y, solver)
    assert fit.converged
    assert fit.epochs < 150
    assert abs(fit.coef).max() < 10
    assert loss_of(X.toarray(), y, fit.coef) <= least_loss(X.toarray(), y) * (1 + TOLERANCE[solver])


@pytest.mark.parametrize(("rows", "extra"), [(900, 1e-12), (900, 1e7), (120, 0.1), (120, 1e7)])
def test_descent_gives_the_smallest_coefficients(rng, no_matrix, rows, extra):
    shop = rng.zipf(1.1, rows) % 150
    parts = [np.eye(150)[each] for each in (shop, shop // 10, rng.integers(150, size=rows))]
    X = np.column_stack([*parts, extra * rng.standard_normal(rows)])
    Y = X[:, :-1] @ rng.standard_normal((450, 2)) + X[:, -1:] / extra + rng.standard_normal((rows, 2))
    fit, expected = (
        gd.solve(each, Y, solver).coef for each, solver in ((sparse.csr_array(X), "batch"), (X, "normal"))
    )
    assert abs(fit - expected)[:-1].max() < 1e-4


def test_a_wide_ridge_fit_with_one_huge_column(rng):
    X = sparse.hstack([sparse.random_array((300, 900), density=0.01, rng=rng), 1e7 * rng.random((300, 1))])
    y = rng.standard_normal(300)
    fit = gd.solve(X, y, gd.BatchGD(max_epochs=300), l2=1e-5)
    assert fit.loss == pytest.approx(gd.solve(X.toarray(), y, l2=1e-5).loss, rel=1e-8)


def test_float32_rounding_is_fitted_only_where_it_explains_y(rng, no_matrix):
    X, noise = rng.standard_normal((1000, 30)), rng.standard_normal(1000)
    X[:, 1] = X[:, 0] + 273.15
    X[:, 2] = rng.integers(2020, 2024, 1000)
    X[:, 3] = X[:, 2] ** 2
    fit = gd.solve(X.astype(np.float32)[:, [0, 1, *range(4, 30)]], X[:, 0] + noise, "batch")
    assert fit.converged
    assert abs(fit.coef).max() < 1
    fit = gd.solve(X.astype(np.float32)[:, 2:], (X[:, 2] - 2021) ** 2 + 1e-3 * noise, "batch")
    assert fit.coef[:2] == pytest.approx([-4042, 1], rel=1e-3)


@each_solver
def test_every_backend_with_weights_and_two_penalties(real_backend, rng, no_matrix, solver):
    X, Y, w = rng.normal(3, 1, (64, 6)) * np.geomspace(0.1, 10, 6), rng.random((64, 2)), rng.random(64)
    options = {"sample_weight": w, "l2": [0, 0.5]}
    fit = gd.solve(X, Y, solver, backend=real_backend, **options)
    assert fit.converged
    assert fit.loss == pytest.approx(gd.solve(X, Y, "normal", **options).loss, rel=TOLERANCE[solver])


def test_a_slow_search_turns_to_the_exact_hessian(rng, monkeypatch):
    monkeypatch.setattr(problem, "_MOST_FACTORED_FEATURES", 0)
    axes = np.linalg.qr(rng.standard_normal((80, 80)))[0]
    X, y = rng.standard_normal((120, 80)) * np.geomspace(1e-6, 1, 80) @ axes, rng.standard_normal(120)
    fit = gd.solve(X, y, gd.BatchGD(max_epochs=600))
    assert fit.converged
    assert fit.loss == pytest.approx(least_loss(X, y), rel=1e-8)


def test_a_stated_tolerance_is_on_the_true_gradient(rng, no_matrix):
    X, y = rng.standard_normal((200, 5)), rng.standard_normal(200)
    with pytest.warns(gd.ConvergenceWarning):
        gd.solve(X, y, gd.BatchGD(tol=1e-30, max_epochs=50), l2=0.1)
