"""The normal equation on data where fast solvers are usually wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from tests.oracles import conditioned, exact_theta, objective, qr_theta, scaled_error


@pytest.mark.parametrize(
    ("kappa", "noise", "offset"), [(1e2, 1, 0), (1e5, 1, 1e4), (1e7, 1e-9, 0), (1e9, 1, 1e3), (1e9, 0, 0)]
)
@pytest.mark.parametrize("copies", [1, 3000])
def test_float64_keeps_ten_digits(real_backend, rng, kappa, noise, offset, copies):
    X = (conditioned(rng, 60, 6, kappa) + offset) * np.geomspace(1e-3, 1e3, 6)
    basis = np.linalg.qr(np.column_stack([np.ones(60), X - X.mean(axis=0)]), mode="complete")[0]
    # A residual orthogonal to X leaves β small, which is the hardest case.
    y = X @ (rng.standard_normal(6) / X.std(axis=0)) + noise * basis[:, 7:] @ rng.standard_normal(53)
    fit = gd.solve(np.repeat(X, copies, axis=0), np.repeat(y, copies), backend=real_backend)
    assert fit.rank == 6
    assert scaled_error(X, fit.coef, exact_theta(X, y)[1:]) < 1e-10


@pytest.mark.parametrize(("n", "kappa"), [(6, 1e4), (170, 3), (170, 30), (170, 1e4)])
@pytest.mark.parametrize(("dtype", "allowed"), [(np.float32, 1e-6), (np.float64, 1e-10)])
def test_wider_data_in_both_dtypes(real_backend, rng, n, kappa, dtype, allowed):
    X = (conditioned(rng, 5000, n, kappa) + 3).astype(dtype)
    y = (X @ rng.standard_normal(n) + 0.01 * rng.standard_normal(5000)).astype(dtype)
    fit, truth = gd.solve(X, y, backend=real_backend), qr_theta(X, y)
    assert scaled_error(X, fit.coef, truth[1:]) < allowed
    assert fit.loss == pytest.approx(objective(X, y, truth), rel=1e-7)


def test_weights_and_penalty_on_ill_conditioned_data(backend, rng):
    X, y, w = conditioned(rng, 40, 4, 1e8), rng.standard_normal(40), rng.random(40)
    for l2 in (0, 1e-14, 0.1):
        fit = gd.solve(X, y, sample_weight=w, l2=l2, backend=backend)
        assert_allclose(fit.theta, exact_theta(X, y, w=w, l2=l2), rtol=1e-12)


def test_well_conditioned_data_is_read_once(rng, monkeypatch):
    backend = gd.get_backend("numpy")
    for name in ("gradient", "doubled_gradient", "project", "moments"):
        monkeypatch.setattr(backend, name, None)
    X = rng.normal(1000, 3, (50_000, 20))
    y = X @ rng.standard_normal(20) + 0.1 * rng.standard_normal(50_000)
    assert scaled_error(X, gd.solve(X, y).coef, qr_theta(X, y)[1:]) < 1e-11


def test_float32_columns_of_unequal_size(real_backend, rng):
    X = (rng.standard_normal((1_000_000, 2)) * [1, 100]).astype(np.float32)
    y = X[:, 0] + np.float32(0.01) * X[:, 1]
    for copies in (1, 2):
        fit = gd.solve(np.tile(X, (copies, 1)), np.tile(y, copies), backend=real_backend)
        assert_allclose(fit.coef, [1, 0.01], rtol=1e-6)
        assert fit.rank == 2


def test_float32_sums_do_not_stall(real_backend, rng):
    X = np.tile(rng.integers(1000, 10_000, (2**15, 2)).astype(np.float32), (2**10, 1))
    fit = gd.solve(X, 2 * X[:, 0] - 3 * X[:, 1] + 7, backend=real_backend)
    assert_allclose(fit.theta, [7, 2, -3], rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("solver", ["normal", "batch", "minibatch", "sgd"])
def test_timestamps(backend, dtype, solver):
    i = np.arange(1000)
    fit = gd.solve((1_700_000_000_000 + i).astype(dtype), 5 + 0.002 * i, solver, backend=backend)
    assert fit.coef == pytest.approx([0.002], rel=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_coefficient_is_right_whatever_its_column_size(backend, rng, dtype):
    X, beta = (rng.standard_normal((900, 3)) * [1e-5, 1, 1e5]).astype(dtype), np.array([1e5, 1, 1e-5])
    assert_allclose(
        gd.solve(X, (X @ beta).astype(dtype), backend=backend).coef, beta, rtol=20 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("size", [1e25, 1e-25])
@pytest.mark.parametrize("n", [2, 120])
def test_float32_values_whose_squares_leave_float32(real_backend, rng, size, n):
    X = (size * rng.standard_normal((1000, n))).astype(np.float32)
    y = (X @ np.arange(1.0, n + 1)).astype(np.float32)
    assert scaled_error(X, gd.solve(X, y, backend=real_backend).coef, qr_theta(X, y)[1:]) < 1e-9


@pytest.mark.parametrize("outlier", [1e7, 1e12])
def test_a_misleading_first_row_costs_no_accuracy(backend, rng, outlier):
    x = np.append(outlier, rng.standard_normal(2000))
    y, w = 3 * x + rng.standard_normal(2001), np.append(1 / outlier**2, np.ones(2000))
    for weights in (None, w):
        fit = gd.solve(x, y, sample_weight=weights, backend=backend)
        assert fit.coef == pytest.approx(exact_theta(x, y, w=weights)[1:], rel=1e-11)


def test_a_sample_with_no_weight_costs_no_accuracy(backend, rng):
    x, w = 1e9 + rng.standard_normal(3000), np.zeros(3000)
    w[1:20] = 1
    y = 2 * x + rng.standard_normal(3000)
    fit = gd.solve(x, y, sample_weight=w, backend=backend)
    assert_allclose(fit.theta, exact_theta(x[1:20], y[1:20]), rtol=1e-11)


def test_a_perfect_fit_has_a_loss_near_zero(backend, rng):
    X = rng.standard_normal((1500, 3))
    assert 0 <= gd.solve(X, X @ [1, 2, 3] + 4, backend=backend).loss < 1e-28


def test_no_intercept(backend):
    fit = gd.solve([1, 2, 3], [5, 5, 5], fit_intercept=False, backend=backend)
    assert (fit.theta.tolist(), fit.intercept) == ([15 / 7], 0)


def test_targets_each_with_their_own_penalty(backend, rng):
    X, Y, l2 = rng.normal(2, 1, (30, 3)), rng.standard_normal((30, 3)), [0.5, 0, 0.5]
    fit = gd.solve(X, Y, l2=l2, backend=backend)
    for j in range(3):
        assert_allclose(fit.theta[:, j], exact_theta(X, Y[:, j], l2=l2[j]), rtol=1e-13)
        assert fit.loss[j] == pytest.approx(objective(X, Y[:, j], fit.theta[:, j], l2=l2[j]))


def test_a_matrix_too_large_for_memory_is_refused_at_once():
    X = np.broadcast_to(1.0, (3_000_000, 2_000_000))
    with pytest.raises(MemoryError, match='solver="batch"'):
        gd.solve(X, X[:, 0], "normal")
    with pytest.raises(MemoryError, match="GB is free"):
        gd.hessian(np.ones((2, 2_000_000)))


@pytest.mark.parametrize(
    ("gap", "offset", "noise"), [(1e-7, 1e9, 1e-6), (3e-9, 1.7e12, 1), (1e-7, 1e6, 1e-9)]
)
def test_a_large_offset_in_y_on_ill_conditioned_data(backend, gap, offset, noise):
    u, v, e = np.random.default_rng(2).standard_normal((3, 300))
    X, y = np.column_stack([u, u + gap * v]), offset + noise * e
    assert scaled_error(X, gd.solve(X, y, backend=backend).coef, exact_theta(X, y)[1:]) < 1e-11


@pytest.mark.parametrize("kappa", [3, 30, 1e3])
def test_long_runs_of_equal_rows_do_not_pile_up_rounding(real_backend, rng, kappa):
    X = conditioned(rng, 12, 8, kappa) + 0.3
    residual = np.linalg.qr(np.column_stack([np.ones(12), X]), mode="complete")[0][:, -1]
    y = X @ rng.standard_normal(8) + 100 * residual
    fit = gd.solve(np.repeat(X, 200_000, axis=0), np.repeat(y, 200_000), backend=real_backend)
    assert scaled_error(X, fit.coef, exact_theta(X, y)[1:]) < 2e-11


def correlated(rng, m, n, kappa):
    """Columns that share a few factors."""
    return (
        rng.standard_normal((m, 8)) @ rng.standard_normal((8, n))
        + rng.standard_normal((m, n)) * n**0.5 / kappa
    )


@pytest.mark.parametrize(("kappa", "most_passes"), [(100, 2), (1000, 5)])
def test_correlated_float32_is_multiplied_once(rng, monkeypatch, kappa, most_passes):
    X, backend, calls = correlated(rng, 4000, 200, kappa).astype(np.float32), gd.get_backend("numpy"), []
    y = X @ rng.standard_normal(200) + rng.standard_normal(4000)
    for name in ("gram", "gradient", "project", "doubled_gradient"):
        run = getattr(backend, name)
        monkeypatch.setattr(
            backend, name, lambda *a, run=run, name=name, **k: calls.append(name) or run(*a, **k)
        )
    fit = gd.solve(X, y)
    assert calls.count("gram") == 1
    assert len(calls) <= 1 + most_passes
    assert scaled_error(X, fit.coef, qr_theta(X, y)[1:]) < 1e-6
    exact = fit.summary(X, y).std_error
    assert_allclose(fit.summary().std_error, exact, rtol=fit._statistics.rounding)


@pytest.mark.parametrize("seed", range(6))
def test_float32_products_do_not_hide_a_dependence(seed):
    rng = np.random.default_rng(seed)
    X = correlated(rng, 3000, 120, 300).round(2).astype(np.float32)
    X[:, -10:] = np.eye(10)[np.sort(rng.integers(10, size=3000))]
    assert gd.solve(X, rng.standard_normal(3000)).rank == 119


@pytest.mark.parametrize("seed", range(40))
def test_repeated_rows_with_one_weak_direction(seed):
    """Every addition rounds the same way here, which is the worst case for the error estimates."""
    rng = np.random.default_rng(seed)
    X, counts = rng.standard_normal((16, 8)), rng.integers(1, 9000, 16)
    X[:, 0] = X[:, 1] + X[:, 0] / 10 ** rng.uniform(1, 3)
    residual = np.linalg.qr(np.column_stack([np.ones(16), X]), mode="complete")[0][:, -1]
    y = X @ rng.standard_normal(8) + 10 ** rng.uniform(-1, 2) * residual
    fit = gd.solve(np.repeat(X, counts, axis=0), np.repeat(y, counts))
    assert scaled_error(X, fit.coef, exact_theta(X, y, w=counts)[1:]) < 1e-10


@pytest.mark.parametrize("seed", range(20))
def test_a_small_fit_has_every_digit(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(rng.uniform(-9, 9), 1, (40, 2))
    y = X @ [1, -2] + rng.normal(rng.uniform(-9, 9), 1, 40)
    assert_allclose(gd.solve(X, y).theta, exact_theta(X, y), rtol=2.3e-16)
