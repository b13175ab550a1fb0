"""The sparse gradient in doubled precision, which has digits enough to apply any shift to the sums."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gdaccel.backends import portable
from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.sparse.pieces import arrays, over_pieces, target_of, weights_of
from gdaccel.core import doubled
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sums import Slope

_two_sum = subroutine(doubled.two_sum)


def doubled_gradient(rows: Rows, shift: Floats, theta: Floats) -> Slope:
    X, k, betas = rows.X, theta.shape[1], np.ascontiguousarray(theta[1:].T)
    # The prediction at x = 0.
    origin, origin_low = doubled.dot(np, np.append(1.0, -shift)[:, None], theta)

    def work(span: slice) -> Slope:
        w, sums, squares = weights_of(rows, span), np.zeros((k, len(theta), 2)), np.empty(k)
        for j in range(k):
            y = target_of(rows, span, j)
            squares[j] = _accumulate(y, *arrays(X, span), w, betas[j], origin[j], origin_low[j], sums[j])
        return Slope(portable.tally(np, Rows(y, y, w if len(w) else None)), squares, *sums.T)

    sums = over_pieces(work, X, setup=len(shift))
    pair, factors = np.array([sums.products, sums.low]), np.append(0.0, -shift)[None, :, None]
    moved = doubled.dot(np, np.concatenate([factors, factors]), np.ascontiguousarray(pair[:, :1]))
    return sums.merge(Slope(np.zeros(3), np.zeros(k), *moved))


@intrinsic
def _times_plus(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, rounded once."""
    return types.float64(*[types.float64] * 3), lambda _, builder, __, values: builder.fma(*values)


@subroutine
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product = a * b
    high, lost = _two_sum(high, product)
    return high, low + (lost + _times_plus(a, b, -product))


@subroutine
def _add_to(sums: Array, j: np.uint64, value: float, factor: float, factor_low: float) -> None:
    high, low = _add_product(sums[j, 0], sums[j, 1] + value * factor_low, value, factor)
    # Left to grow, the low part would round away what it is there to keep.
    sums[j, 0], sums[j, 1] = _two_sum(high, low)


@kernel(inputs=1)
def _accumulate(
    y: Array, data: Array, indices: Array, starts: Array, w: Array, beta: Array,
    origin: float, origin_low: float, sums: Array,
) -> float:  # fmt: skip
    """Adds Σ w r [1, x] to `sums`, as pairs, and returns Σ w r²."""
    squares = squares_low = 0.0
    for i in range(len(y)):
        entries = range(np.uint64(starts[i]), np.uint64(starts[i + 1]))
        high, low = _two_sum(origin, -np.float64(y[i]))
        low += origin_low
        for at in entries:
            high, low = _add_product(high, low, np.float64(data[at]), beta[np.uint64(indices[at])])
        residual, residual_low = _two_sum(high, low)
        weight = w[i] if len(w) else 1.0
        weighted, weighted_low = _add_product(0.0, weight * residual_low, weight, residual)
        squares, squares_low = _add_product(squares, squares_low, weighted, residual)
        _add_to(sums, np.uint64(0), 1.0, weighted, weighted_low)
        for at in entries:
            _add_to(sums, np.uint64(indices[at] + 1), np.float64(data[at]), weighted, weighted_low)
    return squares + squares_low
