"""The gradient kernel: residuals and their products with X, from one read of the rows."""

from collections.abc import Callable

import numpy as np

from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.narrow import narrow_slope, takes_slope
from gdaccel.backends.numpy.panel import GRANULE, new_panel, pack, padded, panel_length, read_weights, settle
from gdaccel.backends.numpy.rowwise import add_consecutive_rows
from gdaccel.backends.numpy.simd import LANES, Buffer, Value, Variable, loop, totals, vectorised, when
from gdaccel.core.doubled import two_sum
from gdaccel.core.rows import Array, Floats
from gdaccel.core.sums import Slope

_BY_ROWS, _BY_COLUMNS, _BY_PANEL = range(3)
_COLUMN_PANEL_BYTES = 400 << 10
_ROWS_A_SUM = 1024
_NOTHING = np.empty((0, 0))


def slope_of(
    X: Array,
    Y: Array,
    w: Array,
    shift: Floats,
    theta: Floats,
    *,
    keep: Floats = _NOTHING,
    multiply: bool = True,
) -> Slope:
    """`keep` (m, k) receives the residuals. Without `multiply`, the products with X are skipped."""
    if keep is _NOTHING and takes_slope(X, Y):
        return narrow_slope(X, Y, w, shift, theta)
    n, k = X.shape[1], Y.shape[1]
    route, length, ahead = _plan(X, reads_once=k == 1 and not multiply)
    # A row of `sums` holds Σ w r x, padding to a whole vector, and then Σ w r and Σ w r².
    vectors, work = new_panel(2 + 4 * k, n + k + LANES), new_panel(3 + k, length)
    shifts, betas, sums, settled = (
        vectors[:2],
        vectors[2 : 2 + k],
        vectors[2 + k : 2 + 2 * k],
        vectors[2 + 2 * k :].reshape(2, k, -1),
    )
    shifts[0, :n], betas[:, :n], work[:2] = shift, theta[1:].T, 1
    panel, tally = new_panel(n, length if route == _BY_PANEL else GRANULE), np.zeros(3)
    _accumulate(
        X, Y, w, panel.T, route, length, ahead, int(multiply), shifts, theta[0].copy(), betas,
        work, panel, keep, sums, settled, tally,
    )  # fmt: skip
    high, low = np.concatenate([settled[:, :, -2:-1], settled[:, :, :n]], axis=2).transpose(0, 2, 1)
    return Slope(tally, settled[0, :, -1] + settled[1, :, -1], *two_sum(high, low))


