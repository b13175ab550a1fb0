import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gdaccel.autodiff import solve
from tests import strict_jax
from tests.oracles import conditioned, exact_theta, qr_theta, scaled_error


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def theta(*arguments, **options):
    coef, intercept = solve(*arguments, **options)
    return jnp.concatenate([intercept[None], coef])


def differences(function, point, direction, step=1e-6):
    ahead, behind = ([a + sign * step * d for a, d in zip(point, direction, strict=True)] for sign in (1, -1))
    return (function(*ahead) - function(*behind)) / (2 * step)


@pytest.mark.parametrize("intercept", [True, False])
def test_matches_rational_arithmetic(rng, intercept):
    X, Y, w = rng.normal(5, 2, (40, 3)), rng.normal(size=(40, 2)), rng.integers(0, 3, 40)
    Y[w == 0] = 1e30
    found = theta(X, Y, l2=np.array([0, 0.3]), sample_weight=w, fit_intercept=intercept)
    for j, l2 in enumerate([0, 0.3]):
        truth = exact_theta(X, Y[:, j], w=w, l2=l2, intercept=intercept)
        assert_allclose(found[:, j], truth if intercept else np.append(0, truth), rtol=1e-12)


@pytest.mark.parametrize(("features", "intercept"), [(3, True), (3, False), (70, True)])
def test_derivatives_match_finite_differences(rng, features, intercept):
    def fit(X, Y, w, l2):
        return theta(X, Y, sample_weight=w, l2=l2, fit_intercept=intercept)

    def loss(*point):
        return jnp.sin(fit(*point)).sum()

    @jax.jit
    def slope(*point):
        return sum((g * d).sum() for g, d in zip(jax.grad(loss, range(4))(*point), direction, strict=True))

    # Orthonormal columns have equal singular values, where an SVD's derivative is infinite.
    X = conditioned(rng, 12, 3, 1.0) if features == 3 else rng.normal(size=(12, features))
    point = (X, rng.normal(size=(12, 2)), np.ones(12), np.float64(0.1))
    direction = tuple(rng.normal(size=part.shape) for part in point)
    assert_allclose(jax.jvp(fit, point, direction)[1], differences(fit, point, direction), atol=1e-8)
    first, second = jax.jvp(slope, point, direction)
    assert_allclose(first, differences(loss, point, direction), atol=1e-7)
    assert_allclose(second, differences(slope, point, direction), atol=1e-7)


def test_derivatives_at_a_zero_weight_and_no_penalty(rng):
    X, y, w = rng.normal(size=(9, 2)), rng.normal(size=9), np.arange(9.0)
    by_weight, by_l2 = jax.grad(lambda w, l2: solve(X, y, sample_weight=w, l2=l2)[0][0], (0, 1))(w, 0.0)
    base, step = exact_theta(X, y, w=w)[1], 1e-7
    assert by_weight[0] == pytest.approx((exact_theta(X, y, w=w + step * (w == 0))[1] - base) / step, 1e-5)
    assert by_l2 == pytest.approx((exact_theta(X, y, w=w, l2=step)[1] - base) / step, 1e-5)


@pytest.mark.parametrize(("dtype", "solved"), [(np.float32, 1e4), (np.float64, 1e12)])
def test_an_answer_is_as_accurate_as_its_conditioning_allows_or_nan(rng, dtype, solved):
    for kappa in np.repeat(10.0 ** np.arange(18), 4):
        X = conditioned(rng, 60, 4, kappa).astype(dtype)
        y = (X @ rng.normal(size=4) + rng.choice([0, 1]) * rng.normal(size=60)).astype(dtype)
        coef = np.asarray(solve(X, y)[0])
        assert coef.dtype == dtype
        if kappa <= solved or not np.isnan(coef).all():
            error = scaled_error(X, coef, exact_theta(X, y)[1:])
            assert error < min(0.05, 30 * np.finfo(dtype).eps * kappa), kappa


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_singular_problems_give_nan_and_spoil_no_other(rng, dtype):
    u, v = rng.normal(15, 8, (2, 200))
    singular = [(u, u), (u, u + 273.15), (u, 0 * u), (u, 0 * u + 0.1), (u > 15, u <= 15), (u, v * np.nan)]
    X, y = np.array([(u, v), *singular], dtype).mT, (u - v + rng.normal(size=200)).astype(dtype)
    each = jax.vmap(jax.value_and_grad(lambda X: theta(X, y).sum()))
    values, gradients = each(X)
    assert values[0] == pytest.approx(qr_theta(X[0], y).sum(), abs=1e-4)
    assert np.isfinite(gradients[0]).all()
    assert np.isnan(values[1:]).all()
    assert np.isnan(gradients[1:]).all()
    penalised = jax.vmap(lambda X: theta(X, y, l2=0.5))(X[:-1])
    assert_allclose(penalised, [exact_theta(own, y, l2=0.5) for own in X[:-1]], rtol=1e-3, atol=1e-4)


