"""The fused reductions against their formulas, written out in NumPy."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from gdaccel.backends.cupy import gram, gram_plans, layout
from gdaccel.core.rows import Rows
from tests.cuda.cases import SHAPES, assert_close, make_rows, shape_name
from tests.cuda.emulation import emulated_backend, ndarray


def shifted(rows, shift):
    """[1, X − shift, Y − shift] and the weights, in float64."""
    Z = np.column_stack([np.ones(rows.size), np.hstack([rows.X, rows.Y]) - shift])
    return Z, np.ones(rows.size) if rows.w is None else rows.w.astype("f8")


def check_passes(backend, placed, rows, shift, theta, tolerance=1e-13):
    n, close = rows.X.shape[1], partial(assert_close, tolerance=tolerance)
    Z, w = shifted(rows, shift)
    products, residuals = Z.T @ (w[:, None] * Z), Z[:, : n + 1] @ theta - rows.Y
    tally = [w.sum(), (w > 0).sum(), 0]

    result = backend.gram(placed, shift)
    close(result.tally, tally)
    close(result.products, products[: n + 1])
    close(result.target_squares, products.diagonal()[n + 1 :])

    for run in (backend.gradient, backend.doubled_gradient):
        result = run(placed, shift[:n], theta)
        close(result.tally, tally)
        close(result.squares, w @ residuals**2)
        close(result.products + result.low, Z[:, : n + 1].T @ (w[:, None] * residuals))

    result = backend.moments(placed, shift)
    close(result.tally, tally)
    close(np.append(result.sums, result.squares), np.append(products[0, 1:], products.diagonal()[1:]))
    close(result.longest, (w * (1 + (rows.X.astype("f8") ** 2).sum(axis=1))).max())

    close(backend.to_host(backend.predict(placed.X, theta)), rows.X @ theta[1:] + theta[0])


@pytest.mark.parametrize("shape", SHAPES, ids=shape_name)
def test_passes_match_their_formulas(tuned, shape):
    backend = tuned()
    for m in (1, 131 + 12_000 // shape[0]):
        rows, shift, theta = make_rows(m, *shape)
        check_passes(backend, rows.map(backend.to_device), rows, shift, theta)


@pytest.mark.parametrize(("n", "k"), [(2048, 1), (2049, 1), (3, 9), (3, 300)])
def test_passes_on_either_side_of_the_kernels_limits(tuned, n, k):
    backend = tuned()
    rows, shift, theta = make_rows(7, n, "F", "f8", k, True)
    check_passes(backend, rows.map(backend.to_device), rows, shift, theta)


@pytest.mark.parametrize("view", [np.s_[::-2], np.s_[5:, ::-2]], ids=["rows", "columns"])
def test_strided_views_are_read_in_place(tuned, view):
    backend = tuned()
    whole, _, _ = make_rows(3001, 6)

    def views(X, one):
        return Rows(X[view][:, :3], X[view][:, -1:], one[: len(X[view])])

    X, one = whole.X, np.array([0.5])
    placed = views(backend.to_device(X), backend.xp.broadcast_to(backend.to_device(one), (3001,)))
    check_passes(backend, placed, views(X, np.broadcast_to(one, 3001)), np.ones(4), np.ones((4, 1)))


@pytest.mark.parametrize("on_host", [True, False], ids=["host", "device"])
@pytest.mark.parametrize("n", [3, 175])
def test_other_dtypes_pass_in_many_blocks(tuned, n, on_host):
    backend = tuned(panel_values=3000, staging_bytes=40_000, widest_tiled_gram=99)
    rows, shift, theta = make_rows(1100 + 9000 // n, n)
    rows = Rows(rows.X.astype("i2"), rows.Y.astype("f2"), rows.X[:, 0] > shift[0])
    check_passes(backend, rows if on_host else rows.map(backend.to_device), rows, shift, theta)


def test_long_inputs_get_more_blocks_and_flushes(tuned, monkeypatch):
    monkeypatch.setitem(layout.LONGEST_SUM, "double", 8)
    monkeypatch.setattr(layout, "_LONGEST_STREAMED_SUM", 8)
    monkeypatch.setattr(gram, "tensor_plan", gram_plans.tensor_plan.__wrapped__)
    monkeypatch.setattr(gram, "squares_plan", gram_plans.squares_plan.__wrapped__)
    backend = tuned()
    rows, shift, theta = make_rows(9000, 16, "C", "f4")
    check_passes(backend, rows.map(backend.to_device), rows, shift, theta)


@pytest.mark.cuda_emulated
@pytest.mark.parametrize("k", [9, 129])
def test_cublas_is_given_no_long_sum(monkeypatch, k):
    """The host's BLAS sums in short runs, so no result here would show one."""
    lengths, multiply = [], ndarray.__matmul__
    monkeypatch.setattr(ndarray, "__matmul__", lambda a, b: (lengths.append(len(b)), multiply(a, b))[1])
    rows, shift, theta = make_rows(70_000, 2, k=k)
    with emulated_backend() as backend:
        placed = rows.map(backend.to_device)
        assert backend.gram(placed, shift).tally[0] == rows.size
        assert backend.gradient(placed, shift[:2], theta).tally[0] == rows.size
    assert max(lengths) <= 1 << 16


@pytest.mark.parametrize("n", [2, 40])
def test_doubled_gradient_keeps_what_float64_cancels(tuned, n):
    rows, shift, _ = make_rows(150, n, weighted=True)
    Z, w = shifted(rows, shift)
    theta = np.linalg.lstsq(np.sqrt(w)[:, None] * Z[:, :-1], np.sqrt(w)[:, None] * rows.Y)[0]
    exact = np.frompyfunc(Fraction, 1, 1)
    Z = np.column_stack([exact(Z[:, 0]), exact(rows.X) - exact(shift[:n])])
    expected = Z.T @ (exact(w)[:, None] * (Z @ exact(theta) - exact(rows.Y.astype("f8"))))
    result = tuned().doubled_gradient(rows, shift[:n], theta)
    assert abs(exact(result.products) + exact(result.low) - expected).max() < 1e-27


@pytest.mark.parametrize("shape", [SHAPES[1], SHAPES[6], SHAPES[11]], ids=shape_name)
def test_bad_values_in_the_last_row_show_in_the_sums(tuned, shape):
    backend, n = tuned(), shape[0]
    rows, shift, theta = make_rows(99, *shape)
    rows.w[-2:], rows.X[-1, -1] = (-1, 0), np.inf
    sums, slope = backend.gram(rows, shift), backend.gradient(rows, shift[:n], theta)
    assert sums.tally[2] == slope.tally[2] == 1
    assert not np.isfinite(sums.products[n, n])
    assert not np.isfinite(slope.squares).any()


@pytest.mark.cuda_emulated
def test_offsets_past_32_bits(tmp_path):
    rows, shift, theta = make_rows(5, 16, "C", "f4")
    # A sparse file, so that only the pages in use take memory.
    spread = np.memmap(tmp_path / "rows", "f4", "w+", shape=(5, 1 << 30)).view(np.ndarray)[:, :16]
    spread[:] = rows.X
    with emulated_backend() as backend:
        check_passes(backend, rows.map(backend.to_device)._replace(X=ndarray(spread)), rows, shift, theta)
    (tmp_path / "rows").unlink()
