"""The routes for cards with little float64: each keeps the accuracy that it reports."""

import numpy as np
import pytest

import gdaccel as gd
from gdaccel.backends.cupy.gram import choose_route
from gdaccel.core.rows import Rows
from tests.cuda.cases import assert_close, make_rows, shape_name
from tests.cuda.test_kernels import check_passes, shifted
from tests.oracles import conditioned, objective, qr_theta, scaled_error


def gram_error(result, rows, shift):
    """The largest, relative to the lengths of its two columns."""
    Z, w = shifted(rows, shift)
    products, d = Z.T @ (w[:, None] * Z), 1 + rows.X.shape[1]
    lengths = np.sqrt(products.diagonal()) + 1e-150
    errors = (result.products - products[:d]) / lengths / lengths[:d, None]
    return abs(np.append(errors, (result.target_squares - products.diagonal()[d:]) / lengths[d:] ** 2)).max()


@pytest.mark.parametrize(
    "shape", [(3, "C", "f4", 1, False), (21, "F", "f4", 2, True), (200, "C", "f4", 1, False)], ids=shape_name
)
def test_float64_passes_keep_every_digit(slow_card, shape):
    backend = slow_card()
    rows, shift, theta = make_rows(131 + 12_000 // shape[0], *shape)
    for own in (shift, np.zeros_like(shift)):
        check_passes(backend, rows.map(backend.to_device), rows, own, theta)


def test_widening_by_integer_operations_is_exact(slow_card):
    bits = np.random.default_rng(0).integers(0, 1 << 32, 3000, dtype=np.uint32)
    limits = np.finfo("f4")
    x = np.append(bits.view("f4"), np.array([0, np.inf, -np.inf, limits.max, -limits.smallest_normal], "f4"))
    with np.errstate(invalid="ignore"):
        expected = np.where(abs(x) < limits.smallest_normal, 0, x.astype("f8"))
    np.testing.assert_array_equal(slow_card().predict(x[:, None], np.array([[0.0], [1.0]]))[:, 0], expected)


@pytest.mark.parametrize(
    ("m", "shape", "kernel", "bound"),
    [
        (9000, (3, "C", "f4", 1, False), "gram_fixed", 5e-8),
        (3000, (21, "F", "f8", 2, True), "gram_fixed", 5e-8),
        (300, (120, "C", "f4", 1, False), "gram_fixed", 2e-7),
        (2100, (180, "F", "f4", 1, True), "gram_tiled", 1e-5),
        (90, (300, "C", "f8", 1, False), "gram_tiled", 1e-5),
        (2100, (150, "C", "f4", 9, True), "gram_panel", 1e-5),
    ],
)
def test_rough_products_are_as_accurate_as_they_claim(slow_card, m, shape, kernel, bound):
    backend = slow_card()
    rows, shift, _ = make_rows(m, *shape)
    assert choose_route(backend.card, rows, rough=True).kernel == kernel
    for placed in (rows, rows.map(backend.to_device)):
        result = backend.gram(placed, shift, rough=True)
        assert gram_error(result, rows, shift) < result.rounding < bound
        assert_close(result.tally[0], shifted(rows, shift)[1].sum())


def test_a_card_with_fast_float64_makes_no_rough_products(tuned, monkeypatch):
    backend, (rows, shift, _) = tuned(), make_rows(99, 16, "C", "f4")
    monkeypatch.setattr(backend.card, "slow_float64", False)
    assert gram_error(backend.gram(rows, shift, rough=True), rows, shift) < 1e-14


HARD_COLUMNS = {
    "repeated": lambda rng, m: np.tile(rng.normal(size=(4, 3)) * [1, 1e-2, 1e-4] + [0, 0, 1e-3], (m // 4, 1)),
    "sorted": lambda rng, m: np.sort(rng.lognormal(0, 3, (m, 3)), axis=0),
    "offset": lambda rng, m: rng.normal(size=(m, 3)) + np.array([1e3, -1e6, -(2.0**20)]),
    "extreme": lambda rng, m: rng.normal(size=(m, 3)) * [1e-33, 1, 1e37],
    "rare": lambda rng, m: np.arange(m)[:, None] % [m - 9, 5000, 77] == 70,
    "constant": lambda rng, m: np.tile([0, -3.3, 1e30], (m, 1)),
}


@pytest.mark.parametrize("columns", HARD_COLUMNS.values(), ids=HARD_COLUMNS)
def test_fixed_point_keeps_its_claim_on_hard_columns(slow_card, rng, columns):
    X = columns(rng, 20_000).astype("f4")
    rows = Rows(X, X[:, 1:2].astype("f8") / 3)
    shift = np.hstack(rows[:2])[::313].mean(axis=0)
    # Equal blocks must not be rounded alike.
    result = slow_card(staging_bytes=80_000).gram(rows, shift, rough=True)
    assert gram_error(result, rows, shift) < result.rounding < 4e-7


@pytest.mark.parametrize("size", [1e-80, 1e80])
def test_fixed_point_takes_weights_of_any_size(slow_card, size):
    rows, shift, _ = make_rows(3000, 21, "F", "f8", 2, True)
    rows = rows._replace(w=size * rows.w**20)
    result = slow_card().gram(rows, shift, rough=True)
    assert gram_error(result, rows, shift) < result.rounding < 2e-7


def test_fixed_point_errors_cancel_on_equal_rows(slow_card):
    """Rounding to the nearest step would leave the error of one row, some 1e-8."""
    rows = Rows(np.full((200_000, 3), [0.1, 0.7, 1.3], "f4"), np.full((200_000, 1), 0.3))
    shift = np.array([0.01, 0.02, 0.03, 0.04])
    assert gram_error(slow_card().gram(rows, shift, rough=True), rows, shift) < 3e-10


def test_fixed_point_sums_do_not_overflow(slow_card):
    X = np.full((1_200_000, 3), 3.999, "f4")
    X[:20_000] = 1  # so that the later rows fill the range that these set
    rows = Rows(X, X[:, :1].astype("f8"))
    assert gram_error(slow_card().gram(rows, np.zeros(4), rough=True), rows, np.zeros(4)) < 1e-10


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_is_located(slow_card, bad):
    rows, _, _ = make_rows(5000, 3, "C", "f4")
    rows.X[4998, 1] = bad
    with pytest.raises(ValueError, match=r"row 4,?998.*column 1"):
        gd.solve(rows.X, rows.Y.astype("f8"), backend=slow_card())


@pytest.mark.parametrize("copies", [1, 250])
@pytest.mark.parametrize("kappa", [1.5, 30, 1e4])
def test_fits_keep_the_guarantee(slow_card, rng, kappa, copies):
    X = ((conditioned(rng, 10_000 // copies, 3, kappa) + 3) * [1e-20, 1, 1e20]).astype("f4")
    y = X @ (rng.normal(size=3) / X.std(axis=0, dtype="f8")) + rng.normal(size=len(X))
    fit = gd.solve(np.repeat(X, copies, axis=0), np.repeat(y, copies), backend=slow_card())
    assert scaled_error(X.astype("f8"), fit.coef, qr_theta(X, y)[1:]) < 2e-7


@pytest.mark.parametrize("widest_fixed", [176, 0], ids=["fixed point", "float32"])
def test_a_constant_column_does_not_bring_back_float64_products(slow_card, monkeypatch, rng, widest_fixed):
    backend, X = slow_card(widest_fixed_gram=widest_fixed), rng.normal(size=(2000, 16)).astype("f4")
    X[:, :2], roughs, gram = (0, 1), [], backend.gram
    y = (X.sum(axis=1) + rng.normal(size=2000)).astype("f4")
    monkeypatch.setattr(backend, "gram", lambda *a, rough: (roughs.append(rough), gram(*a, rough=rough))[1])
    fit = gd.solve(X, y, backend=backend)
    assert (roughs, fit.rank) == ([True], 14)
    assert scaled_error(X[:, 2:], fit.coef[2:], qr_theta(X[:, 2:], y)[1:]) < 2e-7


@pytest.mark.parametrize(("offset", "is_centred"), [(3, False), (1e5, True)])
def test_refinement_centres_the_rows_only_where_their_offset_matters(
    slow_card, monkeypatch, rng, offset, is_centred
):
    backend, X, shifts = (
        slow_card(widest_fixed_gram=0),
        (rng.normal(size=(2000, 16)) + offset).astype("f4"),
        [],
    )
    y, gradient = (X.sum(axis=1) + rng.normal(size=2000)).astype("f4"), backend.gradient
    monkeypatch.setattr(backend, "gradient", lambda *a: (shifts.append(a[1].any()), gradient(*a))[1])
    fit, truth = gd.solve(X, y, backend=backend), qr_theta(X, y)
    assert shifts == [is_centred]
    np.testing.assert_allclose(fit.coef, truth[1:], rtol=1e-9)
    assert fit.intercept == pytest.approx(truth[0], abs=1e-9 * offset)
    assert fit.loss == pytest.approx(objective(X, y, truth), rel=1e-9)


@pytest.mark.parametrize(("solver", "excess"), [("batch", 1e-8), ("minibatch", 5e-4), ("sgd", 5e-4)])
@pytest.mark.parametrize("signal", [1, 1e-5])
def test_descent_needs_no_float64_products(slow_card, monkeypatch, rng, solver, excess, signal):
    backend, X, roughs = slow_card(), (conditioned(rng, 900, 3, 30) + 3).astype("f4"), []
    noise, gram = rng.normal(size=900), backend.gram
    y = signal * X[:, 0] / X[:, 0].std() + noise - X @ qr_theta(X, noise)[1:]
    monkeypatch.setattr(backend, "gram", lambda *a, rough: (roughs.append(rough), gram(*a, rough=rough))[1])
    fit = gd.solve(X, y, solver, backend=backend)
    assert (roughs, fit.converged) == ([True], True)
    assert fit.loss == pytest.approx(objective(X, y, fit.theta), rel=1e-10)
    assert fit.loss == pytest.approx(objective(X, y, qr_theta(X, y)), rel=excess)
