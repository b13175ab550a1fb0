"""The traced solve beside `jnp.linalg.lstsq`, both jitted: alone, and with a gradient for X and y."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.harness import QUICK
from gdaccel.autodiff import solve

# Three axes mean a batch of problems under `vmap`.
SHAPES = [(1_000_000, 2), (200_000, 16), (50_000, 100), (5000, 500), (1000, 64, 8), (1000, 10)]


def ours(X, y):
    return solve(X, y)[0]


def lstsq(X, y):
    # The default cutoff grows with the rows, and would drop real directions in float32.
    return jnp.linalg.lstsq(jnp.pad(X, ((0, 0), (1, 0)), constant_values=1), y, rcond=1e-6)[0][1:]


def problem(shape, dtype):
    """X, y, the fit's coefficients, and the gradient of their sum for y."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    y = X.sum(axis=-1) + 4 + rng.standard_normal(shape[:-1])
    centred = X - X.mean(axis=-2, keepdims=True)
    inverse = np.linalg.inv(centred.mT @ centred)
    coef, pull = inverse @ (centred.mT @ y[..., None]), centred @ inverse.sum(axis=-1, keepdims=True)
    return jnp.asarray(X.astype(dtype)), jnp.asarray(y.astype(dtype)), coef[..., 0], pull[..., 0]


@pytest.mark.parametrize("contender", ["gdaccel", "jnp lstsq"])
@pytest.mark.parametrize("job", ["forward", "backward"])
@pytest.mark.parametrize("shape", [(2000, 8)] if QUICK else SHAPES, ids=lambda s: "x".join(map(str, s)))
@pytest.mark.parametrize("dtype", ["float32"] if QUICK else ["float32", "float64"])
def test_autodiff(benchmark, dtype, shape, job, contender):
    fit = ours if contender == "gdaccel" else lstsq
    fit = jax.vmap(fit) if len(shape) == 3 else fit
    program = jax.jit(fit if job == "forward" else jax.grad(lambda X, y: fit(X, y).sum(), (0, 1)))
    benchmark.group = f"traced solve, {job} {shape} {dtype}"
    with jax.enable_x64(dtype == "float64"):
        X, y, coef, pull = problem(shape, dtype)
        rounds = 1 if QUICK else 5 if X.size > 200_000 else 100
        result = benchmark.pedantic(
            lambda: jax.block_until_ready(program(X, y)), rounds=rounds, warmup_rounds=1
        )
    work = f"autodiff, {job}" + f", {shape[0]:,} under vmap" * (len(shape) == 3)
    benchmark.extra_info.update(
        work=work, contender=contender, rows=shape[-2], features=shape[-1], dtype=dtype, order="C"
    )
    found, truth = (result, coef) if job == "forward" else (result[1], pull)
    assert np.linalg.norm(np.asarray(found) - truth) < 1e-2 * np.linalg.norm(truth)
