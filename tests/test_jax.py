"""What is particular to JAX: precision, compilation, autodiff and its arrays."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.backends import portable
from gdaccel.backends.jax import compiled, float32
from gdaccel.backends.jax.backend import JaxBackend
from gdaccel.cli.workloads import make_table
from gdaccel.core.rows import Rows
from gdaccel.core.sums import Projection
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


@pytest.mark.parametrize(
    ("run", "arguments", "dtype"),
    [(portable.gram, [np.zeros(4)], "float64"), (float32.gram, float32.split(np.zeros(4)), "float32")],
)
def test_no_product_can_use_tf32(run, arguments, dtype):
    rows = Rows(np.ones((8, 3), np.float32), np.ones((8, 1), np.float32))
    with gd.get_backend("jax").scope():
        program = str(jax.make_jaxpr(lambda rows: compiled.reduce(run, 4, rows, 0, 8, *arguments))(rows))
    assert program.count("dot_general") == program.count("precision=(Precision.HIGHEST") > 0
    assert program.count("dot_general") == program.count(f"preferred_element_type={dtype}")


@pytest.fixture
def slow_card():
    """The route of a GPU with little float64, on whatever device there is."""
    backend = JaxBackend(jax.devices()[0])
    backend.on_cpu, backend.slow_float64 = False, True
    return backend


def test_cards_with_little_float64_are_known_by_their_compute_capability():
    cards = {"7.5": True, "8.0": False, "8.9": True, "9.0": False, "12.0": True, "gfx90a": False}
    assert {
        each: float32.has_slow_float64(SimpleNamespace(compute_capability=each)) for each in cards
    } == cards
    assert not float32.has_slow_float64(jax.devices("cpu")[0])


@pytest.mark.parametrize(
    ("n", "on_device", "weighted"), [(20, True, False), (70, False, True), (520, True, False)]
)
def test_float32_products_are_as_accurate_as_they_claim(slow_card, rng, n, on_device, weighted):
    # Repeated rows make every addition round the same way; the offsets need both parts of the shift.
    distinct = np.column_stack([rng.normal(1e4, 1, (3, n)).astype("f4"), rng.normal(1e13, 1, 3)])
    values = distinct.repeat(3000, axis=0)
    w, shift = rng.random(3).repeat(3000) if weighted else np.ones(9000), distinct.mean(axis=0)
    rows = Rows(values[:, :n].astype("f4"), values[:, n:], w if weighted else None)
    rows = rows.map(slow_card.to_device) if on_device else rows
    Z = np.column_stack([np.ones(3), distinct - shift])
    expected = (Z.T * w.reshape(3, -1).sum(axis=1)) @ Z
    lengths = np.sqrt(expected.diagonal())
    sums = slow_card.gram(rows, shift, rough=True)
    error = (abs(sums.products - expected[:-1]) / lengths / lengths[:-1, None]).max()
    assert 1e-9 < error < sums.rounding < 1e-4
    assert_allclose(sums.target_squares, expected[-1, -1], rtol=sums.rounding)
    assert_allclose(sums.tally, [w.sum(), 9000, 0])


@pytest.mark.parametrize(("condition", "unit"), [(10, 1), (60, 1), (1000, 1), (10, 1e25), (10, 1e-25)])
def test_a_card_with_little_float64_keeps_the_guarantee(slow_card, condition, unit):
    X, y, _ = make_table(9000, 20, "float32", condition=condition)
    X *= np.float32(unit)
    fit = gd.solve(*map(slow_card.to_device, (X, y)), backend=slow_card)
    assert scaled_error(X, fit.coef, qr_theta(X, y)[1:]) < 1e-6


def test_the_last_short_block_is_computed_only_by_the_piece_that_ends_the_rows():
    sizes = []

    def counted(xp, rows):
        jax.debug.callback(lambda: sizes.append(rows.size))
        return Projection(rows.X.sum(), rows.Y.sum())

    rows = Rows(np.ones((11, 1)), np.ones((11, 1)))
    totals = [float(compiled.reduce(counted, 4, rows, *span).outer) for span in ((0, 4), (4, 11))]
    jax.effects_barrier()
    assert (totals, sorted(sizes)) == ([4, 7], [3, 4, 4])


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