def _plan(X: Array, *, reads_once: bool) -> tuple[int, int, int]:
    """The route, the rows taken at a time, and how many rows ahead to prefetch. The sizes are measured."""
    n, size = X.shape[1], X.itemsize
    if X.strides[0] != size:
        if X.strides[1] == size and n >= LANES:
            return _BY_ROWS, 256, LANES + (16384 if n * size < 512 else 4096) // (n * size)
        return _BY_PANEL, panel_length(n), 0
    if reads_once and n >= 8:
        return _BY_COLUMNS, 4096, 1024 // size
    if size == 8 and n > 24:
        # The processor's own prefetcher does better here, given runs as long as the second cache allows.
        return _BY_COLUMNS, max(64, min(1024, _COLUMN_PANEL_BYTES // (8 * n * GRANULE) * GRANULE)), 0
    length = 512 if n > 24 else 256 if size == 4 else 128 if n < 8 else 64
    return _BY_COLUMNS, length, length


def _column_groups(A: Buffer, visit: Callable[[Value, int], None]) -> None:
    """Calls visit(first column, how many) to cover them all. Memory is fastest with many streams at once."""
    done = Variable(A.shape[1].like(0))
    for j in loop(A.shape[1] - (LANES - 1), LANES):
        visit(j, LANES)
        done.value = j + LANES
    for size in (4, 2, 1)[LANES == 4 :]:
        with when(A.shape[1] - done.value, ">=", size):
            visit(done.value, size)
            done.value += size


@vectorised
def _add_fitted(
    A: Buffer,
    first: Value,
    count: Value,
    even: Value,
    odd: Value,
    shift: Buffer,
    beta: Buffer,
    residuals: Buffer,
) -> None:
    """`even` and `odd` are how far ahead to prefetch those columns."""

    def visit(j: Value, size: int) -> None:
        terms = [(j + c, shift.scalar(j + c).spread(), beta.scalar(j + c).spread()) for c in range(size)]

        def run(prefetch: bool) -> None:
            for i in loop(count, LANES):
                total = residuals.vector(i)
                for c, (column, centre, factor) in enumerate(terms):
                    if prefetch:
                        A.prefetch(first + i + (odd if c % 2 else even), column)
                    total = (A.vector(first + i, column).cast() - centre).times_plus(factor, total)
                residuals.store(total, i)

        with when(even, "==", 0):
            run(False)
        with when(even, "!=", 0):
            run(True)

    _column_groups(A, visit)


@vectorised
def _add_products(
    A: Buffer, first: Value, count: Value, ahead: Value, shift: Buffer, weighted: Buffer, sums: Buffer
) -> None:
    """From the last column to the first, since the last are the likeliest to be still in the cache."""

    def visit(done: Value, size: int) -> None:
        j = A.shape[1] - done - size
        terms = [(j + c, shift.scalar(j + c).spread(), Variable(sums.zeros())) for c in range(size)]
        for i in loop(count, LANES):
            for column, _, _ in terms[1::2]:
                A.prefetch(first + ahead + i, column)
            for column, centre, total in terms:
                total.add_product(A.vector(first + i, column).cast() - centre, weighted.vector(i))
        sums.add(totals([total.value for _, _, total in terms]), j)

    _column_groups(A, visit)


@vectorised
def _start_residuals(
    Y: Buffer, first: Value, count: Value, target: Value, intercepts: Buffer, residuals: Buffer
) -> None:
    intercept = intercepts.scalar(target).spread()
    for i in loop(count, LANES):
        Y.prefetch(first + count + i, target)
        residuals.store(intercept - Y.vector(first + i, target).cast(), i)


@subroutine
def _start_strided(y: Array, intercept: float, residuals: Array) -> None:
    constant = intercept - y[0]
    for i in range(np.uint64(len(residuals))):
        residuals[i] = constant
    for i in range(np.uint64(len(y) if y.strides[0] else 0)):
        residuals[i] = intercept - y[i]


@vectorised
def _weigh(residuals: Buffer, weights: Buffer, count: Value, weighted: Buffer, sums: Buffer) -> None:
    plain, squares = Variable(sums.zeros()), Variable(sums.zeros())
    for i in loop(count, LANES):
        product = residuals.vector(i) * weights.vector(i)
        weighted.store(product, i)
        plain.value += product
        squares.add_product(product, residuals.vector(i))
    sums.add(totals([plain.value, squares.value]), sums.shape[0] - 2)


@vectorised
def _copy(residuals: Buffer, count: Value, keep: Buffer, first: Value) -> None:
    for i in loop(count, LANES):
        keep.store(residuals.vector(i), first + i, 0)


@kernel(inputs=4)
def _accumulate(
    X: Array, Y: Array, w: Array, packed: Array, route: int, length: int, ahead: int, multiply: int,
    shifts: Array, intercepts: Array, betas: Array, work: Array, panel: Array,
    keep: Array, sums: Array, settled: Array, tally: Array,
) -> None:  # fmt: skip
    """`packed` is the panel's transpose, so that it reads like a column-major X."""
    m, k = Y.shape
    shift, zeros, ones, weights, weighted, residuals = (
        shifts[0],
        shifts[1],
        work[0],
        work[1],
        work[2],
        work[3:],
    )
    first = unsettled = 0
    while first < m:
        count = min(length, m - first)
        # The last few rows go through the panel, which pads them to whole vectors.
        if count >= GRANULE:
            count -= count % GRANULE
        else:
            route = _BY_PANEL
        filled = padded(count)
        read_weights(w, first, count, weights, tally)
        for target in range(k):
            if Y.strides[0] == Y.itemsize and count == filled:
                _start_residuals(Y, first, count, target, intercepts, residuals[target])
            else:
                _start_strided(
                    Y[first : first + count, target], intercepts[target], residuals[target, :filled]
                )
        if route == _BY_PANEL:
            pack(X, first, count, shift, ones, panel, 0)
        for i in range(0, count if route == _BY_ROWS else 0, LANES):
            for target in range(k):
                wanted = sums[target, : sums.shape[1] * multiply]
                add_consecutive_rows(
                    X,
                    first,
                    i,
                    ahead * (target == 0),
                    shift,
                    betas[target],
                    residuals[target],
                    weights,
                    wanted,
                )
        for target in range(k):
            own = residuals[target]
            if route == _BY_COLUMNS:
                _add_fitted(X, first, count, ahead, ahead * (1 - multiply), shift, betas[target], own)
            elif route == _BY_PANEL:
                _add_fitted(packed, 0, filled, 0, 0, zeros, betas[target], own)
            _weigh(own, weights, filled, weighted, sums[target])
            if multiply and route == _BY_COLUMNS:
                _add_products(X, first, count, ahead, shift, weighted, sums[target])
            elif multiply and route == _BY_PANEL:
                _add_products(packed, 0, filled, 0, zeros, weighted, sums[target])
            if len(keep) and k == 1 and count == filled:
                _copy(own, count, keep, first)
            elif len(keep):
                for i in range(np.uint64(count)):
                    keep[np.uint64(first) + i, target] = own[i]
        first, unsettled = first + count, unsettled + count
        if first == m or unsettled >= _ROWS_A_SUM:
            settle(sums, settled)
            unsettled = 0
