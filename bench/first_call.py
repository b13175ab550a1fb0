"""What a new process pays: `python -m bench.first_call`."""

import os
import subprocess
import sys
import tempfile

from bench.report import markdown

PROGRAM = """
import time
start = time.perf_counter()
import numpy as np, gdaccel as gd
X = np.random.default_rng(0).random(({rows}, 12))
y = X.sum(axis=1) + np.sin(np.arange(len(X)))
{call}
print(time.perf_counter() - start)
"""
CALLS = [
    "gd.solve(X, y)",
    "gd.solve(X[:, 0].copy(), y)",
    'gd.solve(X, y, "batch")',
    'gd.solve(X, y, "sgd")',
    "gd.gradient(X, y, np.ones(12))",
    'gd.solve(X, y).summary(X, y, cov="HC3")',
    "gd.ridge_path(X, y, [0.1, 1])",
    "gd.Accumulator().update(X, y).solve()",
    'gd.solve(X, y, backend="jax")',
    "from gdaccel.estimators import Ridge; Ridge().fit(X, y)",
    "from sklearn.linear_model import Ridge; Ridge().fit(X, y)",
]


def seconds(rows, call, cache):
    command = [sys.executable, "-c", PROGRAM.format(rows=rows, call=call)]
    return f"{float(subprocess.check_output(command, env={**os.environ, 'NUMBA_CACHE_DIR': cache})):.2f}"


def row(call):
    with tempfile.TemporaryDirectory() as cache:
        return [f"`{call}`", *(seconds(rows, call, cache) for rows in (100, 1_000_000, 1_000_000))]


if __name__ == "__main__":
    headings = ["seconds, with the import", "100 × 12", "1,000,000 × 12, empty cache", "filled cache"]
    print(markdown(headings, map(row, CALLS)))
