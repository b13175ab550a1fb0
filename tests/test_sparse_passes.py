"""Every pass over a sparse block, against the dense pass over the same values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import gdaccel as gd
from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.core.order import RowOrder, listed_orders
from gdaccel.core.rows import Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.updates import Epochs, Updates
from tests.conftest import open_backend
from tests.oracles import fractions

DENSE = NumpyBackend(compiled=False)
# rows, features, targets, weighted, columns with a large offset, on the device
CASES = [
    (1, 1, 1, False, 0, False),
    (700, 1, 1, False, 1, True),
    (300, 40, 1, False, 0, False),
    (1500, 23, 2, True, 3, True),
    (90, 260, 10, True, 1, False),
]


@pytest.fixture(params=["numpy-portable", "numpy-compiled", pytest.param("cupy", marks=pytest.mark.gpu)])
def backend(request):
    for dense in open_backend(request.param):
        yield dense.sparse


def scrambled(X, rng):
    """As a block whose rows list their columns in a random order."""
    matrix = csr_array(X)
    order = np.lexsort([rng.random(matrix.nnz), matrix.tocoo().row])
    return SparseMatrix(matrix.data[order], matrix.indices[order], matrix.indptr, X.shape[1], distinct=False)


class Case:
    def __init__(self, backend, rng, m, n, k, weighted, offsets, on_device):
        X = rng.normal(1, 1, (m, n)) * (rng.random((m, n)) < rng.random(n) ** 3)
        w = rng.choice([0, 0.3, 1, 2.5], m) if weighted else None
        X[:, :offsets] = rng.normal(1e9, 1, (m, offsets))
        if weighted:  # an offset column that is full only where the weight is
            X[w == 0, 0] = 0
        self.dense = Rows(X, rng.normal(-3, 2, (m, k)), w)
        self.rows = self.dense._replace(X=backend.adopt(scrambled(X, rng)))
        if on_device:
            self.rows = self.rows.map(backend.to_device)
        self.shift = np.average(X, axis=0, weights=w) + rng.normal(0, 0.1, n)
        self.full_shift = np.append(self.shift, rng.normal(-3, 0.1, k))
        self.theta = rng.standard_normal((n + 1, k))


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, case)))
def case(request, backend, rng):
    return Case(backend, rng, *request.param)


def assert_close(actual, expected, tolerance=1e-12):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_same_pass(backend, case, name, *arguments, tolerance=1e-12):
    actual, expected = (
        getattr(backend, name)(case.rows, *arguments),
        getattr(DENSE, name)(case.dense, *arguments),
    )
    for field in set(expected._fields) - {"low"}:
        assert_close(getattr(actual, field), getattr(expected, field), tolerance)


def test_moments(backend, case):
    assert_same_pass(backend, case, "moments", case.full_shift)


def test_gram(backend, case):
    assert_same_pass(backend, case, "gram", case.full_shift, tolerance=2e-14)


def test_project(backend, case):
    assert_same_pass(backend, case, "project", case.shift, case.theta)


def test_gradients(backend, case):
    assert_same_pass(backend, case, "gradient", case.shift, case.theta)
    thetas = np.hstack([case.theta, 2 * case.theta])
    assert_same_pass(backend, case, "gradients", case.shift, thetas)
    for shift, several in ((case.shift, thetas), (0 * case.shift, np.hstack([thetas, -case.theta]))):
        losses = backend.gradients(case.rows, shift, several, loss_only=True).squares
        assert_close(losses, DENSE.gradients(case.dense, shift, several).squares)


@pytest.mark.parametrize(("power", "directions"), [(0, 3), (2, 3), (1, 130)])
def test_scatter(backend, case, rng, power, directions):
    basis = rng.standard_normal((len(case.theta), directions)) / (len(case.theta) * directions)
    assert_same_pass(backend, case, "scatter", case.shift, case.theta, basis, power, 0.5, tolerance=1e-10)


def test_leave_one_out(backend, case, rng):
    basis, k = rng.standard_normal((len(case.theta), 4)) / (9 * len(case.theta)), case.theta.shape[1]
    arguments = case.full_shift, basis, rng.standard_normal((4, k)), rng.random((4, 3))
    assert_same_pass(backend, case, "leave_one_out", *arguments, tolerance=1e-10)


def test_predict(backend, case):
    result = backend.to_host(backend.predict(case.rows.X, case.theta))
    assert_close(result, case.dense.X @ case.theta[1:] + case.theta[0])


def test_doubled_gradient_keeps_the_digits_that_an_offset_leaves(backend, rng):
    case = Case(backend, rng, 200, 6, 2, True, 1, True)
    sums, (X, Y, w) = backend.doubled_gradient(case.rows, case.shift, case.theta), case.dense
    Z = fractions(np.column_stack([np.ones(len(X)), X])) - fractions(np.append(0, case.shift))
    residuals = Z @ fractions(case.theta) - fractions(Y)
    exact = (Z.T * fractions(w)) @ residuals
    assert abs(fractions(sums.products) + fractions(sums.low) - exact).max() < 1e-21 * abs(exact).max()
    assert_close(sums.squares, w @ residuals.astype(float) ** 2)


def test_gram_keeps_its_rounding_on_repeated_rows():
    m, row = 60_000, np.array([0.1, 0.0, 0.7])
    X = np.tile([row, 0 * row], (m // 2, 1))
    rows = Rows(SparseMatrix.from_scipy(csr_array(X)), np.zeros((m, 1)))
    gram = gd.get_backend("numpy").sparse.gram(rows, np.zeros(4))
    assert_close(gram.products[1:, 1:4], m // 2 * np.outer(row, row), gram.rounding)


def test_sums_merge_across_blocks_and_threads(backend, rng, monkeypatch):
    monkeypatch.setattr(backend, "block_values", 2000)
    for module, name in (("pieces", "_THREAD_ENTRIES"), ("gram", "_THREAD_PAIRS")):
        monkeypatch.setattr(f"gdaccel.backends.numpy.sparse.{module}.{name}", 500)
    case = Case(backend, rng, 2500, 9, 2, True, 2, False)
    assert_same_pass(backend, case, "moments", case.full_shift)
    assert_same_pass(backend, case, "gram", case.full_shift)
    assert_same_pass(backend, case, "gradient", case.shift, case.theta)
    doubled = backend.doubled_gradient(case.rows, case.shift, case.theta)
    assert_close(doubled.products + doubled.low, DENSE.gradient(case.dense, case.shift, case.theta).products)
    assert_same_pass(backend, case, "scatter", case.shift, case.theta, case.theta / 99, 2, tolerance=1e-10)
    assert_close(backend.predict(case.rows.X, case.theta), DENSE.predict(case.dense.X, case.theta))


# batch size, sampling, rate · penalty, basis, constant
SWEEPS = [
    (1, "shuffle", 0, None, 1.0),
    (1, "replacement", 0.6, None, 1.0),  # the lazy scale leaves its range
    (5, "cyclic", 1.0, None, 0.0),  # and is exactly zero
    (1, "shuffle", 0.6, "diagonal", 1.0),
    (43, "shuffle", 0.01, "diagonal", 1.0),
    (2, "cyclic", 1.0, "diagonal", 0.0),
    (3, "shuffle", 0.01, "full", 1.0),
]


@pytest.mark.parametrize(("batch", "sampling", "shrink", "basis", "constant"), SWEEPS)
def test_sweep(backend, rng, batch, sampling, shrink, basis, constant):
    case = Case(backend, rng, 900, 23, 2, True, 0 if basis is None else 2, True)
    (m, n), rate = case.dense.X.shape, 2.0**-9
    basis = {None: None, "full": rng.standard_normal((n, n)) / n, "diagonal": rng.random(n)}[basis]
    decay = np.full(case.theta.shape, shrink / rate)
    decay[0] = 0
    if np.ndim(basis) == 2:
        decay *= rng.choice([0, 0.5, 1], decay.shape)
    order, span = RowOrder.draw(sampling, m, rng), slice(batch, m)
    rates, shift = np.broadcast_to(rate, -(-(m - batch) // batch)), None if basis is None else case.shift
    updates = Updates(order, span, batch, rates, decay, constant, 0.8, shift, basis)
    expected = DENSE.sweep(case.dense, updates, case.theta)
    assert_close(backend.sweep(case.rows, updates, case.theta), expected, 1e-11)


def test_sweep_epochs(backend, rng):
    case = Case(backend, rng, 61, 9, 2, True, 0, False)
    orders, rates = listed_orders("replacement", 61, 2, rng), 1e-2 * rng.random((2, 61))
    order, decay = RowOrder("replacement", 61, listed=orders[0]), np.ones_like(case.theta)
    epochs = Epochs(Updates(order, slice(0, 61), 1, rates[0], decay, 1.0, 0.7), orders, rates)
    expected = DENSE.sweep_epochs(case.dense, epochs, case.theta)
    assert_close(backend.sweep_epochs(case.rows, epochs, case.theta), expected, 1e-11)


def test_subsets_of_rows_and_columns(backend, rng):
    case = Case(backend, rng, 50, 12, 1, False, 0, True)
    X, dense = case.rows.X, case.dense.X
    for which in (slice(7, 30), slice(3, None, 4), slice(9, 9), np.array([4, 4, 49, 0]), dense[:, 0] > 0):
        assert_array_equal(backend.to_host(X[which].toarray()), dense[which])
    subset = X.columns(np.array([11, 2, 5]))
    assert_array_equal(backend.to_host(subset.toarray()), dense[:, [11, 2, 5]])
    assert_close(
        backend.to_host(backend.predict(subset, case.theta[:4])),
        DENSE.predict(dense[:, [11, 2, 5]], case.theta[:4]),
    )


def test_repeated_entries_are_summed_in_a_copy(backend):
    data, indices, starts = np.array([1.0, 2, 4, 8]), np.array([2, 0, 2, 1], "i4"), np.array([0, 3, 4], "i4")
    given = backend.to_device(SparseMatrix(data, indices, starts, 3, distinct=False))
    assert_array_equal(backend.to_host(backend.adopt(given).toarray()), [[2, 0, 5], [0, 8, 0]])
    assert_array_equal(np.array([data, indices]), [[1, 2, 4, 8], [2, 0, 2, 1]])


def test_jax_names_the_backends_that_take_sparse_blocks():
    with pytest.raises(TypeError, match='"numpy" or "cupy"'):
        gd.get_backend("jax").for_block(SparseMatrix.from_scipy(csr_array(np.eye(2))))
