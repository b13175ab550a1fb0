"""Time and extra memory at one size and at ten times the rows: `python -m bench.scaling [ROWS]`."""

import sys
import time
import tracemalloc

import numpy as np

import gdaccel as gd
from bench.report import markdown, number
from gdaccel.cli.workloads import Table, make_table, sweep
from gdaccel.estimators import RidgeCV

FEATURES = 11


def _take_at_random(X, *_):
    """What the hardware alone makes of random access."""
    rng = np.random.default_rng(0)
    for _ in range(len(X) // 100_000):
        X.take(rng.integers(len(X), size=10_000), axis=0)


JOBS = {
    "solve": lambda X, y, _: gd.solve(X, y),
    'solve, "batch"': lambda X, y, _: gd.solve(X, y, "batch"),
    'solve, "sgd"': lambda X, y, _: gd.solve(X, y, gd.SGD(max_epochs=1, tol=None)),
    "MiniBatchGD, stated rate": lambda *table: sweep(Table(*table), "numpy", batch_size=64),
    "gradient": gd.gradient,
    "hessian": lambda X, *_: gd.hessian(X),
    "solve + score": lambda X, y, _: gd.solve(X, y).score(X, y),
    "solve + summary, HC3": lambda X, y, _: gd.solve(X, y).summary(X, y, cov="HC3"),
    "ridge_path": lambda X, y, _: gd.ridge_path(X, y, np.geomspace(1e-4, 1, 20)),
    "RidgeCV.fit": lambda X, y, _: RidgeCV().fit(X, y),
    "Accumulator": lambda X, y, _: gd.Accumulator().update(X, y).solve(),
    "NumPy's X.take of m / 10 random rows": _take_at_random,
}


def measure(job, table):
    """The best of two calls after a first, whose peak of allocated bytes is taken."""
    job(table.X[:200_000], table.y[:200_000], table.theta)
    tracemalloc.start()
    job(*table)
    peak, times = tracemalloc.get_traced_memory()[1], []
    tracemalloc.stop()
    for _ in range(2):
        start = time.perf_counter()
        job(*table)
        times.append(time.perf_counter() - start)
    return min(times), peak


def main(rows):
    runs = []
    for size in (rows // 10, rows):
        table = make_table(size, FEATURES, "float32")
        runs.append([measure(job, table) for job in JOBS.values()])
    lines = [
        [f"`{name}`", number(1000 * short), number(1000 * long), f"{long / short:.1f}×"]
        + [f"{peak / 1e6:.1f}" for peak in (few, many)]
        for name, (short, few), (long, many) in zip(JOBS, *runs, strict=True)
    ]
    sizes = [f"{size / 1e6:g}M" for size in (rows // 10, rows)]
    headings = [
        f"× {FEATURES} float32",
        *(f"{size}, ms" for size in sizes),
        "ratio",
        *(f"{size}, MB" for size in sizes),
    ]
    return markdown(headings, lines)


if __name__ == "__main__":
    print(main(int(sys.argv[1]) if sys.argv[1:] else 350_000_000))
