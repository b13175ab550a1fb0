"""The sketch kernels. Each thread fills its own buckets, and takes their Gram matrix."""

import numpy as np

from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.fused import UNWEIGHTED
from gdaccel.backends.numpy.gram import gram_of
from gdaccel.backends.numpy.panel import new_panel
from gdaccel.backends.numpy.simd import LANES, Buffer, Value, loop, vectorised
from gdaccel.backends.threads import reduce_rows, thread_limit
from gdaccel.core.buckets import Buckets
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sums import Gram

# The sums that are being added to stay in the second cache.
_TILE_BYTES = 256 << 10
_PIECE_VALUES = 1 << 25
_PREFETCH_BYTES = 4096
_COLUMNS_TOGETHER = 4


def sketch(rows: Rows, shift: Floats, depth: int, rough: bool) -> Gram:
    """X must have contiguous rows or columns."""
    X, n, buckets = rows.X, rows.X.shape[1], Buckets.deal(rows.size, depth)
    dtype, width = np.float32 if rough else np.float64, rows.width
    factors = buckets.signs * (1.0 if rows.w is None else np.sqrt(rows.w, dtype=np.float64))
    others, shift_x = np.ones((width - n, rows.size)), shift[:n].copy()  # the constant, and y
    np.subtract(rows.Y[:].T, shift[n:, None], out=others[1:])

    def of_buckets(span: slice) -> Gram:
        count = span.stop - span.start
        plan = buckets.turns, buckets.size, span.start, count, factors
        last = new_panel(len(others), count, dtype)
        _add_columns(others.T, *plan, np.zeros(len(others)), last)
        if X.strides[1] == X.itemsize:
            sums = new_panel(count, n + 1, dtype)
            _add_rows(X, *plan, max(1, _TILE_BYTES // sums.strides[0]), shift_x, sums)
        else:
            sums = new_panel(n + 1, count, dtype)
            _add_columns(X, *plan, shift_x, sums)
            sums = sums.T
        sums[:count, n] = last[0, :count]
        return gram_of(sums[:count, : n + 1], last[1:, :count].T, UNWEIGHTED, np.zeros(width), dtype)

    # Every further piece costs another n × n matrix to set up and merge.
    least = max(64, buckets.size // thread_limit())
    return reduce_rows(of_buckets, buckets.size, least=least, most=max(4 * n, _PIECE_VALUES // n), unit=1)


@vectorised
def _add_row(
    X: Buffer, row: Value, whole: Value, factors: Buffer, shift: Buffer, sums: Buffer, at: Value
) -> None:
    factor = factors.scalar(row).spread()
    for j in loop(whole, LANES):
        X.prefetch(row, j + _PREFETCH_BYTES // X.itemsize)
        sums.add((X.vector(row, j).cast() - shift.vector(j)) * factor, at, j)


@kernel(inputs=1)
def _add_rows(
    X: Array, turns: Array, total: int, first: int, count: int, factors: Array, tile: int,
    shift: Array, sums: Array,
) -> None:  # fmt: skip
    """Fills `count` of the `total` buckets, from the `first`."""
    m, n = X.shape
    whole = n - n % LANES
    for start in range(0, count, tile):
        for stripe in range(len(turns)):
            place = (first + start + turns[stripe]) % total
            for bucket in range(start, min(start + tile, count)):
                row = stripe * total + place
                place = place + 1 if place + 1 < total else 0
                if row < m:
                    _add_row(X, row, whole, factors, shift, sums, bucket)
                    for j in range(whole, n):
                        sums[bucket, j] += (X[row, j] - shift[j]) * factors[row]


@vectorised
def _add_run(
    X: Buffer, row: Value, whole: Value, j: Value, factors: Buffer, shift: Buffer, sums: Buffer, at: Value,
    columns: int,
) -> None:  # fmt: skip
    centres = [shift.scalar(j + c).spread() for c in range(columns)]
    for i in loop(whole, LANES):
        for c, centre in enumerate(centres):
            X.prefetch(row + i + 1024 // X.itemsize, j + c)
            sums.add((X.vector(row + i, j + c).cast() - centre) * factors.vector(row + i), j + c, at + i)


@subroutine
def _add_runs(
    X: Array, row: int, size: int, j: int, factors: Array, shift: Array, sums: Array, at: int
) -> None:
    """Adds consecutive rows to consecutive buckets, in the columns from j that are taken together."""
    size, stop = max(0, min(size, len(X) - row)), min(j + _COLUMNS_TOGETHER, X.shape[1])
    whole = size - size % LANES
    if stop - j == _COLUMNS_TOGETHER:
        _add_run(X, row, whole, j, factors, shift, sums, at, _COLUMNS_TOGETHER)
    for column in range(j, stop):
        if stop - j < _COLUMNS_TOGETHER:
            _add_run(X, row, whole, column, factors, shift, sums, at, 1)
        for i in range(whole, size):
            sums[column, at + i] += (X[row + i, column] - shift[column]) * factors[row + i]


@kernel(inputs=1)
def _add_columns(
    X: Array, turns: Array, total: int, first: int, count: int, factors: Array, shift: Array, sums: Array
) -> None:
    """`_add_rows` for contiguous columns, into the transpose."""
    for j in range(0, X.shape[1], _COLUMNS_TOGETHER):
        for stripe in range(len(turns)):
            place = (first + turns[stripe]) % total
            before = min(count, total - place)
            _add_runs(X, stripe * total + place, before, j, factors, shift, sums, 0)
            _add_runs(X, stripe * total, count - before, j, factors, shift, sums, before)
