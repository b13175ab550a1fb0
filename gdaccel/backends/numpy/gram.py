"""The Gram kernel: one triangle of a panel's column products, summed in register tiles."""

from itertools import product

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine, kernel
from gdaccel.backends.numpy.narrow import narrow_gram, takes_gram
from gdaccel.backends.numpy.panel import GRANULE, new_panel, pack, padded, read_weights, settle
from gdaccel.backends.numpy.simd import (
    HAS_AVX512,
    LANES,
    LINE_BYTES,
    Buffer,
    Value,
    Variable,
    loop,
    prefetch_address,
    totals,
    vectorised,
    when,
)
from gdaccel.core.rows import Array, Floats, Integers
from gdaccel.core.sums import FLOAT32_ROUNDING, FLOAT64_ROUNDING, Gram

# A tile's sums and operands must all stay in registers: 32 of them with AVX-512, and 16 with AVX2.
SIDE = 4 if HAS_AVX512 else 3
_FIRST_CACHE_BYTES = 24 << 10
_SECOND_CACHE_BYTES = 480 << 10
_COLUMN_BYTES = 2048
_PANELS_A_SUM = 32


def gram_of(X: Array, Y: Array, w: Array, shift: Floats, dtype: type) -> Gram:
    """`dtype` is that of the products; their sums across panels are float64."""
    if takes_gram(X, Y):
        return narrow_gram(X, Y, w, shift)
    n, k, size = X.shape[1], Y.shape[1], np.dtype(dtype).itemsize
    height, width = (-(-count // SIDE) * SIDE for count in (n + 1, n + 1 + k))
    in_first_cache = _FIRST_CACHE_BYTES // (width * size) // GRANULE * GRANULE
    length = min(max(in_first_cache, 128), 256) if width <= 128 and size == 8 else _COLUMN_BYTES // size
    strip = _SECOND_CACHE_BYTES // (length * size) // SIDE * SIDE
    products, squares, tally = np.zeros((height, width)), np.zeros((width, 1)), np.zeros(3)
    roots, panel = new_panel(1, length)[0], new_panel(width, length, dtype)
    roots[:] = panel[0] = 1
    plan = _prefetch_plan(X, Y, w, length, tiles=height * (2 * width - height + SIDE) // (2 * SIDE**2))
    settled = np.zeros((2, height * (len(X) > 2 * _PANELS_A_SUM * length), width))
    shift = np.append(0.0, shift)
    _accumulate(X, Y, w, shift, length, strip, plan, roots, panel, products, settled, squares, tally)
    squares[:height, 0] = products.diagonal()
    rounding = np.float64(FLOAT64_ROUNDING if size == 8 else FLOAT32_ROUNDING)
    return Gram(tally, products[: n + 1, : n + 1 + k], squares[n + 1 : n + 1 + k, 0], rounding)


def _prefetch_plan(X: Array, Y: Array, w: Array, length: int, tiles: int) -> Integers:
    """The next panel arrives from memory while this one is multiplied: each tile fetches up to two runs.

    A run is a column, or as many bytes of adjacent rows. It is given as (address for row 0, bytes a row,
    bytes a value). The plan's last entry fetches nothing, and serves all the later tiles.
    """
    parts = []
    for A in (X, Y, w[:, None]):
        (down, across), count = A.strides, A.shape[1] * (len(A) > 0)
        by_columns = count <= 1 or abs(down) < abs(across)
        step = down if by_columns else down // count
        runs = np.empty((count, 3), dtype=np.int64)
        runs[:] = A.ctypes.data, down, step
        runs[:, 0] += np.arange(count) * (across if by_columns else step * length)
        parts.append(runs)
    runs = np.concatenate(parts)[: 2 * tiles]
    first, second = runs[:tiles], runs[tiles:]
    plan = np.zeros((len(first) + 1, 2, 3), dtype=np.int64)
    plan[..., 0] = X.ctypes.data
    plan[: len(first), 0], plan[: len(second), 1] = first, second
    return plan


def _tile(
    panel: Buffer, count: Value, top: list[Value], left: list[Value] | None, runs: list[tuple[Value, Value]]
) -> Value:
    """The products of these columns, row by row. `left=None` means the upper triangle of `top` by itself."""
    lanes = LANES * 8 // panel.itemsize
    sums = [[Variable(panel.zeros(lanes)) for _ in top] for _ in top]
    for i in loop(count, lanes):
        for (address, step), part in product(runs, range(0, lanes, LINE_BYTES // 8)):
            prefetch_address(address + (i + part) * step)
        across = [panel.vector(column, i, lanes=lanes) for column in top]
        for row in range(len(top)):
            down = across[row] if left is None else panel.vector(left[row], i, lanes=lanes)
            for column in range(row if left is None else 0, len(top)):
                sums[row][column].add_product(down, across[column])
    return totals([variable.value for row in sums for variable in row])


@vectorised
def _add_tile(
    panel: Buffer,
    count: Value,
    i: Value,
    j: Value,
    products: Buffer,
    plan: Buffer,
    entry: Value,
    coming: Value,
) -> None:
    rows, columns = ([first + offset for offset in range(SIDE)] for first in (i, j))
    runs = [
        (plan.scalar(entry, run, 0) + plan.scalar(entry, run, 1) * coming, plan.scalar(entry, run, 2))
        for run in range(2)
    ]

    def add(sums: Value) -> None:
        for offset, row in enumerate(rows):
            products.add(sums.pick(range(offset * SIDE, (offset + 1) * SIDE)), row, j)

    with when(i, "==", j):
        add(_tile(panel, count, columns, None, runs))
    with when(i, "!=", j):
        with when(runs[0][1], "!=", 0):
            add(_tile(panel, count, columns, rows, runs))
        with when(runs[0][1], "==", 0):
            add(_tile(panel, count, columns, rows, []))


@vectorised
def _add_column_square(panel: Buffer, count: Value, column: Value, squares: Buffer) -> None:
    squares.add(_tile(panel, count, [column], None, []), column, 0)


@fast_subroutine
def _take_roots(roots: Array, count: int, panel: Array) -> None:
    for i in range(np.uint64(count)):
        roots[i] = np.sqrt(roots[i])
        panel[0, i] = roots[i]


@kernel(inputs=3)
def _accumulate(
    X: Array, Y: Array, w: Array, shift: Array, length: int, strip: int, plan: Array,
    roots: Array, panel: Array, products: Array, settled: Array, squares: Array, tally: Array,
) -> None:  # fmt: skip
    m, n = X.shape
    height, width = products.shape
    for first in range(0, m, length):
        if first // length % _PANELS_A_SUM == _PANELS_A_SUM - 1:
            settle(products, settled)
        count = min(length, m - first)
        read_weights(w, first, count, roots, tally)
        filled = padded(count)
        if len(w) or count < filled:
            _take_roots(roots, filled, panel)
        pack(X, first, count, shift, roots, panel, 1)
        pack(Y, first, count, shift, roots, panel, n + 1)
        entry = 0
        for start in range(0, width, strip):
            stop = min(start + strip, width)
            for i in range(0, min(stop, height), SIDE):
                for j in range(max(i, start), stop, SIDE):
                    _add_tile(panel, filled, i, j, products, plan, entry, first + length)
                    entry = min(entry + 1, len(plan) - 1)
        for column in range(height, n + 1 + Y.shape[1]):
            _add_column_square(panel, filled, column, squares)
    for i in range(height):
        for j in range(i, width if settled.size else 0):
            products[i, j] = settled[0, i, j] + (settled[1, i, j] + products[i, j])
        for j in range(i):
            products[i, j] = products[j, i]
