"""A fit from a file, against only reading that file, and against pandas with scikit-learn."""

import time

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LinearRegression

import gdaccel as gd
from bench.file_data import check_theta, write_table
from bench.harness import QUICK

FULL = [
    ("parquet", 20_000_000, 2),
    ("parquet", 10_000_000, 8),
    ("parquet", 1_000_000, 100),
    ("csv", 2_000_000, 8),
]
CASES = [("parquet", 200_000, 8), ("csv", 50_000, 8)] if QUICK else FULL
ROUNDS = 1 if QUICK else 5


@pytest.fixture(params=CASES, ids=lambda case: "{}-{}x{}".format(*case))
def table(request, tmp_path):
    suffix, rows, features = request.param
    path = write_table(tmp_path / f"rows.{suffix}", rows, features)
    yield path, rows
    path.unlink()


def fit(path):
    return gd.solve(gd.scan(path, target="y")).theta


def pyarrow_scan(path):
    if path.suffix == ".csv":
        return pyarrow.csv.read_csv(path).num_rows
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        return sum(map(len, file.iter_batches(1 << 16)))


def pandas_and_sklearn(path):
    frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    target = frame.pop("y")
    model = LinearRegression().fit(frame, target)
    return np.append(model.intercept_, model.coef_)


def best_time(run, path, rounds):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        result = run(path)
        times.append(time.perf_counter() - start)
    return min(times), result


def test_fit_from_a_file(benchmark, table):
    path, rows = table
    seconds = {}
    theta = benchmark.pedantic(fit, (path,), rounds=ROUNDS, warmup_rounds=1)
    check_theta(theta, rows)
    seconds["pyarrow_scan"], count = best_time(pyarrow_scan, path, ROUNDS)
    assert count == rows
    seconds["pandas_and_sklearn"], peers_theta = best_time(pandas_and_sklearn, path, min(ROUNDS, 2))
    np.testing.assert_allclose(theta, peers_theta, atol=1e-10)
    benchmark.extra_info.update(seconds)
    if QUICK or benchmark.disabled:
        return
    own = benchmark.stats.stats.min
    print(f"\nfit {own:.3f} s;", "; ".join(f"{name} {value:.3f} s" for name, value in seconds.items()))
    if path.suffix == ".parquet":
        assert 3 * own < seconds["pandas_and_sklearn"]
