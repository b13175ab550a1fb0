"""The two hot passes for a few features and one target, straight from memory with every sum in a register.

Copying such short rows to a panel would cost more than their arithmetic. Each width has its own kernel.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from gdaccel.backends.numpy.compiling import kernel
from gdaccel.backends.numpy.panel import read_weights, settle
from gdaccel.backends.numpy.simd import LANES, LINE_BYTES, Buffer, Value, Variable, loop, totals, vectorised
from gdaccel.backends.portable import pair_places
from gdaccel.core.doubled import two_sum
from gdaccel.core.rows import Array, Floats
from gdaccel.core.sums import FLOAT64_ROUNDING, Gram, Slope

_RUN_ROWS = 512
_PREFETCH_BYTES = 4096


def takes_gram(X: Array, Y: Array) -> bool:
    return bool(X.shape[1] <= LANES // 2) and takes_slope(X, Y)


def takes_slope(X: Array, Y: Array) -> bool:
    (m, n), (down, across), size = X.shape, X.strides, X.itemsize
    is_dense = down == size or (down, across) == (n * size, size)
    return bool(n < LANES <= m and is_dense and Y.shape[1] == 1 and Y.strides[0] == Y.itemsize)


def narrow_gram(X: Array, Y: Array, w: Array, shift: Floats) -> Gram:
    tally, (high, low) = _sums(True, X, Y, w, np.array(shift))
    products = (high + low)[pair_places(len(shift) + 1)]
    return Gram(tally, products[:-1], products[-1, -1:], np.float64(FLOAT64_ROUNDING))


def narrow_slope(X: Array, Y: Array, w: Array, shift: Floats, theta: Floats) -> Slope:
    # The intercept is y's shift.
    tally, (high, low) = _sums(False, X, Y, w, np.concatenate([shift, theta[:, 0]]))
    return Slope(tally, high[-1:] + low[-1:], *two_sum(high[:-1, None], low[:-1, None]))


def _sums(is_gram: int, X: Array, Y: Array, w: Array, constants: Floats) -> tuple[Floats, Floats]:
    n, tally = X.shape[1], np.zeros(3)
    sums = np.zeros((3, 1, len(_pairs(is_gram, n))))
    accumulate = _kernel_for(int(is_gram), n, by_rows=int(X.strides[0] != X.itemsize))
    accumulate(X, Y, w, constants, np.ones(_RUN_ROWS), sums[0], sums[1:], tally)
    return tally, sums[1:, 0]


@cache
def _pairs(is_gram: int, n: int) -> list[tuple[int, int]]:
    """Which of [1, x, y] are multiplied; for a gradient, the residual stands in y's place."""
    return (
        list(combinations_with_replacement(range(n + 2), 2))
        if is_gram
        else [(n + 1, j) for j in range(n + 2)]
    )


def _read(A: Buffer, row: Value, columns: int, interleaved: int) -> list[Value]:
    ahead = row + _PREFETCH_BYTES // (A.itemsize * (columns if interleaved else min(columns, 2)))
    for j in range(0, columns * LANES, LINE_BYTES // A.itemsize) if interleaved else range(columns):
        A.prefetch(ahead, j)
    if not interleaved:
        return [A.vector(row, j).cast() for j in range(columns)]
    rows = A.vector(row, 0, lanes=columns * LANES)
    return [rows.pick(range(j, columns * LANES, columns)).cast() for j in range(columns)]


@vectorised
def _add_run(
    is_gram: int,
    n: int,
    by_rows: int,
    X: Buffer,
    Y: Buffer,
    first: Value,
    count: Value,
    constants: Buffer,
    weights: Buffer,
    running: Buffer,
) -> None:
    known = [constants.scalar(j).spread() for j in range(n + 1 if is_gram else 2 * n + 1)]
    sums = [Variable(running.zeros()) for _ in _pairs(is_gram, n)]
    for i in loop(count, LANES):
        columns = [*_read(X, first + i, n, by_rows), *_read(Y, first + i, 1, False)]
        values = [known[0].like(1.0), *(column - known[j] for j, column in enumerate(columns))]
        if not is_gram:
            values[-1] = -values[-1]
            for j in range(1, n + 1):
                values[-1] = values[j].times_plus(known[n + j], values[-1])
        for total, (a, b) in zip(sums, _pairs(is_gram, n), strict=True):
            total.add_product(values[a] * weights.vector(i), values[b])
    running.add(totals([total.value for total in sums]), 0, 0)


@cache
def _kernel_for(is_gram: int, n: int, *, by_rows: int) -> Callable[..., Any]:
    # Numba's disk cache works only for a closure over plain numbers.
    def accumulate(
        X: Array,
        Y: Array,
        w: Array,
        constants: Array,
        weights: Array,
        running: Array,
        settled: Array,
        tally: Array,
    ) -> None:
        m, rest = len(X), len(X) % LANES
        for first in range(0, m, _RUN_ROWS):
            count = min(_RUN_ROWS, m - rest - first)
            read_weights(w, first, count, weights, tally)
            _add_run(is_gram, n, by_rows, X, Y, first, count, constants, weights, running)
            settle(running, settled)
        # The last vector overlaps the one before, whose rows get no weight this time.
        for i in range(LANES):
            weights[i] = i >= LANES - rest
        read_weights(w, m - rest, rest, weights[LANES - rest :], tally)
        _add_run(is_gram, n, by_rows, X, Y, m - LANES, LANES, constants, weights, running)
        settle(running, settled)

    accumulate.__qualname__ += f"_{is_gram}_{n}_{by_rows}"
    return kernel(inputs=3)(accumulate)
