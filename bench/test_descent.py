"""Automatic descent, run to its default tolerance, beside the normal equation and the bare formula."""

from functools import cache

import pytest

import gdaccel as gd
from bench import peers
from bench.harness import QUICK, assert_near_truth, measure, shared_table

SHAPES = (
    [(4000, 160, "float64", "C")]
    if QUICK
    else [
        (400_000, 200, "float32", "C"),
        (50_000, 500, "float64", "C"),
        (500_000, 500, "float32", "C"),
        (50_000, 1000, "float32", "C"),
        (250_000, 1000, "float32", "C"),
        (100_000, 1000, "float64", "F"),
        (100_000, 2000, "float32", "C"),
    ]
)
TOLERANCE = {"batch": 1e-8, "minibatch": 5e-4, "sgd": 5e-4}
CONTENDERS = ["gdaccel", "NumPy", "gdaccel normal"]


@cache
def least_loss(shape):
    table = shared_table(*shape)
    return gd.solve(table.X, table.y, "normal").loss


@pytest.mark.parametrize(
    ("shape", "solver", "contender"),
    [
        pytest.param(shape, solver, name, id="-".join(map(str, (*shape, solver, name))))
        for shape in SHAPES
        for solver in TOLERANCE
        for name in CONTENDERS
        if name != "gdaccel normal" or solver == "batch"
    ],
)
def test_to_its_tolerance(benchmark, shape, solver, contender):
    table = shared_table(*shape)
    labels = {"work": f"default {solver} to its tolerance", "contender": contender}
    if contender == "NumPy":
        coef = measure(benchmark, peers.numpy_normal(table), table, **labels)
        assert_near_truth(coef, table, slack=0.05, contender=contender)
        return
    chosen = solver if contender == "gdaccel" else "normal"
    fit = measure(benchmark, lambda: gd.solve(table.X, table.y, chosen, progress=False), table, **labels)
    benchmark.extra_info["epochs"] = fit.epochs
    assert fit.converged
    assert fit.loss == pytest.approx(least_loss(shape), rel=TOLERANCE[solver])
