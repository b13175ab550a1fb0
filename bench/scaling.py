"""Ten times the rows, folds, groups or targets: `python -m bench.scaling [ROWS]` prints time and memory."""

import sys
import timeit
import tracemalloc
from functools import partial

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


def _counted_jobs():
    """Each takes a count of what it names. Dependent indicators are the hard case."""
    rng, m, l2s = np.random.default_rng(0), 60_000, np.geomspace(1e-6, 1, 20)
    X = np.hstack([np.eye(levels)[rng.integers(levels, size=m)] for levels in (5, 12, 40)])
    Y = np.asfortranarray(X @ rng.standard_normal((X.shape[1], 600)) + rng.standard_normal((m, 600)))
    y, narrow = Y[:, 0], make_table(m, 5).X
    return {
        "folds of `ridge_path`": lambda count: gd.ridge_path(X, y, l2s, cv=count),
        "folds of `lasso_path`": lambda count: gd.lasso_path(X, y, 20, cv=count),
        "penalties of `ridge_path`": lambda count: gd.ridge_path(X, y, np.geomspace(1e-6, 1, count)),
        "groups of 100 rows": lambda count: gd.solve_groups(
            narrow[: 100 * count], y[: 100 * count], np.arange(100 * count) % count
        ),
        "targets of `solve`": lambda count: gd.solve(X, Y[:, :count]),
        "targets of SGD": lambda count: gd.solve(X, Y[:, :count], "sgd"),
        "targets of `ridge_path`": lambda count: gd.ridge_path(X, Y[:, :count], l2s),
        "targets of `tune_ridge`": lambda count: gd.tune_ridge(X, Y[:, :count], m * l2s, per_target=True),
    }


def by_count():
    lines = []
    for name, job in _counted_jobs().items():
        short, long = (min(timeit.repeat(partial(job, count), number=1, repeat=3)) for count in (60, 600))
        lines.append([name, number(1000 * short), number(1000 * long), f"{long / short:.1f}×"])
    return markdown(["count of", "60, ms", "600, ms", "ratio"], lines)


def measure(job, table):
    """The best of two calls after a first, whose peak of allocated bytes is taken."""
    job(table.X[:200_000], table.y[:200_000], table.theta)
    tracemalloc.start()
    job(*table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(timeit.repeat(partial(job, *table), number=1, repeat=2)), peak


def by_rows(rows):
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
    print(by_count(), by_rows(int(sys.argv[1]) if sys.argv[1:] else 350_000_000), sep="\n\n")
