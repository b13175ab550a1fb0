"""Every solver on every backend and device, with the data already there; and how time grows with the rows."""

import time

import numpy as np
import pytest

import gdaccel as gd
from bench.harness import QUICK, assert_near_truth, measure, rows_for, shared_table
from gdaccel.backends import every_backend
from gdaccel.cli.workloads import JOBS

each_backend = pytest.mark.parametrize("backend", every_backend(), ids=lambda backend: backend.describe())


def placed_on(backend, table):
    start = time.perf_counter()
    placed = table.on(backend)
    return placed, {"contender": backend.describe(), "transfer_seconds": time.perf_counter() - start}


@each_backend
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_solvers(benchmark, backend, job, dtype):
    # Only on independent columns do a few steps at a stated rate reach the truth.
    table = shared_table(rows_for(16, "float64"), 16, dtype, independent=job != "normal equation")
    placed, recorded = placed_on(backend, table)
    passes = 11 if "per pass" in job else 1
    result = measure(
        benchmark,
        lambda: JOBS[job].run(placed, backend),
        placed,
        work=f"backends: {job}",
        passes=passes,
        **recorded,
    )
    if job == "one gradient":
        assert np.linalg.norm(result) < 10 / np.sqrt(len(table.y))
    else:
        assert_near_truth(result, table, slack=0.4 if "per pass" in job else 0.1)


@each_backend
@pytest.mark.parametrize("rows", [10**power for power in range(3, 5 if QUICK else 9)])
def test_scaling(benchmark, backend, rows):
    table = shared_table(rows, 8, "float32")
    placed, recorded = placed_on(backend, table)
    fit = measure(
        benchmark, lambda: gd.solve(placed.X, placed.y, backend=backend), placed, work="scaling", **recorded
    )
    assert_near_truth(fit.coef, table)
