"""Run by test_shards.py in a process that has four JAX devices."""

import concurrent.futures.thread

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel import autodiff
from gdaccel.backends.jax.backend import JaxBackend
from tests import strict_jax
from tests.oracles import objective, qr_theta, textbook_descent


def placed(array, *spec, kind=AxisType.Explicit):
    mesh = jax.make_mesh((2, 2), ("i", "j"), axis_types=(kind, kind), devices=jax.devices("cpu"))
    with jax.enable_x64(True):
        return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*spec)))


def by_rows(*arrays):
    return [placed(array, ("i", "j")) for array in arrays]


@pytest.fixture
def data(rng):
    X = rng.normal(1e6, 2, (400, 4))
    return X, (X - 1e6) @ [1, -2, 3, 0.5] + rng.normal(4, 1, 400)


def test_descent_from_a_sketch_of_the_shards(data, monkeypatch):
    best = objective(*data, qr_theta(*data))
    monkeypatch.setattr("gdaccel.solvers.descent.sketch._FEATURES_PER_TARGET", 0)
    monkeypatch.setattr("gdaccel.solvers.problem.measure_moments", None)
    X, y = by_rows(*data)
    with strict_jax.settings():
        assert gd.solve(X, y, "batch").loss == pytest.approx(best, rel=1e-8)


def test_each_device_reads_its_own_buffer(data, monkeypatch):
    (X, y), seen, gram = by_rows(*data), set(), JaxBackend.gram

    def watched(backend, rows, *arguments, **options):
        seen.add((backend.device, rows.X.unsafe_buffer_pointer()))
        return gram(backend, rows, *arguments, **options)

    monkeypatch.setattr(JaxBackend, "gram", watched)
    fit = gd.solve(X, y)
    assert seen == {(shard.device, shard.data.unsafe_buffer_pointer()) for shard in X.addressable_shards}
    assert len(seen) == 4
    assert_allclose(fit.theta, qr_theta(*data))
    assert fit.backend == "jax"
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize("spec", [(("j", "i"),), ("i",), ("i", "j"), (None, ("i", "j")), ()])
def test_any_sharding_fits_and_predicts_in_kind(data, spec, kind):
    X = placed(data[0], *spec, kind=kind)
    fit = gd.solve(X, placed(data[1], "j", kind=kind))
    assert_allclose(fit.theta, qr_theta(*data))
    predicted = fit.predict(X)
    assert predicted.sharding == placed(data[1], *spec[:1], kind=kind).sharding
    assert_allclose(np.asarray(predicted), data[0] @ fit.coef + fit.intercept, atol=1e-8)


def test_a_mesh_of_one_device(data):
    sharding = NamedSharding(jax.make_mesh((1,), ("i",), devices=jax.devices()[2:3]), PartitionSpec("i"))
    with jax.enable_x64(True):
        X, y = jax.device_put(data, sharding)
        plain = jax.device_put(data[0], jax.devices()[2])
    for features in (X, plain):
        fit = gd.solve(features, y)
        assert_allclose(fit.theta, qr_theta(*data))
    assert fit.predict(X).sharding == sharding


def test_under_a_current_mesh(data):
    X, y = by_rows(*data)
    with jax.set_mesh(X.sharding.mesh):
        fit = gd.solve(X, y)
        predicted = fit.predict(X)
        assert gd.solve(X, y, "minibatch").converged
        assert jax.sharding.get_abstract_mesh() == X.sharding.mesh.abstract_mesh
    assert_allclose(np.asarray(predicted), data[0] @ fit.coef + fit.intercept, atol=1e-8)
    assert_allclose(fit.theta, qr_theta(*data))


def test_host_targets_weights_and_another_backend(data, rng):
    (X, y), w = data, rng.integers(0, 3, 400)
    w[:100] = 0
    truth = qr_theta(X.repeat(w, axis=0), y.repeat(w))
    for backend in ("auto", "numpy"):
        assert_allclose(gd.solve(*by_rows(X), y, sample_weight=w, backend=backend).theta, truth)
    assert_allclose(gd.Accumulator().update(*by_rows(X, y, w)).solve().theta, truth)


def test_descent(data):
    least = objective(*data, qr_theta(*data))
    for solver in ("batch", "minibatch"):
        assert objective(*data, gd.solve(*by_rows(*data), solver).theta) == pytest.approx(least, rel=1e-3)
    X, y = data[0] - 1e6, data[1]
    solver = gd.SGD(learning_rate=0.01, sampling="cyclic", max_epochs=2, tol=None)
    path = textbook_descent(X, y, 0.01, [np.arange(400)] * 2, 1)
    assert_allclose(gd.solve(*by_rows(X, y), solver).history.theta, path, rtol=1e-10)
    assert_allclose(gd.hessian(*by_rows(X)), X.T @ X / 400)


def test_bad_input_is_named(data):
    X, y = data
    with pytest.raises(ValueError, match="X has 400 rows but y has 404"):
        gd.solve(*by_rows(X, np.ones(404)))
    X[399, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in row 399, column 1"):
        gd.solve(*by_rows(X, y))


def test_unsharded_rows_under_the_callers_mesh(data):
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",))):
        assert_allclose(gd.solve(*data, backend="jax").theta, qr_theta(*data), rtol=1e-8)


@pytest.mark.parametrize("call", ["sgd", "predict", "cluster", "folds"])
def test_strict_settings(call):
    strict_jax.assert_unaffected(call, lambda array: placed(array, "i"))


def test_after_the_main_thread_has_ended(data, monkeypatch):
    monkeypatch.setattr(concurrent.futures.thread, "_shutdown", True)
    assert_allclose(gd.solve(*by_rows(*data)).theta, qr_theta(*data))


def test_the_traced_solve_takes_sharded_rows(data):
    X, y = by_rows(*data)
    with jax.enable_x64(True):
        assert_allclose(autodiff.solve(X, y)[0], qr_theta(*data)[1:])
        with jax.set_mesh(X.sharding.mesh):
            slope = jax.grad(lambda y: autodiff.solve(X, y)[0].sum())(y)
        assert_allclose(slope, np.linalg.pinv(data[0] - data[0].mean(axis=0)).sum(axis=0), atol=1e-10)
