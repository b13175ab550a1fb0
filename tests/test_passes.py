"""The contract that every backend's passes keep, against formulas written out here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from gdaccel.core.order import RowOrder, listed_orders
from gdaccel.core.rows import Columns, Rows
from gdaccel.core.updates import Epochs, Updates
from tests.oracles import fractions

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda A: np.repeat(np.repeat(A, 2, axis=0), 2, axis=1)[::2, ::2],
    "reversed": lambda A: A[::-1].copy()[::-1],
    "columns": lambda A: Columns(list(A.T.copy())),
    "big-endian": lambda A: A.astype(A.dtype.newbyteorder(">")),
}
# rows, features, targets, dtype, layout, weighted, on the device
CASES = [
    (1, 1, 1, "f8", "C", False, False),
    (700, 1, 1, "f4", "C", False, True),
    (531, 2, 1, "f8", "C", True, True),
    (531, 3, 2, "f4", "C", False, False),
    (300, 7, 1, "f8", "C", False, False),
    (601, 8, 1, "f4", "F", True, True),
    (333, 19, 3, "f8", "C", True, False),
    (1100, 13, 1, "f8", "F", False, True),
    (270, 9, 1, "f8", "strided", True, False),
    (270, 16, 1, "f4", "reversed", False, False),
    (130, 5, 10, "f8", "columns", True, False),
    (130, 4, 1, "f8", "big-endian", False, False),
    (150, 230, 1, "f4", "C", False, True),
    (1029, 4, 1, "f4", "C", False, False),
    (520, 3, 1, "f8", "F", True, False),
    (4200, 31, 1, "f8", "F", False, False),
]


class Case:
    def __init__(self, backend, rng, m, n, k, dtype, layout, weighted, on_device):
        X, Y = (rng.normal(5, 1, (m, n)).astype(dtype), rng.normal(-3, 2, (m, k)).astype(dtype))
        w = rng.choice([0, 0.3, 1, 2.5], m).astype(dtype) if weighted else None
        self.rows = Rows(LAYOUTS[layout](X), LAYOUTS[layout](Y), w)
        if on_device:
            self.rows = self.rows.map(backend.to_device)
        self.X, self.Y, self.w = (
            X.astype(float),
            Y.astype(float),
            np.ones(m) if w is None else w.astype(float),
        )
        self.shift, self.target_shift = rng.normal(5, 0.1, n), rng.normal(-3, 0.1, k)
        self.Z = np.column_stack([np.ones(m), self.X - self.shift])
        self.theta = rng.standard_normal((n + 1, k))
        self.tally = [self.w.sum(), np.count_nonzero(self.w), 0]


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, case)))
def case(request, backend, rng):
    return Case(backend, rng, *request.param)


def assert_close(actual, expected, tolerance=1e-12):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_moments(backend, case):
    sums = backend.moments(case.rows, np.append(case.shift, case.target_shift))
    shifted = np.column_stack([case.Z[:, 1:], case.Y - case.target_shift])
    assert_close(sums.tally, case.tally)
    assert_close(sums.sums, case.w @ shifted)
    assert_close(sums.squares, case.w @ shifted**2)
    assert_close(sums.longest, (case.w * (1 + (case.X**2).sum(axis=1))).max())


@pytest.mark.parametrize("rough", [False, True])
def test_gram_is_as_accurate_as_it_claims(backend, case, rough):
    sums = backend.gram(case.rows, np.append(case.shift, case.target_shift), rough=rough)
    Y = case.Y - case.target_shift
    assert rough or sums.rounding <= 1e-14
    assert_close(sums.tally, case.tally)
    assert_close(sums.products, (case.Z.T * case.w) @ np.column_stack([case.Z, Y]), 2 * sums.rounding)
    assert_close(sums.target_squares, case.w @ Y**2, 2 * sums.rounding)


def test_project(backend, case):
    sums = backend.project(case.rows, case.shift, case.theta)
    projected = case.Z @ case.theta
    assert_close(sums.outer, (case.Z.T * case.w) @ projected)
    assert_close(sums.inner, (projected.T * case.w) @ projected)


def test_gradient(backend, case):
    sums = backend.gradient(case.rows, case.shift, case.theta)
    residuals = case.Z @ case.theta - case.Y
    assert_close(sums.tally, case.tally)
    assert_close(sums.squares, case.w @ residuals**2)
    assert_close(sums.products + sums.low, (case.Z.T * case.w) @ residuals)


@pytest.mark.parametrize("loss_only", [False, True])
@pytest.mark.parametrize("settings", [CASES[i] for i in (1, 3, 5, 6, 10, 12)])
def test_gradients_at_several_thetas(backend, rng, settings, loss_only):
    case = Case(backend, rng, *settings)
    thetas = np.hstack([case.theta, rng.standard_normal(case.theta.shape)])
    sums = backend.gradients(case.rows, case.shift, thetas, loss_only=loss_only)
    residuals = case.Z @ thetas - np.hstack([case.Y, case.Y])
    assert_close(sums.squares, case.w @ residuals**2)
    if not loss_only:
        assert_close(sums.products + sums.low, (case.Z.T * case.w) @ residuals)


# With more rows than columns, so that they can be whitened.
TALL_CASES = [CASES[i] for i in (1, 3, 5, 6, 8, 10)]


def whitening(case):
    """A basis in which Σ w uᵀu = I and a ridge penalty is diagonal, and the features' squared lengths."""
    mean = np.average(case.Z[:, 1:], axis=0, weights=case.w)
    centred = case.Z[:, 1:] - mean
    squares, axes = np.linalg.eigh((centred.T * case.w) @ centred)
    basis = block_diag(case.w.sum() ** -0.5, axes / np.sqrt(squares))
    basis[0, 1:] = -mean @ basis[1:, 1:]
    return basis, squares


