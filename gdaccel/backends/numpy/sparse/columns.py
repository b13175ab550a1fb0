"""Kernels that look at single entries: column sums, repeated indices, and copies of the dense columns."""

import numpy as np

from gdaccel.backends.numpy.compiling import kernel
from gdaccel.backends.numpy.sparse.pieces import Totals, arrays, over_pieces, weights_of
from gdaccel.core.memory import require_bytes
from gdaccel.core.rows import Array, Floats, Integers, Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import ColumnSums


def unshifted_sums(rows: Rows) -> ColumnSums:
    def work(span: slice) -> ColumnSums:
        sums = np.zeros((rows.X.shape[1], 2))
        longest = _add_columns(*arrays(rows.X, span), weights_of(rows, span), sums)
        return ColumnSums(np.zeros(3), sums[:, 0], sums[:, 1], np.float64(longest))

    return over_pieces(work, rows.X, setup=rows.X.shape[1])


def has_repeats(X: SparseMatrix) -> bool:
    def work(span: slice) -> Totals:
        _, indices, starts = arrays(X, span)
        return Totals((np.array(_count_repeats(indices, starts, np.zeros(X.shape[1], np.uint32))),))

    return bool(over_pieces(work, X).parts[0])


def dense_columns(X: SparseMatrix, columns: Integers) -> Floats:
    require_bytes(8 * len(X) * len(columns), f"the {len(columns):,} dense columns of X")
    # Every other column goes to one spare place, which saves the kernel a branch.
    values, places = np.empty((len(X), len(columns))), np.full(X.shape[1], len(columns), np.uint32)
    places[columns] = np.arange(len(columns))

    def work(span: slice) -> Totals:
        _copy_columns(*arrays(X, span), places, np.zeros(len(columns) + 1), values[span])
        return Totals()

    over_pieces(work, X)
    return values


@kernel(inputs=0)
def _add_columns(data: Array, indices: Array, starts: Array, w: Array, sums: Array) -> float:
    longest = 0.0
    for i in range(len(starts) - 1):
        weight, length = w[i] if len(w) else 1.0, 1.0
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j, value = np.uint64(indices[at]), np.float64(data[at])
            sums[j, 0] += weight * value
            sums[j, 1] += weight * (value * value)
            length += value * value
        longest = max(longest, weight * length)
    return longest


@kernel(inputs=0)
def _count_repeats(indices: Array, starts: Array, last_row: Array) -> int:
    repeats = 0
    for i in range(len(starts) - 1):
        first, stop, falls = np.uint64(starts[i]), np.uint64(starts[i + 1]), 0
        for at in range(first + np.uint64(1), stop):
            falls += indices[at] <= indices[at - np.uint64(1)]
        if falls:
            for at in range(first, stop):
                j = np.uint64(indices[at])
                repeats += last_row[j] == i + 1
                last_row[j] = i + 1
    return repeats


@kernel(inputs=0)
def _copy_columns(
    data: Array, indices: Array, starts: Array, places: Array, row: Array, values: Array
) -> None:
    for i in range(len(values)):
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            row[places[np.uint64(indices[at])]] = data[at]
        for j in range(np.uint64(values.shape[1])):
            values[i, j], row[j] = row[j], 0.0
