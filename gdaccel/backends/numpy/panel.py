"""Copies a run of rows, in any layout, into a cache-sized panel that holds each column contiguously."""

import ctypes

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine, subroutine
from gdaccel.backends.numpy.simd import LANES, LINE_BYTES, Buffer, Value, loop, transposed, vectorised, when
from gdaccel.core.doubled import two_sum
from gdaccel.core.rows import Array

# Panels are filled to a whole number of the widest vectors, which are float32's.
GRANULE = 2 * LANES
_PANEL_BYTES = 256 << 10
_two_sum = subroutine(two_sum)


def panel_length(columns: int, *, fewest_granules: int = 1) -> int:
    """The rows of a float64 panel that stays in the second cache."""
    return min(256, max(fewest_granules, _PANEL_BYTES // (8 * columns * GRANULE)) * GRANULE)


def new_panel(columns: int, rows: int, dtype: type = np.float64) -> Array:
    """Zeros, with columns that start on cache lines and do not all fall into one cache set."""
    per_line = LINE_BYTES // (4 if dtype is np.float32 else 8)
    stride = (-(-rows // per_line) | 1) * per_line
    storage: Array = np.zeros(columns * stride + per_line, dtype=dtype)
    start = -address_of(storage) % LINE_BYTES // storage.itemsize
    return storage[start : start + columns * stride].reshape(columns, stride)


def address_of(array: Array) -> int:
    # Three times quicker than `array.ctypes.data`.
    return ctypes.addressof(ctypes.c_char.from_buffer(array))


def _store_shifted(
    values: Value, shift: Buffer, factors: Buffer, panel: Buffer, column: Value, row: Value
) -> None:
    panel.store((values.cast() - shift.scalar(column).spread()) * factors.vector(row), column, row)


@vectorised
def _pack_columns(
    A: Buffer, first: Value, count: Value, shift: Buffer, factors: Buffer, panel: Buffer, at: Value
) -> None:
    for j in loop(A.shape[1]):
        for i in loop(count, LANES):
            _store_shifted(A.vector(first + i, j), shift, factors, panel, at + j, i)


@vectorised
def _pack_rows(
    A: Buffer, first: Value, count: Value, shift: Buffer, factors: Buffer, panel: Buffer, at: Value
) -> None:
    def square(i: Value, j: Value) -> None:
        for offset, values in enumerate(
            transposed([A.vector(first + i + row, j).cast() for row in range(LANES)])
        ):
            _store_shifted(values, shift, factors, panel, at + j + offset, i)

    for i in loop(count, LANES):
        for j in loop(A.shape[1] - LANES, LANES):
            square(i, j)
        square(i, A.shape[1] - LANES)  # overlaps the one before, so as not to read past the row


@vectorised
def _pack_short_rows(
    A: Buffer, first: Value, count: Value, shift: Buffer, factors: Buffer, panel: Buffer, at: Value
) -> None:
    for n in range(2, LANES):
        with when(A.shape[1], "==", n):
            for i in loop(count, LANES):
                rows = A.vector(first + i, 0, lanes=n * LANES)
                for j in range(n):
                    _store_shifted(rows.pick(range(j, n * LANES, n)), shift, factors, panel, at + j, i)


@subroutine
def pack(A: Array, first: int, count: int, shift: Array, factors: Array, panel: Array, at: int) -> None:
    """panel[at + j, i] = (A[first + i, j] − shift[at + j]) · factors[i], with zeros up to a whole granule."""
    n, size = A.shape[1], A.itemsize
    done = count - count % LANES
    if A.strides[0] == size:
        _pack_columns(A, first, done, shift, factors, panel, at)
    elif A.strides[1] == size and n >= LANES:
        _pack_rows(A, first, done, shift, factors, panel, at)
    elif A.strides[1] == size and A.strides[0] == n * size and n > 1:
        _pack_short_rows(A, first, done, shift, factors, panel, at)
    elif A.strides[0] == 0:
        for j in range(n):
            value = A[first, j] - shift[at + j]
            for row in range(np.uint64(done)):
                panel[at + j, row] = value * factors[row]
    else:
        done = 0
    end = padded(count)
    if done < end:
        for j in range(n):
            for i in range(done, end):
                panel[at + j, i] = (A[first + i, j] - shift[at + j]) * factors[i] if i < count else 0.0


@subroutine
def settle(running: Array, settled: Array) -> None:
    """Moves running sums into (high, low) pairs.

    On sorted or repeated rows, every addition to a long sum rounds the same way, so sums are kept short.
    """
    for i in range(np.uint64(settled.shape[1])):
        for j in range(np.uint64(settled.shape[2])):
            settled[0, i, j], lost = _two_sum(settled[0, i, j], running[i, j])
            settled[1, i, j] += lost
            running[i, j] = 0.0


@subroutine
def padded(count: int) -> int:
    return (count + GRANULE - 1) & -GRANULE


@subroutine
def read_weights(w: Array, first: int, count: int, weights: Array, tally: Array) -> None:
    """Fills `weights` and adds to the tally. An empty `w` means ones, which `weights` already holds."""
    if len(w):
        _copy_weights(w, first, count, weights, tally)
    else:
        tally[0] += count
        tally[1] += count
    for i in range(count, padded(count)):
        weights[i] = 0.0


@fast_subroutine
def _copy_weights(w: Array, first: int, count: int, weights: Array, tally: Array) -> None:
    total = positive = negative = 0.0
    for i in range(np.uint64(count)):
        weight = float(w[np.uint64(first) + i])
        weights[i] = weight
        total += weight
        positive += weight > 0
        negative += weight < 0
    tally[0] += total
    tally[1] += positive
    tally[2] += negative