def test_bad_weights_and_penalties_give_nan(rng):
    X, y = rng.normal(size=(9, 2)), rng.normal(size=9)
    for w, l2 in [
        (np.r_[np.ones(8), -0.1], 0.0),
        (np.zeros(9), 1.0),
        (-np.ones(9), 0.0),
        (np.ones(9), -0.01),
    ]:
        assert np.isnan(theta(X, y, sample_weight=w, l2=jnp.asarray(l2))).all()


def test_fewer_rows_than_features_need_a_penalty():
    X, y = [[1.0, 0, 1], [0, 1, 1]], [1.0, 2]
    assert np.isnan(solve(X, y, fit_intercept=False)[0]).all()
    assert_allclose(solve(X, y, l2=0.5, fit_intercept=False)[0], [1 / 8, 5 / 8, 3 / 4])


@pytest.mark.parametrize(("dtype", "intercept"), [(np.float32, True), (np.float64, False)])
def test_wide_data_needs_no_square_matrix(rng, dtype, intercept):
    X, y, w = (
        rng.normal(9, 1, (20, 100_000)).astype(dtype),
        rng.normal(size=20).astype(dtype),
        np.arange(20.0),
    )
    means = [np.average(part, axis=0, weights=w) * intercept for part in (X, y)]
    A, b = np.sqrt(w / w.sum())[:, None] * (X - means[0]), np.sqrt(w / w.sum()) * (y - means[1])
    U, s, Vt = np.linalg.svd(A, full_matrices=False)
    for l2 in (1e-3, 1e3):
        truth = (s / (s**2 + l2) * (b @ U)) @ Vt
        coef, constant = solve(X, y, l2=l2, sample_weight=w, fit_intercept=intercept)
        # Uncentred, the rows' products have a condition number of about 1,600.
        allowed = (300 if intercept else 1600) * np.finfo(dtype).eps
        assert np.linalg.norm(coef - truth) < allowed * np.linalg.norm(truth)
        assert constant == pytest.approx(means[1] - means[0] @ truth, abs=1e-3)
    assert np.isnan(solve(X, y, l2=0.0, sample_weight=w, fit_intercept=intercept)[0]).all()


@pytest.mark.parametrize("scales", [(1e-5, 1, 1e5), (1e25, 1e25, 1e25), (1e-25, 1, 1e25)])
def test_float32_at_any_scale(rng, scales):
    X = (rng.normal(size=(100, 3)) * scales).astype(np.float32)
    y = (X / scales).sum(axis=1).astype(np.float32)
    assert_allclose(solve(X, y)[0], 1 / np.array(scales), rtol=1e-6)


def test_offsets_and_long_float32_sums(rng):
    i = np.arange(1000)
    assert solve(1_700_000_000_000 + i, 5 + 0.002 * i)[0][0] == pytest.approx(0.002, rel=1e-13)
    X = rng.integers(1000, 10_000, (2**22 + 5, 2)).astype(np.float32)
    coef, intercept = solve(X, 2 * X[:, 0] - 3 * X[:, 1] + 7)
    assert_allclose(coef, [2, -3], rtol=1e-6)
    assert intercept == pytest.approx(7, abs=0.01)


@pytest.mark.parametrize(("given", "expected"), [("int32", "float32"), ("bfloat16", "bfloat16")])
def test_the_callers_dtype_without_x64(given, expected):
    with jax.enable_x64(False):
        x = jnp.arange(5, dtype=given)
        coef, intercept = solve(x, 3 * x + 4)
    assert (coef.dtype, coef.shape, intercept.shape) == (expected, (1,), ())
    assert_allclose([float(coef[0]), float(intercept)], [3, 4], rtol=1e-6)


@pytest.mark.parametrize("features", [2, 70])
def test_under_strict_settings(rng, features):
    X, y, w = rng.normal(size=(9, features)).astype(np.float32), rng.normal(size=9), np.arange(9)
    penalty = jnp.asarray(0.5)

    def fit():
        slope = jax.jit(jax.grad(lambda l2: solve(X, y, sample_weight=w, l2=l2)[1]))(penalty)
        return solve(X, y, sample_weight=w, l2=0.5)[1], slope

    with strict_jax.settings():
        found = fit()
    assert_allclose(found, fit(), rtol=1e-12, equal_nan=False)


def test_no_product_may_round_to_tf32():
    X = jnp.ones((9, 2), "float32")
    program = str(jax.make_jaxpr(jax.grad(lambda X: theta(X, X[:, 0]).sum()))(X))
    assert (
        program.count("dot_general[") == program.count("precision=(Precision.HIGHEST, Precision.HIGHEST)") > 0
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"y": np.ones(4)}, ValueError, "X has 3 rows but y has 4"),
        ({"sample_weight": np.ones((3, 1))}, ValueError, "sample_weight must have shape"),
        ({"X": np.ones((0, 2)), "y": np.ones(0)}, ValueError, "no rows"),
        ({"X": np.ones(3) * 1j}, TypeError, "complex"),
        ({"l2": -1}, ValueError, "l2 must be"),
        ({"l2": np.ones(2)}, ValueError, "one for each of the 1 targets"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        solve(**{"X": np.ones((3, 2)), "y": np.ones(3)} | options)
