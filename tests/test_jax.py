"""What is particular to JAX: precision, compilation, autodiff and its arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.backends import portable
from gdaccel.backends.jax import compiled
from gdaccel.backends.jax.backend import JaxBackend
from gdaccel.core.rows import Rows
from tests import strict_jax
from tests.oracles import qr_theta, scaled_error


@pytest.fixture
def data(rng):
    X = rng.random((300, 3))
    return X, X @ [1, 2, 3] + rng.standard_normal(300)


def test_float64_without_the_global_flag():
    i = np.arange(32.0)
    assert gd.solve(1e9 + i, 2 * i, backend="jax").coef == pytest.approx([2], rel=1e-14)
    assert not jax.config.jax_enable_x64
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize("call", strict_jax.CALLS)
def test_the_callers_strict_settings_change_nothing(call):
    strict_jax.assert_unaffected(call, jax.device_put)


def test_host_rows_and_bad_values_under_strict_settings(data):
    X, y = data
    with strict_jax.settings():
        assert_allclose(gd.solve(X, y, backend="jax").theta, qr_theta(X, y))
        X[7, 1] = np.nan
        with pytest.raises(ValueError, match="row 7, column 1"):
            gd.solve(X, y, backend="jax")


def test_no_product_can_use_tf32():
    rows = Rows(np.ones((8, 3), np.float32), np.ones((8, 1), np.float32))
    with gd.get_backend("jax").scope():
        program = str(
            jax.make_jaxpr(lambda rows: compiled.reduce(portable.gram, 4, rows, 0, 8, np.zeros(4)))(rows)
        )
    assert program.count("dot_general") == program.count("precision=(Precision.HIGHEST") > 0


def test_float32_values_are_not_rounded(real_backend, rng):
    X = (rng.choice([-1, 1], (4096, 32)) * (1 + 3 / 8192)).astype(np.float32)
    assert_allclose(gd.hessian(X, backend=real_backend).diagonal(), (1 + 3 / 8192) ** 2, rtol=1e-14)


@pytest.mark.parametrize("solver", ["normal", "batch", "minibatch", "sgd"])
def test_jax_arrays_are_fitted_and_predicted_in_kind(data, solver):
    X, y = map(jnp.asarray, data)
    fit = gd.solve(X, y, solver, sample_weight=np.ones(300))
    assert fit.backend == "jax"
    assert_allclose(fit.theta, gd.solve(X, y, solver, backend="numpy").theta, rtol=1e-9)
    predictions = fit.predict(X)
    assert isinstance(predictions, jax.Array)
    assert_allclose(predictions, data[0] @ fit.coef + fit.intercept, atol=1e-5)
    assert fit.score(X, y) == pytest.approx(fit.score(*data), rel=1e-5)


def test_bfloat16(data):
    X = jnp.asarray(data[0], dtype=jnp.bfloat16)
    expected = gd.solve(np.asarray(X.astype(jnp.float32)), data[1]).theta
    for backend in ("jax", "numpy"):
        assert_allclose(gd.solve(X, data[1], backend=backend).theta, expected)


def test_a_traced_array_is_refused(data):
    with pytest.raises(TypeError, match=r"autodiff\.solve"):
        jax.jit(lambda X: gd.solve(X, data[1]).theta)(data[0])


def test_autodiff_excludes_precomputation(data):
    with pytest.raises(ValueError, match="precompute"):
        gd.solve(*data, gd.BatchGD(precompute=True), backend=gd.get_backend("jax", autodiff=True))
    with pytest.raises(ValueError, match="jax"):
        gd.get_backend("numpy", autodiff=True)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_the_block_form_for_gpus_gives_the_same_iterates(data, monkeypatch, batch_size):
    backend = JaxBackend(jax.devices()[0])
    backend.on_cpu = False
    monkeypatch.setattr(compiled, "stepped", None)
    solver = gd.MiniBatchGD(
        batch_size=batch_size, learning_rate=gd.InverseTime(5, 50), max_epochs=2, tol=None
    )
    fit = gd.solve(*data, solver, l2=0.2, backend=backend)
    assert_allclose(fit.history.theta, gd.solve(*data, solver, l2=0.2).history.theta, rtol=1e-11)


def test_new_settings_never_recompile_and_new_row_counts_rarely(rng):
    X, y = rng.random((700, 5)), rng.random(700)

    def compilations(fits):
        programs = [compiled.reduce, compiled.terms, compiled.stepped, compiled.chained]
        before = sum(program._cache_size() for program in programs)
        for m, rate, seed in fits:
            solver = gd.SGD(learning_rate=rate, seed=seed, max_epochs=1, tol=None)
            gd.solve(X[:m], y[:m], solver, l2=rate, backend="jax")
        return sum(program._cache_size() for program in programs) - before

    assert compilations([(500, 0.01, 0)]) > 0
    assert compilations((500, 0.01 / seed, seed) for seed in range(1, 200)) == 0
    assert compilations((m, 0.01, 0) for m in range(500, 700)) <= 3


@pytest.mark.parametrize(("m", "n", "dtype"), [(1_300_001, 1, "f4"), (900_003, 3, "f8"), (20_001, 260, "f4")])
@pytest.mark.parametrize("on_device", [True, False])
def test_rows_shared_among_threads_are_each_counted_once(rng, m, n, dtype, on_device):
    X = rng.normal(3, 1, (m, n)).astype(dtype)
    y = (X @ rng.standard_normal(n) + rng.standard_normal(m)).astype(dtype)
    expected, backend = qr_theta(X, y), gd.get_backend("jax")
    fit = gd.solve(*(map(backend.to_device, (X, y)) if on_device else (X, y)), backend=backend)
    assert fit.summary().rows == m
    assert scaled_error(X, fit.coef, expected[1:]) < (1e-6 if dtype == "f4" else 1e-10)
