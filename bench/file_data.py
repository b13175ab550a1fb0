"""Writes tables with a planted answer, a part at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

PART_ROWS = 500_000
NOISE = 0.1


def planted(features):
    return np.append(4.0, np.linspace(-2, 3, features))


def write_table(path, rows, features, decimals=None):
    """Columns x0, x1, … and y, as Parquet or CSV by the name's ending."""
    rng, theta = np.random.default_rng(0), planted(features)
    schema = pa.schema((name, pa.float64()) for name in [*(f"x{j}" for j in range(features)), "y"])
    open_writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with open_writer(path, schema) as writer:
        for first in range(0, rows, PART_ROWS):
            X = rng.standard_normal((features, min(PART_ROWS, rows - first)))
            y = theta[0] + theta[1:] @ X + NOISE * rng.standard_normal(X.shape[1])
            columns = [*X, y] if decimals is None else [each.round(decimals) for each in (*X, y)]
            writer.write_table(pa.table(columns, schema=schema))
    return path


def check_theta(theta, rows):
    """Within six standard errors."""
    np.testing.assert_allclose(theta, planted(len(theta) - 1), rtol=0, atol=6 * NOISE / rows**0.5)
