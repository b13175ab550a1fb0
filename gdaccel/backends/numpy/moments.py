"""The moments kernel: each column's sum and sum of squares, and the longest row."""

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine, kernel
from gdaccel.backends.numpy.panel import new_panel, pack, panel_length, read_weights
from gdaccel.core.rows import Array, Floats
from gdaccel.core.sums import ColumnSums


def moments_of(X: Array, Y: Array, w: Array, shift: Floats) -> ColumnSums:
    length = panel_length(len(shift))
    work, sums, tally = new_panel(3, length), np.zeros((2, len(shift))), np.zeros(3)
    work[:2] = 1
    longest = _accumulate(X, Y, w, length, shift.copy(), work, new_panel(len(shift), length), sums, tally)
    return ColumnSums(tally, sums[0], sums[1], np.float64(longest))


@fast_subroutine
def _add_panel(
    panel: Array, count: int, n: int, shift: Array, weights: Array, lengths: Array, sums: Array
) -> float:
    rows = range(np.uint64(count))
    for i in rows:
        lengths[i] = 1.0
    for j in range(len(shift)):
        total = squares = 0.0
        for i in rows:
            total += weights[i] * panel[j, i]
            squares += weights[i] * panel[j, i] * panel[j, i]
        sums[0, j] += total
        sums[1, j] += squares
    for j in range(n):
        for i in rows:
            lengths[i] += (panel[j, i] + shift[j]) * (panel[j, i] + shift[j])
    longest = 0.0
    for i in rows:
        longest = max(longest, weights[i] * lengths[i])
    return longest


@kernel(inputs=3)
def _accumulate(
    X: Array,
    Y: Array,
    w: Array,
    length: int,
    shift: Array,
    work: Array,
    panel: Array,
    sums: Array,
    tally: Array,
) -> float:
    longest = 0.0
    for first in range(0, len(X), length):
        count = min(length, len(X) - first)
        read_weights(w, first, count, work[1], tally)
        pack(X, first, count, shift, work[0], panel, 0)
        pack(Y, first, count, shift, work[0], panel, X.shape[1])
        longest = max(longest, _add_panel(panel, count, X.shape[1], shift, work[1], work[2], sums))
    return longest
