"""Sparse blocks on a card. cuSPARSE makes the products, and the host runs what is sequential."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gdaccel.backends import numpy
from gdaccel.backends.cupy.card import Card
from gdaccel.backends.sparse.backend import SparseBackend
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import Slope
from gdaccel.core.updates import Epochs, Updates

# Beside the block itself: its values in float64, its dense columns, and a pass's temporaries.
_COPIES_OF_HEADROOM = 4


class CupySparseBackend(SparseBackend):
    def __init__(self, dense: Any, card: Card) -> None:
        super().__init__(dense)
        self._card, self._host = card, numpy.create(None).sparse

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.dense, "sparse")

    def scope(self) -> AbstractContextManager[Any]:
        return self._card.selected()

    def adopt(self, array: Array) -> Array:
        if not isinstance(array, SparseMatrix):
            return self.dense.adopt(array)
        if array.on_host:
            return self._host.adopt(array)
        array = self.to_device(array)
        with self.scope():
            if not (array.distinct or _is_sorted(array)):
                return self.to_device(self._host.adopt(array))
            data = array.data if array.dtype in (np.float32, np.float64) else array.data.astype(np.float64)
        return SparseMatrix(data, array.indices, array.starts, array.shape[1])

    def to_host(self, array: Array) -> Array:
        return self._host.to_host(array) if isinstance(array, SparseMatrix) else self.dense.to_host(array)

    def to_device(self, array: Array) -> Array:
        if not isinstance(array, SparseMatrix):
            return self.dense.to_device(array)
        if array.on_host and array.distinct and not (matrix := array.to_scipy()).has_sorted_indices:
            array = SparseMatrix.from_scipy(matrix.sorted_indices())  # as cuSPARSE asks
        data, indices = self.dense.to_device(array.data), self.dense.to_device(array.indices)
        if data is array.data:
            return array
        return SparseMatrix(data, indices, array.starts, array.shape[1], distinct=array.distinct)

    def resident(self, rows: Rows, *, random_access: bool) -> Rows:
        if random_access or not rows.on_host:
            return rows
        needed = rows.X.nbytes + 8 * rows.size * (rows.Y.shape[1] + 1)
        if _COPIES_OF_HEADROOM * needed > self._card.free_bytes():
            return rows
        return rows.map(self.to_device)

    def multiply(self, X: SparseMatrix, dense: Array, *, transposed: bool = False) -> Array:
        from cupyx import cusparse

        if not (X.nnz and dense.size):
            return self.xp.zeros((X.shape[transposed], dense.shape[1]))
        matrix, dense = X.derived("cusparse", lambda: self._described(X)), self.xp.asfortranarray(dense)
        if dense.shape[1] == 1:
            return cusparse.spmv(matrix, dense.ravel(), transa=transposed)[:, None]
        return cusparse.spmm(matrix, dense, transa=transposed)

    def predict(self, X: Array, theta: Floats) -> Array:
        result = super().predict(X, theta)
        with self.scope():
            self._card.wait()
        return result

    def doubled_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        return self._host.doubled_gradient(self._on_host(rows), shift, theta)

    def sweep_rows(self, rows: Rows) -> int:
        return self._host.sweep_rows(rows)

    def sweep(self, rows: Rows, updates: Updates, theta: Floats) -> Floats:
        # An update of a few non-zeros is over before a card could begin it.
        return self._host.sweep(self._on_host(rows), updates, theta)

    def sweep_epochs(self, rows: Rows, epochs: Epochs, theta: Floats) -> Floats:
        return self._host.sweep_epochs(self._on_host(rows), epochs, theta)

    def _on_host(self, rows: Rows) -> Rows:
        if rows.on_host:
            return rows
        X = rows.X.derived("host", lambda: self.to_host(rows.X))
        Y = X.derived("targets", lambda: self.to_host(rows.Y), key=rows.Y)
        return Rows(X, Y, X.derived("weights", lambda: self.to_host(rows.w), key=rows.w))

    def _described(self, X: SparseMatrix) -> Any:
        from cupyx.scipy.sparse import csr_matrix

        if not _is_sorted(X):  # a subset of the columns, in another order
            X = self.to_device(self.to_host(X))
        parts = X.data.astype(np.float64, copy=False), X.indices, self.xp.asarray(X.starts)
        matrix = csr_matrix(parts, shape=X.shape)
        # Otherwise CuPy would check, and sort the caller's arrays in place if it saw the need.
        matrix.has_canonical_format = True
        return matrix


def _is_sorted(X: SparseMatrix) -> bool:
    """Whether each row's columns rise strictly."""
    rises = X.xp.ones(X.nnz + 1, dtype=bool)
    rises[1:-1] = X.indices[1:] > X.indices[:-1]
    rises[X.xp.asarray(X.starts)] = True
    return bool(rises.all())