@pytest.mark.parametrize("settings", TALL_CASES)
def test_scatter(backend, rng, settings):
    case = Case(backend, rng, *settings)
    basis, residuals = whitening(case)[0], case.Z @ case.theta - case.Y
    U = case.Z @ basis
    leverages = case.w * np.einsum(
        "ij,ji->i", case.Z, np.linalg.solve((case.Z.T * case.w) @ case.Z, case.Z.T)
    )
    for power in (0, 1, 2):
        sums = backend.scatter(case.rows, case.shift, case.theta, basis, power)
        factors = (case.w * residuals.T) ** 2 / (1 - leverages) ** power
        assert_close(sums.outer, np.einsum("ki,ia,ib->kab", factors, U, U), 1e-11)
        assert_close(sums.squares, case.w @ residuals**2)
        assert_close(sums.tally, case.tally)
        assert sums.saturated == 0


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("settings", TALL_CASES)
def test_cluster_sums(backend, rng, settings, count):
    case = Case(backend, rng, *settings)
    codes, residuals = rng.integers(count, size=len(case.Z)), case.Z @ case.theta - case.Y
    sums = backend.cluster_sums(case.rows, case.shift, case.theta, codes, count)
    expected = np.zeros((count, *case.theta.shape))
    np.add.at(expected, codes, np.einsum("i,ia,ik->iak", case.w, case.Z, residuals))
    assert_close(sums.scores, np.moveaxis(expected, -1, 0))
    assert_close(sums.squares, case.w @ residuals**2)
    assert_close(sums.tally, case.tally)


@pytest.mark.parametrize("stand_in", [0.0, 3.0])
def test_scatter_stands_in_for_a_row_of_leverage_one(backend, rng, stand_in):
    X, Y = np.column_stack([rng.random(50), np.arange(50) == 0]), rng.random((50, 1))
    Z, theta = np.column_stack([np.ones(50), X]), rng.random((3, 1))
    U, triangle = np.linalg.qr(Z)
    with np.errstate(all="ignore"):
        sums = backend.scatter(Rows(X, Y), np.zeros(2), theta, np.linalg.inv(triangle), 2, stand_in)
    factors = np.append(stand_in, ((Z @ theta - Y)[1:, 0] / (1 - (U[1:] ** 2).sum(axis=1))) ** 2)
    assert_close(sums.outer[0], (U.T * factors) @ U, 1e-11)
    assert sums.saturated == 1


