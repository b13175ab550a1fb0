"""gdaccel's NumPy backend beside its peers, on host data."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import gdaccel as gd
from bench import peers
from bench.harness import QUICK, assert_is_gradient, assert_near_truth, measure, rows_for, shared_table
from gdaccel.cli.workloads import Table, descend, sweep
from tests.datasets import flights

WIDTHS = [2, 50] if QUICK else [1, 2, 8, 16, 50, 100, 256, 1000]
GRID = [
    (n, dtype, order)
    for dtype, n, order in product(["float64", "float32"], WIDTHS, "C" if QUICK else "CF")
    if n > 1 or order == "C"
]
# The peers take tens of seconds for each of these cases, hence fewer shapes.
LOOPED = [(16, "float64", "C")] + ([] if QUICK else [(100, "float32", "C"), (50, "float64", "F")])
SHUFFLED = LOOPED + ([] if QUICK else [(8, "float64", "C"), (1000, "float64", "C"), (256, "float32", "F")])


def cases(shapes, contenders):
    """Ordered so that a table is made once for all its contenders."""
    return pytest.mark.parametrize(
        ("shape", "contender"),
        [
            pytest.param(shape, name, id="-".join(map(str, (*shape, name))))
            for shape in shapes
            for name in contenders
        ],
    )


def table_of(shape, **options):
    return shared_table(rows_for(*shape[:2]), *shape, **options)


def for_stated_rates(shape):
    """A step costs the same on any columns, but only on independent ones do a few steps reach the truth."""
    return table_of(shape, independent=True)


NORMAL = {
    "gdaccel": lambda table: lambda: gd.solve(table.X, table.y).coef,
    "NumPy": peers.numpy_normal,
    "JAX": peers.jax_normal,
    "intelex": peers.intelex_normal,
    "Ridge": peers.ridge_normal,
}


@cases(GRID, NORMAL)
def test_normal_equation(benchmark, shape, contender):
    table = table_of(shape)
    coef = measure(benchmark, NORMAL[contender](table), table, work="normal equation", contender=contender)
    assert_near_truth(coef, table, slack=0 if contender == "gdaccel" else 0.05, contender=contender)


GRADIENT = {
    "gdaccel": lambda table: lambda: gd.gradient(table.X, table.y, table.theta)[1:],
    "NumPy": peers.numpy_gradient,
    "JAX": peers.jax_gradient,
}


@cases(GRID, GRADIENT)
def test_gradient(benchmark, shape, contender):
    table = table_of(shape)
    gradient = measure(benchmark, GRADIENT[contender](table), table, work="one gradient", contender=contender)
    assert_is_gradient(gradient, table, contender)


STEPS = 100 if QUICK else 1000
DESCENT = {
    "gdaccel": lambda table, steps: lambda: descend(table, "numpy", steps=steps, precompute=True).coef,
    "NumPy": peers.numpy_descent,
}


@cases(LOOPED[:2], DESCENT)
def test_batch_descent(benchmark, shape, contender):
    table = for_stated_rates(shape)
    run, passes = DESCENT[contender](table, STEPS), 2 if contender == "gdaccel" else STEPS
    work = "1,000 batch steps, precomputed"
    assert_near_truth(
        measure(benchmark, run, table, work=work, contender=contender, passes=passes), table, 1e-3
    )


EPOCHS = {
    "gdaccel": lambda table, size, epochs: lambda: sweep(table, "numpy", batch_size=size, epochs=epochs).coef,
    "scikit-learn": peers.sklearn_epochs,
    "JAX": peers.jax_epochs,
}


@cases([(*shape, size) for shape in SHUFFLED for size in (1, 32, 1024)], EPOCHS)
def test_shuffled_epochs(benchmark, shape, contender):
    *layout, size = shape
    if contender == "scikit-learn" and size > 1:
        pytest.skip("scikit-learn has no mini-batches; its batch-1 time stands for every size")
    table = for_stated_rates(tuple(layout))
    run = EPOCHS[contender](table, size, 5)
    coef = measure(
        benchmark, run, table, work="five shuffled epochs", contender=contender, passes=5, batch_size=size
    )
    assert_near_truth(coef, table, slack=0.1)


@pytest.mark.parametrize("contender", ["gdaccel", "scikit-learn"])
def test_default_sgd_on_flights(benchmark, contender):
    frame = flights().select_dtypes("number").dropna()[: 5000 if QUICK else None]
    X, y = np.ascontiguousarray(frame.drop(columns="arr_delay"), dtype=float), frame["arr_delay"].to_numpy()
    run = partial(gd.solve, X, y, "sgd") if contender == "gdaccel" else peers.scaled_sgd(X, y)
    model = measure(benchmark, run, Table(X, y, None), work="default SGD, flights", contender=contender)
    excess = np.mean((model.predict(X) - y) ** 2) / 2 / gd.solve(X, y).loss - 1
    benchmark.extra_info["excess"] = excess
    assert excess < (1e-3 if contender == "gdaccel" else np.inf)


@cases([shape for shape in GRID if shape[0] in (2, 16, 100, 1000)], ["gdaccel", "NumPy", "scikit-learn"])
def test_predict(benchmark, shape, contender):
    table = table_of(shape)
    X, few = table.X, slice(2000)
    if contender == "NumPy":
        beta = table.theta[1:].astype(X.dtype)
        run = lambda: X @ beta + 4  # noqa: E731
    elif contender == "gdaccel":
        run = partial(gd.solve(X[few], table.y[few]).predict, X)
    else:
        model = pytest.importorskip("sklearn.linear_model").Ridge(alpha=1e-9)
        run = partial(model.fit(X[few], table.y[few]).predict, X)
    predictions = measure(benchmark, run, table, work="predict", contender=contender)
    assert np.std(predictions[-1000:] - table.y[-1000:]) < 0.2


SMALL = {
    "normal equation": (NORMAL["gdaccel"], peers.sklearn_normal),
    "1,000 batch steps": tuple(partial(DESCENT[name], steps=1000) for name in ("gdaccel", "NumPy")),
    "200 epochs of batch 20": (
        lambda table: EPOCHS["gdaccel"](table, 20, 200),
        lambda table: peers.numpy_epochs(table, 20, 200),
    ),
    "50 epochs of SGD": (
        lambda table: EPOCHS["gdaccel"](table, 1, 50),
        lambda table: peers.numpy_epochs(table, 1, 50),
    ),
}


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("job", SMALL)
def test_a_hundred_rows(benchmark, job, ours):
    table = shared_table(100, 1, "float64", independent=True)
    contender = "gdaccel" if ours else "scikit-learn" if job == "normal equation" else "NumPy"
    coef = measure(benchmark, SMALL[job][not ours](table), table, work=f"100 × 1: {job}", contender=contender)
    assert_near_truth(coef, table, slack=0.05)


def awkward(table, kind):
    """solve's arguments, with the same rows in a less convenient form."""
    X, y = table.X, table.y
    if kind == "weights":
        return X, y, {"sample_weight": np.random.default_rng(0).uniform(0.5, 1.5, len(y))}
    if kind == "four targets":
        return X, np.column_stack([y] * 4), {}
    if kind == "columns of a wider array":
        return np.column_stack([X, y])[:, :-1], y, {}
    if kind == "every second row":
        return np.repeat(X, 2, axis=0)[::2], y, {}
    if kind == "unaligned":
        shifted = np.empty(X.nbytes + 1, dtype=np.uint8)[1:].view(X.dtype).reshape(X.shape)
        shifted[:] = X
        return shifted, y, {}
    if kind == "big-endian":
        return X.astype(">f8"), y, {}
    if kind == "Polars frame":
        return pytest.importorskip("polars").DataFrame(np.asfortranarray(X)), y, {}
    return X, y, {}


FORMS = [
    "plain",
    "weights",
    "four targets",
    "columns of a wider array",
    "every second row",
    "unaligned",
    "big-endian",
    "Polars frame",
]


@pytest.mark.parametrize("form", FORMS)
def test_awkward_forms(benchmark, form):
    table = table_of((37, "float64", "C"))
    X, y, options = awkward(table, form)
    fit = measure(benchmark, lambda: gd.solve(X, y, **options), table, work="forms", contender=form)
    assert_near_truth(fit.coef.reshape(37, -1)[:, 0], table)
