"""The compiled reductions: divides the rows among threads, and converts what kernels cannot read."""

from collections.abc import Callable

import numpy as np

from gdaccel.backends.numpy.doubled import doubled_slope_of
from gdaccel.backends.numpy.gradient import slope_of
from gdaccel.backends.numpy.gram import gram_of
from gdaccel.backends.numpy.moments import moments_of
from gdaccel.backends.threads import reduce_rows
from gdaccel.core.rows import Array, Floats, Rows, is_native_float
from gdaccel.core.sums import ColumnSums, Gram, Projection, S, Slope

# One kernel call reads this many values, or does this many multiplications if that is fewer rows:
# enough to hide Python's overhead, and soon enough over for Ctrl-C.
_PIECE_VALUES = 1 << 24
_PIECE_PRODUCTS = 1 << 36
_CONVERTED_VALUES = 1 << 19
_FEWEST_CONVERTED_ROWS = 512
# Less work than this does not repay waking a thread, or setting up another kernel call.
_THREAD_VALUES = 1 << 19
# From here, float32 products and a refining pass beat float64 products.
_ROUGH_FEATURES = {4: 96, 8: 160}
_FEATURES_PER_ROUGH_TARGET = 96
UNWEIGHTED = np.empty(0)


def moments(rows: Rows, shift: Floats) -> ColumnSums:
    return over_pieces(lambda X, Y, w, _: moments_of(X, Y, w, shift), rows)


def gram(rows: Rows, shift: Floats, rough: bool) -> Gram:
    n, dtype = rows.X.shape[1], np.float32 if rough and _rough_pays(rows) else np.float64
    piece = min(max(_PIECE_VALUES // rows.width, 1 << 16), max(256, _PIECE_PRODUCTS // (n * rows.width)))
    return over_pieces(lambda X, Y, w, _: gram_of(X, Y, w, shift, dtype), rows, piece, effort=1 + n // 16)


def _rough_pays(rows: Rows) -> bool:
    """Refining costs more with each target, until BLAS takes the targets together."""
    n, k = rows.X.shape[1], rows.Y.shape[1]
    fewest = _ROUGH_FEATURES[4 if rows.X.dtype == np.float32 else 8]
    return bool(n >= max(fewest + _FEATURES_PER_ROUGH_TARGET * min(k - 1, 8), 4 * k))


def gradient(rows: Rows, shift: Floats, theta: Floats, *, multiply: bool = True) -> Slope:
    return over_pieces(lambda X, Y, w, _: slope_of(X, Y, w, shift, theta, multiply=multiply), rows)


def doubled_gradient(rows: Rows, shift: Floats, theta: Floats) -> Slope:
    piece = max(64, _PIECE_VALUES // theta.size)
    return over_pieces(lambda X, Y, w, _: doubled_slope_of(X, Y, w, shift, theta), rows, piece, effort=4)


def project(rows: Rows, shift: Floats, directions: Floats) -> Projection:
    def work(X: Array, Y: Array, w: Array, _: slice) -> Projection:
        if directions.shape[1] == 1:
            slope = slope_of(X, Y, w, shift, directions)
            return Projection(slope.products, slope.squares[None])
        projected = np.empty(Y.shape)
        products = slope_of(X, Y, w, shift, directions, keep=projected).products
        inner = gram_of(projected, Y[:, :0], w, np.zeros(Y.shape[1]), np.float64).products[1:, 1:]
        return Projection(products, inner)

    piece = max(64, _CONVERTED_VALUES // sum(directions.shape))
    return over_pieces(work, rows._replace(Y=_zero_targets(rows.size, directions)), piece)


def predict(X: Array, theta: Floats, dtype: type = np.float64) -> Array:
    result: Array = np.empty((X.shape[0], theta.shape[1]), dtype)
    origin = np.zeros(X.shape[1])

    def work(X: Array, Y: Array, w: Array, span: slice) -> Slope:
        return slope_of(X, Y, w, origin, theta, keep=result[span], multiply=False)

    over_pieces(work, Rows(X, _zero_targets(len(result), theta)))
    return result


def _zero_targets(rows: int, theta: Floats) -> Floats:
    return np.broadcast_to(0.0, (rows, theta.shape[1]))


def over_pieces(
    work: Callable[[Array, Array, Array, slice], S], rows: Rows, piece: int | None = None, effort: int = 1
) -> S:
    """Runs work(X, Y, w, span) on pieces of the rows. `effort` is its cost against a gradient's."""
    piece = piece or max(64, _PIECE_VALUES // rows.width)
    converted = [array for array in rows if array is not None and not is_native_float(array)]
    if converted:
        columns = sum(array.shape[1] if array.ndim == 2 else 1 for array in converted)
        piece = min(piece, max(_CONVERTED_VALUES // columns, min(_FEWEST_CONVERTED_ROWS, effort * 64)))

    def run(span: slice) -> S:
        X, Y, w = rows.take(span).map(_readable)
        return work(X, Y, UNWEIGHTED if w is None else w, span)

    # A Gram matrix takes as long to set up and merge as a few hundred rows take to multiply.
    least = max(_THREAD_VALUES // (rows.width * effort), min(effort * 256, rows.size // 2), effort * 16)
    return reduce_rows(run, rows.size, least=least, most=piece)


def _readable(array: Array) -> Array:
    return array if is_native_float(array) else array.astype(np.float64)
