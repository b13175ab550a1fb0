"""The scatter pass as a Gram matrix weighted by the squared residuals, and whitened afterwards."""

import numpy as np

from gdaccel.backends.numpy.fused import over_pieces
from gdaccel.backends.numpy.gradient import slope_of
from gdaccel.backends.numpy.gram import gram_of
from gdaccel.backends.threads import UNTHREADED_PRODUCTS
from gdaccel.core.rows import Array, Floats, Rows, spans
from gdaccel.core.sums import FLOAT64_ROUNDING, SATURATED, Scatter

# A piece is read again for each target, so it should stay in the last cache.
_PIECE_VALUES = 1 << 20
_WHITENED_VALUES = 1 << 16
_LARGEST_ERROR = 1e-9
_FEWEST_STACKED_ROWS = 16


def scatter(rows: Rows, shift: Floats, theta: Floats, basis: Floats, power: int) -> Scatter | None:
    """None for what only the portable pass does well.

    That is saturated rows, the leverages of wide rows, and sums that would cancel when whitened.
    """
    n, stacked = len(shift), min(256, UNTHREADED_PRODUCTS // max(1, basis.size))
    if power and stacked < _FEWEST_STACKED_ROWS:
        return None

    def work(X: Array, Y: Array, w: Array, _: slice) -> Scatter:
        residuals, factors, saturated = np.empty(Y.shape), w if len(w) else 1.0, False
        slope = slope_of(X, Y, w, shift, theta, keep=residuals, multiply=False)
        if power:
            slack = 1 - factors * _squared_lengths(X, shift, basis, stacked)
            factors, saturated = factors / slack ** (power / 2), bool((slack < SATURATED).any())
        grams = [gram_of(X, Y[:, :0], (each * factors) ** 2, shift, np.float64) for each in residuals.T]
        return Scatter(slope.tally, slope.squares, np.array([each.products for each in grams]), saturated)

    sums = over_pieces(work, rows, max(_PIECE_VALUES // rows.width, 16 * n), effort=1 + n // 16)
    outer = basis.T @ sums.outer @ basis
    terms = sums.outer.diagonal(axis1=1, axis2=2) @ basis**2
    accurate = FLOAT64_ROUNDING * terms <= _LARGEST_ERROR * outer.diagonal(axis1=1, axis2=2)
    usable = accurate.all() and np.isfinite(outer).all() and not sums.saturated
    return sums._replace(outer=outer) if usable else None


def _squared_lengths(X: Array, shift: Floats, basis: Floats, stacked: int) -> Floats:
    """‖z · basis‖² of each row, from stacks of small products, since the callers already fill the cores."""
    size = max(1, _WHITENED_VALUES // (stacked * len(basis))) * stacked
    Z, lengths = np.ones((size, len(basis))), np.empty(len(X))
    for span in spans(0, len(X), size):
        count = span.stop - span.start
        np.subtract(X[span], shift, out=Z[:count, 1:])
        U = (Z.reshape(-1, stacked, len(basis)) @ basis).reshape(size, -1)[:count]
        lengths[span] = np.vecdot(U, U)
    return lengths