@pytest.mark.parametrize("settings", TALL_CASES)
def test_leave_one_out_equals_refitting_without_each_row(backend, rng, settings):
    case, penalties = Case(backend, rng, 61, *settings[1:]), np.array([0, 0.5, 40])
    (basis, squares), Y = whitening(case), case.Y - case.target_shift
    shrinkage = np.vstack([0 * penalties, penalties / (squares[:, None] + penalties)])
    fitted, shift = ((case.Z @ basis).T * case.w) @ Y, np.append(case.shift, case.target_shift)

    def error(row, penalty):
        weighted = case.Z.T * np.where(np.arange(61) == row, 0, case.w)
        ridge = np.diag([0] + [penalty] * len(squares))
        return Y[row] - case.Z[row] @ np.linalg.solve(weighted @ case.Z + ridge, weighted @ Y)

    expected = [case.w @ np.array([error(row, each) for row in range(61)]) ** 2 for each in penalties]
    assert_close(backend.leave_one_out(case.rows, shift, basis, fitted, shrinkage).squares, expected, 1e-10)


def test_predict(backend, case):
    result = backend.to_host(backend.predict(case.rows.X, case.theta))
    assert_close(result, case.X @ case.theta[1:] + case.theta[0], 1e-12 if result.dtype == float else 1e-7)


@pytest.mark.parametrize("settings", [CASES[2], CASES[3], CASES[8]])
def test_doubled_gradient_keeps_28_digits(backend, rng, settings):
    case = Case(backend, rng, *settings)
    shift = case.shift / 1000  # so that subtracting it rounds
    sums = backend.doubled_gradient(case.rows, shift, case.theta)
    Z = fractions(np.column_stack([np.ones(len(case.X)), case.X])) - fractions(np.append(0, shift))
    residuals = Z @ fractions(case.theta) - fractions(case.Y)
    exact = (Z.T * fractions(case.w)) @ residuals
    assert abs(fractions(sums.products) + fractions(sums.low) - exact).max() < 1e-28 * abs(exact).max()
    assert_close(sums.squares, case.w @ residuals.astype(float) ** 2)


def test_sums_show_bad_values(backend, rng):
    X, Y, w = rng.random((300, 2)), rng.random((300, 1)), np.ones(300)
    X[-1, 1], w[5], w[-1] = np.nan, -1, 0
    with np.errstate(all="ignore"):
        gram = backend.gram(Rows(X, Y, w), np.zeros(3))
        slope = backend.gradient(Rows(X, Y, w), np.zeros(2), np.zeros((3, 1)))
    assert np.isnan(gram.products[2, 2])
    assert np.isnan(slope.products[2, 0])
    assert_array_equal(gram.tally, [297, 298, 1])
    assert_array_equal(slope.tally, [297, 298, 1])


def swept(Z, Y, w, rows, batch, rates, decay, theta):
    for rate, first in zip(rates, range(0, len(rows), batch), strict=True):
        own = rows[first : first + batch]
        theta = theta - rate * ((Z[own].T * w[own]) @ (Z[own] @ theta - Y[own]) / len(own) + decay * theta)
    return theta


# batch size, sampling, penalty, basis, constant
SWEEPS = [
    (1, "shuffle", 0, None, 1.0),
    (1, "replacement", 0.5, "full", 1.0),
    (5, "cyclic", 0.5, None, 0.0),
    (43, "shuffle", 0.1, "diagonal", 1.0),
]


