"""With `autodiff=True`, and in `check_gradient`, gradients really come from `jax.grad`.

The formulas give the same numbers, so agreement shows nothing. Here `jax.grad` is made to return twice the
gradient, and the results must change to match.
"""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.backends import portable
from gdaccel.backends.jax import compiled, differentiated, narrow
from gdaccel.backends.jax.backend import JaxBackend

# Either side of the widest rows that have a formula of their own, and several targets.
SHAPES = [(1, 1), (narrow.WIDEST_GRADIENT - 2, 1), (narrow.WIDEST_GRADIENT - 1, 1), (300, 2)]
SOLVERS = [gd.BatchGD, gd.MiniBatchGD, gd.SGD]


def forget_traces():
    for program in (*vars(compiled).values(), *vars(differentiated).values()):
        if hasattr(program, "clear_cache"):
            program.clear_cache()


@pytest.fixture
def patch(monkeypatch):
    """A jitted program keeps the functions that it was traced with."""
    forget_traces()
    yield monkeypatch.setattr
    forget_traces()


@pytest.fixture
def doubled_grad(patch):
    grad = jax.grad

    def doubled(function, has_aux=False):
        def twice(theta):
            result = function(theta)
            return (2 * result[0], result[1]) if has_aux else 2 * result

        return grad(twice, has_aux=has_aux)

    patch(jax, "grad", doubled)


def table(rng, n, k):
    return rng.random((320, n)) / n, rng.standard_normal((320, k)), rng.random(320)


@pytest.mark.parametrize(("n", "k"), SHAPES)
def test_the_gradient_check_uses_jax_grad_on_one_side_only(rng, doubled_grad, n, k):
    (X, Y, w), theta = table(rng, n, k), rng.standard_normal((n + 1, k))
    Z = np.column_stack([np.ones(len(X)), X])
    expected = (Z.T * w) @ (Z @ theta - Y) / w.sum() + 0.1 * np.vstack([0 * theta[0], theta[1:]])
    backend = gd.get_backend("jax", autodiff=True)
    check = gd.check_gradient(X, Y, theta, sample_weight=w, l2=0.1, backend=backend)
    assert_allclose(check.analytic, expected, rtol=1e-9)
    assert_allclose(check.autodiff, 2 * expected, rtol=1e-9)
    assert not check.ok


def assert_steps_are_doubled(X, Y, w, backend, kind, **settings):
    def path(rate, backend):
        solver = kind(learning_rate=rate, max_epochs=2, tol=None, **settings)
        return gd.solve(X, Y, solver, sample_weight=w, backend=backend).history.theta

    assert_allclose(path(0.01, backend), path(0.02, "numpy"), rtol=1e-9)


@pytest.mark.parametrize(("n", "k"), SHAPES)
def test_every_step_at_a_stated_rate_comes_from_jax_grad(rng, doubled_grad, n, k):
    for kind in SOLVERS:
        assert_steps_are_doubled(*table(rng, n, k), gd.get_backend("jax", autodiff=True), kind)


def test_so_do_the_steps_on_a_gpu_and_batches_larger_than_a_block(rng, doubled_grad):
    backend = JaxBackend(jax.devices()[0], autodiff=True)
    backend.on_cpu, backend.block_values = False, 1000
    for batch_size in (1, 320):
        assert_steps_are_doubled(*table(rng, 3, 1), backend, gd.MiniBatchGD, batch_size=batch_size)


@pytest.mark.parametrize(("n", "k"), SHAPES[1:3])
def test_descent_at_the_automatic_rate_needs_no_formula(rng, patch, n, k):
    X, Y, w = table(rng, n, k)

    def paths(backend):
        solvers = (kind(max_epochs=2, tol=None) for kind in SOLVERS)
        return [gd.solve(X, Y, each, sample_weight=w, l2=0.1, backend=backend).theta for each in solvers]

    expected = paths("numpy")
    for name in ("gradient", "batch_gradient", "chained_updates"):
        patch(portable, name, None)
    patch(narrow, "gradient", None)
    assert_allclose(paths(gd.get_backend("jax", autodiff=True)), expected, rtol=1e-8)
