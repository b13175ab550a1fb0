"""A fit from a file, against only reading that file, and against pandas with scikit-learn."""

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
    ("csv, 4 decimals", 4_000_000, 8),
    ("csv, 4 decimals", 400_000, 100),
]
CASES = [("parquet", 200_000, 8), ("csv", 50_000, 8)] if QUICK else FULL
ROUNDS = 1 if QUICK else 3


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "{}-{}x{}".format(*case))
def table(request, tmp_path_factory):
    form, rows, features = request.param
    suffix, _, rounded = form.partition(",")
    path = tmp_path_factory.mktemp("files") / f"rows.{suffix}"
    yield write_table(path, rows, features, 4 if rounded else None), form, rows, features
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


CONTENDERS = {
    "gdaccel": fit,
    "PyArrow, reading only": pyarrow_scan,
    "pandas + scikit-learn": pandas_and_sklearn,
}


@pytest.mark.parametrize("contender", CONTENDERS)
def test_fit_from_a_file(benchmark, table, contender):
    path, form, rows, features = table
    result = benchmark.pedantic(CONTENDERS[contender], (path,), rounds=ROUNDS, warmup_rounds=1)
    shape = {"rows": rows, "features": features, "dtype": "float64", "order": ""}
    benchmark.extra_info.update(work=f"file, {form}", contender=contender, **shape)
    if contender.endswith("reading only"):
        assert result == rows
    else:
        check_theta(result, rows)
