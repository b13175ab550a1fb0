"""The JAX backend beside the plain jitted formulas, on JAX's default device."""

import pytest

import gdaccel as gd
from bench import peers
from bench.harness import QUICK, assert_is_gradient, assert_near_truth, measure, rows_for, shared_table

pytest.importorskip("jax")


@pytest.mark.parametrize("contender", ["gdaccel", "JAX"])
@pytest.mark.parametrize("job", ["normal equation", "one gradient"])
@pytest.mark.parametrize("n", [16] if QUICK else [1, 2, 16, 100, 1000])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_jax_backend(benchmark, dtype, n, job, contender):
    table = shared_table(rows_for(n, dtype), n, dtype)
    if contender == "JAX":
        run = (peers.jax_normal if job == "normal equation" else peers.jax_gradient)(table)
    else:
        X, y, theta = table.on(gd.get_backend("jax"))
        run = (
            (lambda: gd.solve(X, y).coef)
            if job == "normal equation"
            else (lambda: gd.gradient(X, y, theta)[1:])
        )
    result = measure(benchmark, run, table, work=f"JAX backend: {job}", contender=contender)
    if job == "normal equation":
        assert_near_truth(result, table, slack=0.05, contender=contender)
    else:
        assert_is_gradient(result, table, contender)
