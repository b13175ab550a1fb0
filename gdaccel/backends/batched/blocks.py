"""Presents sparse rows, and integers past 2⁵³, as the dense floats that the batched passes read."""

import numpy as np
from numpy.typing import NDArray

from gdaccel.backends.integers import LongColumns, split_exactly
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Array, Columns, Floats, Integers, Rows
from gdaccel.core.sparse import SparseMatrix


def has_long_integers(rows: Rows) -> bool:
    return isinstance(rows.X, LongColumns) or isinstance(rows.Y, LongColumns)


def as_dense(backend: Backend, rows: Rows) -> Rows:
    """Rows that are converted a slice at a time, on the host, if they are of either kind."""
    if not (has_long_integers(rows) or isinstance(rows.X, SparseMatrix)):
        return rows
    Y = rows.Y.minus(np.zeros(1)) if isinstance(rows.Y, LongColumns) else backend.to_host(rows.Y)
    return Rows(_Converted(backend, rows), Y, None if rows.w is None else backend.to_host(rows.w))


def dense_on_host(backend: Backend, block: Array) -> Array:
    if isinstance(block, LongColumns):
        return block
    return backend.to_host(block.toarray() if isinstance(block, SparseMatrix) else block)


def high_and_low(block: Array) -> tuple[Floats, Floats]:
    """A dense block as float64, and what rounding took from it."""
    if not isinstance(block, LongColumns):
        return block.astype(np.float64), np.zeros(block.shape)
    high, low = zip(*map(split_exactly, block.columns), strict=True)
    return np.array(high).T, np.array(low).T


class _Converted(Columns):
    """X; with long integers, it is followed by what rounding takes from [x, y]."""

    def __init__(self, backend: Backend, rows: Rows) -> None:
        self._backend, self._rows, self._has_lows = backend, rows, has_long_integers(rows)
        m, n = rows.X.shape
        self.shape, self.dtype = (m, 2 * n + 1 if self._has_lows else n), np.dtype(np.float64)

    def __getitem__(self, which: slice | Integers) -> NDArray[np.float64]:
        X, Y = (dense_on_host(self._backend, part[which]) for part in self._rows[:2])
        if not self._has_lows:
            return np.asarray(X, np.float64)
        return np.concatenate([*high_and_low(X), high_and_low(Y)[1]], axis=1)
