"""Sparse X through the public calls: the answer is that of the dense copy."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

import gdaccel as gd
from gdaccel.estimators import LinearRegression
from gdaccel.inputs.opening import open_source
from tests.oracles import exact_theta, objective, textbook_descent

BACKENDS = ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)]


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param not in gd.available_backends():
        pytest.skip("needs CuPy and a CUDA device")
    return request.param


def table(rng, m=600, n=12, offset=None):
    X = rng.normal(1, 1, (m, n)) * (rng.random((m, n)) < np.geomspace(0.6, 0.03, n))
    y = X @ rng.standard_normal(n) + 2 + rng.standard_normal(m)
    if offset is not None:
        X[:, 3] = offset + y + rng.standard_normal(m)
    return X, y


def stored_arrays(matrix):
    return pickle.dumps(vars(matrix))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format(rng, form, kind):
    X, y = table(rng, 60, 6)
    matrix = getattr(sparse, f"{form}_{kind}")(X)
    before, fit = stored_arrays(matrix), gd.solve(matrix, y)
    assert_allclose(fit.theta, exact_theta(X, y), rtol=1e-12)
    assert_allclose(fit.predict(matrix), X @ fit.coef + fit.intercept, rtol=1e-12)
    assert stored_arrays(matrix) == before


@pytest.mark.parametrize(
    ("dtype", "index"), [("f4", "i8"), ("i8", "i4"), ("u1", "i4"), ("?", "i8"), ("g", "i4")]
)
def test_every_dtype(rng, dtype, index):
    X, y = table(rng, 60, 6)
    matrix = sparse.csr_array(np.ceil(abs(3 * X)).astype(dtype))
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    assert_allclose(gd.solve(matrix, y).theta, exact_theta(matrix.toarray().astype(float), y), rtol=1e-9)


def test_sparse_vectors_and_targets():
    x, y = np.array([0.0, 1, 0, 2]), np.array([0.0, 3, 0, 6])
    for vector in (sparse.coo_array(x), sparse.csr_array(x)):
        assert_allclose(gd.solve(vector, sparse.coo_array(y)).theta, [0, 3], atol=1e-14)
    assert gd.solve(x, sparse.csr_array(np.column_stack([y, y]))).theta.shape == (2, 2)
    assert_allclose(gd.solve(sparse.csr_array((4, 3)), y).theta, [2.25, 0, 0, 0])


@pytest.mark.parametrize("m", [200, 12_000])
@pytest.mark.parametrize(("intercept", "l2"), [(True, 0.0), (True, 0.1), (False, 0.0)])
def test_weights_and_a_column_with_a_large_offset(rng, backend, m, intercept, l2):
    (X, y), w = table(rng, m, 12, offset=1e11 if intercept else 1e3), rng.choice([0, 0, 0.5, 2], m)
    X[w == 0, 3] = 0
    options = {"fit_intercept": intercept, "l2": l2, "sample_weight": w}
    fit, dense = gd.solve(sparse.csr_array(X), y, backend=backend, **options), gd.solve(X, y, **options)
    assert_allclose(fit.theta, dense.theta, rtol=1e-9)
    assert_allclose(fit.loss, dense.loss, rtol=1e-9)


def test_one_hot_columns_get_the_smallest_coefficients(rng, backend):
    X = np.hstack([np.eye(levels)[rng.integers(levels, size=3000)] for levels in (3, 40)])
    y = X @ rng.standard_normal(43) + rng.standard_normal(3000)
    fit = gd.solve(sparse.csr_array(X), y, backend=backend)
    assert fit.rank == 41
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y, rcond=1e-10)[0], atol=1e-10)


@pytest.mark.parametrize("start", [0, 1_700_000_000_000_000_000])
def test_a_frame_with_sparse_columns(rng, start):
    table = pd.DataFrame({"shop": rng.integers(9, size=200).astype(str), "t": start + np.arange(200)})
    dense = pd.get_dummies(table.assign(z=rng.integers(3, size=200) / 2))
    X, y = (
        pd.get_dummies(table.assign(z=pd.arrays.SparseArray(dense.z, fill_value=1.0)), sparse=True),
        rng.random(200),
    )
    fit, expected = gd.solve(X, pd.Series(y, dtype="Sparse[float]")), gd.solve(dense, y)
    assert fit.feature_names == expected.feature_names
    assert_allclose(fit.coef, expected.coef, atol=1e-12)
    pd.testing.assert_series_equal(fit.predict(X[X.columns[::-1]]), expected.predict(dense))
    assert_allclose(LinearRegression().fit(X, y).coef_, expected.coef, atol=1e-12)
    assert open_source(X, y, None, "auto").schema.sparse == (start == 0)


def test_wide_data(rng):
    X, y = table(rng, 30, 90)
    assert_allclose(gd.solve(sparse.csr_array(X), y).theta, gd.solve(X, y).theta, atol=1e-10)


@pytest.mark.parametrize(("solver", "excess"), [("batch", 1e-8), ("minibatch", 5e-4), ("sgd", 5e-4)])
@pytest.mark.parametrize(("m", "n"), [(600, 12), (5000, 300)])
def test_automatic_descent(rng, backend, solver, excess, m, n):
    (X, y), w = table(rng, m, n, offset=1e6), rng.random(m)
    fit = gd.solve(sparse.csr_array(X), y, solver, l2=0.01, sample_weight=w, backend=backend)
    least = gd.solve(X, y, l2=0.01, sample_weight=w).loss
    assert fit.converged
    assert objective(X, y, fit.theta, w=w, l2=0.01) <= least * (1 + excess)


@pytest.mark.parametrize(("m", "batch"), [(100, 1), (4200, 1), (4200, 50), (3000, 3000)])
def test_a_stated_rate_gives_the_textbook_iterates(rng, backend, m, batch):
    (X, y), w = table(rng, m), rng.random(m)
    rate = gd.InverseScaling(0.02, 0.25)
    solver = gd.MiniBatchGD(learning_rate=rate, batch_size=batch, max_epochs=2, tol=None, sampling="cyclic")
    fit = gd.solve(sparse.csr_array(X), y, solver, l2=0.3, sample_weight=w, backend=backend)
    assert_allclose(
        fit.history.theta, textbook_descent(X, y, rate, [np.arange(m)] * 2, batch, w=w, l2=0.3), atol=1e-12
    )


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster"])
@pytest.mark.parametrize(("m", "n"), [(300, 12), (3000, 140)])
def test_summary(rng, backend, cov, m, n):
    (X, y), w = table(rng, m, n, offset=1e7), rng.random(m)
    options = {
        "cov": cov,
        "sample_weight": w,
        "groups": rng.integers(200, size=m) if cov == "cluster" else None,
    }
    matrix = sparse.csr_array(X)
    own = gd.solve(matrix, y, sample_weight=w, backend=backend).summary(matrix, y, backend=backend, **options)
    dense = gd.solve(X, y, sample_weight=w).summary(X, y, **options)
    assert_allclose(own.std_error, dense.std_error, rtol=1e-8)
    assert_allclose([own.f, own.r_squared], [dense.f, dense.r_squared], rtol=1e-7)


def test_paths_scores_and_calculus(rng, backend):
    X, y = table(rng, offset=1e4)
    matrix, theta, l2s = sparse.csc_array(X), rng.standard_normal(13), [1e-3, 0.1, 10]
    for cv in (4, rng.integers(3, size=len(y))):
        own, dense = (gd.ridge_path(each, y, l2s, cv=cv, backend=backend) for each in (matrix, X))
        assert_allclose(own.cv_loss, dense.cv_loss, rtol=1e-9)
        assert_allclose(own.coefs, dense.coefs, rtol=1e-9)
    assert_allclose(own.best.score(matrix, y), own.best.score(X, y), rtol=1e-10)
    for function in (gd.cost, gd.gradient):
        assert_allclose(function(matrix, y, theta, backend=backend), function(X, y, theta), rtol=1e-10)
    assert gd.check_gradient(matrix, y, theta, backend=backend).ok
    assert_allclose(gd.hessian(matrix, backend=backend), gd.hessian(X), rtol=1e-10)


def test_an_accumulator_mixes_sparse_and_dense_rows(rng):
    X, y = table(rng, 9000, offset=1e6)
    accumulator = gd.Accumulator()
    for kind, rows in (
        (sparse.csr_array, slice(5)),
        (np.array, slice(5, 40)),
        (sparse.coo_array, slice(40, None)),
    ):
        accumulator.update(kind(X[rows]), y[rows])
    assert_allclose(accumulator.solve().theta, gd.solve(X, y).theta, rtol=1e-9)


@pytest.mark.gpu
def test_cupy_matrices_stay_on_the_card_and_unchanged(rng):
    if "cupy" not in gd.available_backends():
        pytest.skip("needs CuPy and a CUDA device")
    import cupy
    from cupyx.scipy import sparse as on_card

    X, y = table(rng, offset=1e6)
    for matrix in (on_card.csr_matrix(sparse.csr_matrix(X)), on_card.csr_matrix(split_entries(X, rng))):
        before = matrix.indices.get()
        for solver, tolerance in (("auto", 1e-9), ("sgd", 1e-3)):
            fit = gd.solve(matrix, cupy.asarray(y), solver)
            assert fit.backend == "cupy"
            assert_allclose(fit.loss, gd.solve(X, y).loss, rtol=tolerance)
        assert_allclose(fit.predict(matrix).get(), fit.predict(X), atol=1e-8)
        assert_array_equal(matrix.indices.get(), before)
    by_columns = on_card.csc_matrix(sparse.csc_matrix(X))
    assert isinstance(gd.solve(by_columns, y).predict(by_columns), cupy.ndarray)


def split_entries(X, rng):
    """With each entry stored as two halves, and each row in a random order."""
    coo = sparse.coo_array(X)
    rows, columns, halves = np.tile(coo.row, 2), np.tile(coo.col, 2), np.tile(coo.data / 2, 2)
    order = np.lexsort([rng.random(len(rows)), rows])
    starts = np.searchsorted(rows[order], np.arange(len(X) + 1))
    return sparse.csr_matrix((halves[order], columns[order], starts), X.shape)


@pytest.mark.parametrize("m", [50, 9000])
def test_unsorted_and_repeated_indices(rng, m):
    X, y = table(rng, m, offset=1e6)
    matrix = split_entries(X, rng)
    before = stored_arrays(matrix)
    assert_allclose(gd.solve(matrix, y).theta, gd.solve(X, y).theta, rtol=1e-9)
    assert stored_arrays(matrix) == before


@pytest.mark.parametrize("solver", ["normal", "batch", "sgd"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named(rng, solver, value, name):
    X, y = table(rng, 20_000)
    X[17_001, 9] = X[17_001, 11] = X[19_000, 0] = value
    with pytest.raises(ValueError, match=f"{name}.* in row 17001, column 9 "):
        gd.solve(sparse.csr_array(X), y, solver)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("field", "values", "cause"),
    [
        ("indices", [0, 1, 3], "index 3"),
        ("indices", [0, -1, 2], "index -1"),
        ("indices", [0.0, 1.0, 2.0], "integers"),
        ("indices", [0, 1], "within the 2 stored"),
        ("indptr", [0, 2, 1, 3], "never fall"),
        ("indptr", [0, 9, 0, 0], "never fall"),
        ("indptr", [1, 1, 2, 3], "start at 0"),
        ("indptr", [0, 1, 3], "shape"),
    ],
)
def test_malformed_indices_are_refused(form, field, values, cause):
    matrix = sparse.csr_array(np.eye(3)).asformat(form)
    setattr(matrix, field, np.array(values))
    with pytest.raises(ValueError, match=f"X is not a well-formed sparse matrix: .*{cause}"):
        gd.solve(matrix, [1, 2, 3])


def test_other_refusals():
    matrix, y = sparse.coo_array(np.eye(3)), [1, 2, 3]
    with pytest.raises(TypeError, match='"numpy" or "cupy"'):
        gd.solve(matrix, y, backend="jax")
    with pytest.raises(TypeError, match="complex"):
        gd.solve(matrix * 1j, y)
    with pytest.raises(ValueError, match="column 1, holds integers past"):
        gd.solve(sparse.csr_array([[2**60, 2**60], [0, 2**60 + 1], [0, 2**60 + 5]]), y)
    matrix.coords = (np.array([0, 1, 7]), matrix.col)
    with pytest.raises(ValueError, match="not a well-formed"):
        gd.solve(matrix, y)


def test_memory_follows_the_non_zeros(rng):
    m, n, length, l2 = 300_000, 200_000, 4, 1e-5
    indices = (rng.integers(n // length, size=(m, length)) + np.arange(length) * (n // length)).astype("i4")
    X = sparse.csr_array(
        (rng.random(m * length), indices.ravel(), np.arange(0, m * length + 1, length, "i4")), (m, n)
    )
    y, mean = X @ rng.standard_normal(n) + rng.standard_normal(m), X.mean(axis=0)
    hessian = LinearOperator((n, n), lambda v: X.T @ (X @ v) / m - mean * (mean @ v) + l2 * v, dtype=float)
    beta = cg(hessian, X.T @ (y - y.mean()) / m, rtol=1e-7)[0]
    gd.solve(X[:20_000], y[:20_000], gd.SGD(learning_rate=0.01, max_epochs=1, tol=None))  # loads the kernels
    tracemalloc.start()
    try:
        fit = gd.solve(X, y, l2=l2)
        gd.solve(X, y, gd.SGD(learning_rate=0.01, max_epochs=1, tol=None), l2=l2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 80 * n
    least = np.var(X @ beta - y) / 2 + l2 * beta @ beta / 2
    assert_allclose(np.mean((fit.predict(X) - y) ** 2) / 2 + l2 * fit.coef @ fit.coef / 2, least, rtol=1e-8)


def test_dask_blocks_may_be_sparse(rng):
    X, y = table(rng)
    blocks = da.from_array(X, chunks=(250, 12)).map_blocks(sparse.csr_array)
    fit = gd.solve(blocks, da.from_array(y, chunks=170))
    assert_allclose(fit.theta, gd.solve(X, y).theta, rtol=1e-10)
    assert_allclose(fit.predict(blocks).compute(), fit.predict(X), rtol=1e-10)