@pytest.mark.parametrize(("batch", "sampling", "penalty", "basis", "constant"), SWEEPS)
@pytest.mark.parametrize("settings", [CASES[i] for i in (1, 2, 5, 6, 8, 10, 12)])
def test_sweep(backend, rng, settings, batch, sampling, penalty, basis, constant):
    case = Case(backend, rng, *settings)
    (m, n), k = case.X.shape, case.Y.shape[1]
    basis = {None: None, "full": rng.standard_normal((n, max(1, n - 1))) / n, "diagonal": rng.random(n)}[
        basis
    ]
    features = case.X if basis is None else case.Z[:, 1:] @ (np.diag(basis) if basis.ndim == 1 else basis)
    Z = np.column_stack([np.full(m, constant), features])
    theta, decay = rng.standard_normal((Z.shape[1], k)), penalty * rng.random((Z.shape[1], k))
    order, span = RowOrder.draw(sampling, m, rng), slice(batch, m)
    rates = rng.random(-(-(m - batch) // batch)) / (Z**2).sum(axis=1).max() / 2
    updates = Updates(
        order, span, batch, rates, decay, constant, 0.8, None if basis is None else case.shift, basis
    )
    expected = swept(Z, case.Y, 0.8 * case.w, order.rows(np, span), batch, rates, decay, theta)
    assert_close(backend.sweep(case.rows, updates, theta), expected, 1e-11)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(("sampling", "batch"), [("shuffle", 1), ("replacement", 64), ("shuffle", 3000)])
def test_sweep_in_keyed_order_across_blocks(backend, rng, monkeypatch, sampling, batch, on_device):
    monkeypatch.setattr(backend, "block_values", 4000)
    case = Case(backend, rng, 5000, 2, 1, "f8", "C", True, on_device)
    order, span = RowOrder.draw(sampling, 5000, rng), slice(0, 5000)
    rates, decay = np.broadcast_to(1e-4, -(-5000 // batch)), np.full((3, 1), 0.1)
    Z = np.column_stack([np.ones(5000), case.X])
    expected = swept(Z, case.Y, case.w, order.rows(np, span), batch, rates, decay, case.theta)
    actual = backend.sweep(case.rows, Updates(order, span, batch, rates, decay, 1.0, 1.0), case.theta)
    assert_close(actual, expected, 1e-11)


@pytest.mark.parametrize("on_device", [False, True])
def test_reductions_merge_across_blocks(backend, rng, monkeypatch, on_device):
    monkeypatch.setattr(backend, "block_values", 2000)
    case = Case(backend, rng, 3301, 3, 1, "f8", "C", True, on_device)
    expected = (case.Z.T * case.w) @ (case.Z @ case.theta - case.Y)
    for run in (backend.gradient, backend.doubled_gradient):
        assert_close(run(case.rows, case.shift, case.theta).products, expected)
    gram = backend.gram(case.rows, np.append(case.shift, 0))
    assert_close(gram.products, (case.Z.T * case.w) @ np.column_stack([case.Z, case.Y]))


@pytest.mark.parametrize(("batch", "constant"), [(1, 1.0), (1, 0.0), (43, 1.0)])
@pytest.mark.parametrize("settings", [CASES[i] for i in (3, 8, 10)])
def test_sweep_epochs(backend, rng, settings, batch, constant):
    case = Case(backend, rng, 61, *settings[1:])
    orders, rates = listed_orders("replacement", 61, 2, rng), 1e-3 * rng.random((2, -(-61 // batch)))
    decay = np.ones_like(case.theta) * rng.random(case.theta.shape[1])
    decay[0] = 0
    first = Updates(
        RowOrder("replacement", 61, listed=orders[0]), slice(0, 61), batch, rates[0], decay, constant, 0.7
    )
    Z, expected = np.column_stack([np.full(61, constant), case.X]), [case.theta]
    for order, own in zip(orders, rates, strict=True):
        expected.append(swept(Z, case.Y, 0.7 * case.w, order, batch, own, decay, expected[-1]))
    assert_close(
        backend.sweep_epochs(case.rows, Epochs(first, orders, rates), case.theta), expected[1:], 1e-11
    )
