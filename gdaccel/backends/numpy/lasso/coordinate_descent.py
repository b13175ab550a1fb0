"""Coordinate descent on a copy of some columns, each of unit variance.

Column j is values[starts[j]:starts[j + 1]], in the rows at the same places of `rows`; dense columns have no
`rows`. A sparse column is not centred, so its mean is taken off each product.
"""

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine, kernel
from gdaccel.core.rows import Array

_TILE_ROWS = 32
# Beside a threshold, so that a violation has a scale where l1 is zero or tiny.
_LEAST_THRESHOLD = 1e-5


@kernel(inputs=1)
def copy_columns(X: Array, shift: Array, scale: Array, row_scale: Array, first: int, columns: Array) -> None:
    """columns[j, first + i] = (X[i, j] − shift[j]) · scale[j] · row_scale[i]"""
    for start in range(0, len(X), _TILE_ROWS):
        tile, own = X[start : start + _TILE_ROWS], row_scale[start : start + _TILE_ROWS]
        for j in range(np.uint64(len(columns))):
            column, by, times = columns[j, first + start :], shift[j], scale[j]
            for i in range(np.uint64(len(tile))):
                column[i] = (tile[i, j] - by) * times * own[i]


@fast_subroutine
def _product(values: Array, rows: Array, residuals: Array) -> float:
    total = residuals.dtype.type(0)
    if len(rows):
        for at in range(np.uint64(len(values))):
            total += values[at] * residuals[np.uint64(rows[at])]
    else:
        for at in range(np.uint64(len(values))):
            total += values[at] * residuals[at]
    return float(total)


@fast_subroutine
def _add_multiple(factor: float, values: Array, rows: Array, residuals: Array) -> None:
    times = residuals.dtype.type(factor)
    if len(rows):
        for at in range(np.uint64(len(values))):
            residuals[np.uint64(rows[at])] += times * values[at]
    else:
        for at in range(np.uint64(len(values))):
            residuals[at] += times * values[at]


@kernel(inputs=0)
def add_columns(values: Array, rows: Array, starts: Array, order: Array, steps: Array, total: Array) -> None:
    """total += steps[i] · column order[i]"""
    for i in range(len(order)):
        if steps[i]:
            entries = slice(starts[order[i]], starts[order[i] + 1])
            _add_multiple(steps[i], values[entries], rows[entries], total)


@kernel(inputs=0)
def sweep(
    values: Array, rows: Array, starts: Array, table: Array, order: Array, l1: float,
    x: Array, residuals: Array, iterates: Array, pulls: Array,
) -> float:  # fmt: skip
    """An epoch over the columns in `order` for each row of `iterates`, which receives their coefficients.

    A row of `table` holds a column's mean, its l2, its multiplier of l1, and its bounds. `pulls` receives
    each one's unpenalised optimum. Returns the last epoch's worst violation, as a share of its threshold.
    """
    offset, worst = 0.0, 0.0
    for i in range(len(order)):
        offset += table[order[i], 0] * x[order[i]]
    for epoch in range(len(iterates)):
        worst = 0.0
        for i in range(len(order)):
            j = order[i]
            entries, mean, threshold = slice(starts[j], starts[j + 1]), table[j, 0], l1 * table[j, 2]
            pulls[i] = pull = x[j] + mean * offset - _product(values[entries], rows[entries], residuals)
            new = (pull - min(max(pull, -threshold), threshold)) / (1 + table[j, 1])
            iterates[epoch, i] = new = min(max(new, table[j, 3]), table[j, 4])
            step = new - x[j]
            if step != 0:
                _add_multiple(step, values[entries], rows[entries], residuals)
                worst = max(worst, abs(step) * (1 + table[j, 1]) / (threshold + _LEAST_THRESHOLD))
                offset, x[j] = offset + mean * step, new
    return worst
