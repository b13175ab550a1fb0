"""The sketch pass, the sweeps that use it, and descent that is preconditioned by it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.cli.workloads import make_table
from gdaccel.core.buckets import Buckets
from gdaccel.core.order import RowOrder
from gdaccel.core.rows import Rows
from gdaccel.core.updates import Updates
from gdaccel.solvers import problem
from gdaccel.solvers.descent import sketch

TOLERANCE = {"batch": 1e-8, "minibatch": 5e-4, "sgd": 5e-4}
each_solver = pytest.mark.parametrize("solver", TOLERANCE)


@pytest.fixture
def narrow_sketches(monkeypatch):
    monkeypatch.setattr(sketch, "_FEATURES_PER_TARGET", 0)


@pytest.fixture
def no_gram(monkeypatch):
    """Returns a function that makes any later Gram matrix of all the rows fail."""
    return lambda: monkeypatch.setattr(problem, "measure_moments", None)


def assert_optimal(fit, solver, best):
    assert fit.converged
    assert_allclose(fit.loss, best, rtol=TOLERANCE[solver])
    assert (np.diff(fit.history.loss, axis=0) <= 0).all()


@pytest.mark.parametrize(("order", "weighted"), [("C", True), ("F", False)])
def test_the_pass_equals_its_definition(backend, rng, order, weighted):
    m, n = 333, 11
    X, Y = np.asarray(rng.normal(5, 1, (m, n)), order=order), rng.standard_normal((m, 2))
    w, shift, buckets = rng.random(m) if weighted else None, rng.normal(5, 1, n + 2), Buckets.deal(m, 4)
    terms = np.column_stack([X - shift[:n], np.ones(m), Y - shift[n:]])
    sums = np.zeros((buckets.size, n + 3))
    for row, term in enumerate(terms):
        bucket = (row - buckets.turns[row // buckets.size]) % buckets.size
        sums[bucket] += buckets.signs[row] * term * (w[row] ** 0.5 if weighted else 1)
    gram = backend.sketch(Rows(X, Y, w), shift, 4)
    assert_allclose(gram.products[1:, 1:], sums[:, : n + 1].T @ sums, rtol=1e-11, atol=1e-10)
    assert_allclose(gram.target_squares, (sums[:, n + 1 :] ** 2).sum(axis=0), rtol=1e-11)


@pytest.mark.parametrize("kind", ["deflated", "triangular"])
def test_preconditioned_sweeps_equal_a_loop(backend, rng, kind):
    m, n, batch = 110, 37, 1 if kind == "deflated" else 36
    X, Y, w, shift = rng.normal(5, 1, (m, n)), rng.standard_normal((m, 2)), rng.random(m), rng.normal(5, 1, n)
    if kind == "deflated":
        basis, deflation = rng.random(n), np.linalg.qr(rng.standard_normal((n, 5)))[0] * rng.random(5)
        whole = basis[:, None] * (np.eye(n) - deflation @ deflation.T)
    else:
        whole = basis = np.triu(rng.standard_normal((n, n)) / 6).astype(np.float32)
        deflation = None
    order, rates = RowOrder.draw("shuffle", m, rng), rng.random(-(-m // batch)) / 100
    expected = theta = rng.standard_normal((n + 1, 2))
    decay, Z = rng.random(theta.shape), np.column_stack([np.ones(m), (X - shift) @ whole])
    for number, rate in enumerate(rates):
        own = order.listed[number * batch :][:batch]
        pull = 1.5 * Z[own].T @ (w[own, None] * (Z[own] @ expected - Y[own])) / len(own)
        expected = expected - rate * (pull + decay * expected)
    updates = Updates(order, slice(0, m), batch, rates, decay, 1.0, 1.5, shift, basis, deflation)
    assert_allclose(backend.sweep(Rows(X, Y, w), updates, theta), expected, rtol=1e-10, atol=1e-12)


@each_solver
def test_correlated_columns_need_no_gram_matrix(no_gram, solver):
    X, y, _ = make_table(12_000, 170)
    best = gd.solve(X, y).loss
    no_gram()
    fit = gd.solve(X, y, solver)
    assert_optimal(fit, solver, best)
    assert fit.epochs <= (14 if solver == "batch" else 3)


@each_solver
def test_every_backend_with_weights_and_two_penalties(real_backend, rng, narrow_sketches, no_gram, solver):
    X, y, _ = make_table(1024, 12)
    X[:, 3] = 7
    Y, options = np.column_stack([y, rng.random(1024)]), {"sample_weight": rng.random(1024), "l2": [0, 1e-3]}
    best = gd.solve(X, Y, **options).loss
    no_gram()
    assert_optimal(gd.solve(X, Y, solver, backend=real_backend, **options), solver, best)


@each_solver
def test_rows_in_blocks(narrow_sketches, no_gram, solver):
    da = pytest.importorskip("dask.array")
    X, y, _ = make_table(3000, 12)
    best = gd.solve(X, y, fit_intercept=False).loss
    no_gram()
    fit = gd.solve(da.from_array(X, (1100, 12)), da.from_array(y, 1100), solver, fit_intercept=False)
    assert_optimal(fit, solver, best)


@each_solver
@pytest.mark.parametrize(
    "kind", ["timestamps", "close pair", "dependent", "cancelling", "shared", "tiny", "tails"]
)
def test_what_a_sketch_could_miss(rng, narrow_sketches, solver, kind):
    m, n = 4000, 20
    X, effect = rng.standard_normal((m, n)), rng.standard_normal(m)
    buckets = Buckets.deal(m, sketch.bucket_depth(m, n))
    (pair,), (signs,) = (each[:, 1:3] for each in buckets.members(np.array([5])))
    if kind in ("timestamps", "close pair"):
        X[:, 1] = X[:, 0] + (1e-8 if kind == "timestamps" else 1e-4) * effect
    elif kind == "dependent":
        X[:, 1] = X[:, 0] + X[:, 2]
    elif kind == "cancelling":
        X[:, 0] = 0
        X[pair, 0] = signs * [1, -1]
        effect = 100 * X[:, 0]
    elif kind == "shared":
        X[:, :2] = 0
        X[pair, [0, 1]] = 1
        effect = 100 * X[:, 0]
    elif kind == "tiny":
        X[:, 0] = 1e-25 * effect
    else:
        X = rng.standard_cauchy((m, n))
    y = effect + X[:, 5] + 0.1 * rng.standard_normal(m)
    fit = gd.solve(X, y, solver)
    assert fit.converged
    assert fit.loss == pytest.approx(gd.solve(X, y).loss, rel=TOLERANCE[solver] + 1e-7)


@each_solver
def test_a_perfect_fit_and_a_warm_start(narrow_sketches, solver):
    X, y, theta = make_table(4000, 20)
    assert_allclose(gd.solve(X, theta[0] + X @ theta[1:], solver).theta, theta, rtol=1e-5)
    assert gd.solve(X, y, solver, theta0=gd.solve(X, y).theta).epochs == 0


def test_a_file_that_is_read_in_blocks(narrow_sketches, no_gram, monkeypatch, tmp_path):
    pd = pytest.importorskip("pandas")
    X, y, _ = make_table(3000, 12)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "rows.parquet")
    best = gd.solve(X, y).loss
    monkeypatch.setattr("gdaccel.sources.tables.source.KEPT_BYTES", 0)
    no_gram()
    for solver in TOLERANCE:
        assert_optimal(gd.solve(gd.scan(tmp_path / "rows.parquet", target="y"), solver=solver), solver, best)


@pytest.mark.parametrize("fault", ["X has a missing", "y has a missing", "negative weight"])
def test_bad_values_are_named(narrow_sketches, fault):
    (X, y, _), w = make_table(1000, 20), np.ones(1000)
    {"X": X[:, 3], "y": y, "n": w}[fault[0]][7] = -1 if "weight" in fault else np.nan
    with pytest.raises(ValueError, match=f"{fault}.* row 7"):
        gd.solve(X, y, "batch", sample_weight=w)
