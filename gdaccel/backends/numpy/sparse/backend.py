"""Chooses between SciPy's products and the kernels. Numba is imported only for the latter."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from gdaccel.backends.sparse.backend import SparseBackend
from gdaccel.backends.threads import reduce_rows
from gdaccel.core.rows import Array, Floats, Integers, Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import ColumnSums, Gram, S, Slope
from gdaccel.core.updates import Epochs, Updates

# Below these sizes a job does not repay loading Numba: its entries, or the values of its dense copy.
_COMPILED_ENTRIES = 1 << 15
_DENSIFIED_VALUES = 1 << 15
# With more targets than this, SciPy's product with all of them predicts faster than a kernel call for each.
_MOST_FUSED_TARGETS = 8
_SWEEP_ENTRIES = 1 << 25


class NumpySparseBackend(SparseBackend):
    def __init__(self, dense: Any, *, compiled: bool | None = None) -> None:
        super().__init__(dense)
        self._compiled = compiled

    def adopt(self, array: Array) -> Array:
        if not isinstance(array, SparseMatrix):
            return self.dense.adopt(array)
        X = self.to_host(array)
        if not X.distinct and self._may_repeat(X):
            # In the caller's dtype, as in the dense copy: two entries of True make one.
            matrix = X.to_scipy().copy()
            matrix.sum_duplicates()
            X = SparseMatrix.from_scipy(matrix)
        data = X.data if X.dtype in (np.float32, np.float64) else X.data.astype(np.float64)
        return X if X.distinct and data is X.data else SparseMatrix(data, X.indices, X.starts, X.shape[1])

    def to_host(self, array: Array) -> Array:
        if not isinstance(array, SparseMatrix):
            return self.dense.to_host(array)
        if array.on_host:
            return array
        with array.data.device:
            data, indices = array.data.get(), array.indices.get()
        return SparseMatrix(data, indices, array.starts, array.shape[1], distinct=array.distinct)

    def to_device(self, array: Array) -> Array:
        return array if isinstance(array, SparseMatrix) else self.dense.to_device(array)

    def resident(self, rows: Rows, *, random_access: bool) -> Rows:
        return rows

    def multiply(self, X: SparseMatrix, dense: Array, *, transposed: bool = False) -> Array:
        matrix = X.derived("scipy", X.to_scipy)
        return (matrix.T if transposed else matrix) @ dense

    def sum_blocks(
        self, run: Callable[..., S], rows: Rows, shift: Floats, width: int, *arguments: Floats
    ) -> S:
        split, arguments = self.split(rows, shift), tuple(map(np.ascontiguousarray, arguments))
        size = self.sparse_block_rows(rows.X, width + len(split.columns))

        def work(span: slice) -> S:
            part, block = split.take(span), rows.take(span).map(self.to_device)
            return run(part, block._replace(X=part.X), *arguments)

        return reduce_rows(work, rows.size, least=size, most=size, unit=1)

    def dense_columns(self, X: SparseMatrix, columns: Integers) -> Array:
        if self._compiles(X):
            return _load("columns").dense_columns(X, columns)
        return super().dense_columns(X, columns)

    def unshifted_sums(self, rows: Rows) -> ColumnSums:
        if self._compiles(rows.X):
            return _load("columns").unshifted_sums(rows)
        return super().unshifted_sums(rows)

    def gram(self, rows: Rows, shift: Floats, *, rough: bool = False) -> Gram:
        if self._compiled is False:
            return super().gram(rows, shift)
        if self._is_small(rows):
            return self.dense.gram(_densified(rows), shift)
        n = rows.X.shape[1]
        return _load("gram").gram(self.dense, self.split(rows, shift[:n]), rows, shift[n:])

    def gradients(self, rows: Rows, shift: Floats, thetas: Floats, *, loss_only: bool = False) -> Slope:
        if self._compiles(rows.X):
            return _load("gradient").gradients(self.split(rows, shift), rows, thetas, loss_only)
        return super().gradients(rows, shift, thetas, loss_only=loss_only)

    def doubled_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        if self._is_small(rows):
            return super().doubled_gradient(rows, shift, theta)
        return _load("doubled").doubled_gradient(rows, shift, theta)

    def squared_lengths(self, rows: Rows, shift: Floats, basis: Floats) -> Floats:
        if self._compiles(rows.X):
            return _load("leverage").squared_lengths(self.split(rows, shift), basis)
        return super().squared_lengths(rows, shift, basis)

    def predict(self, X: Array, theta: Floats) -> Array:
        if theta.shape[1] <= _MOST_FUSED_TARGETS and self._compiles(X):
            return _load("gradient").predict(X, theta)
        return super().predict(X, theta)

    def sweep_rows(self, rows: Rows) -> int:
        # A sweep begins and ends with some passes over θ, and may convert all of y.
        entries = max(_SWEEP_ENTRIES // rows.Y.shape[1], 64 * rows.X.shape[1])
        return max(1, rows.size >> 4, min(1 << 20, int(entries / (1 + rows.X.row_length))))

    def sweep(self, rows: Rows, updates: Updates, theta: Floats) -> Floats:
        if self._is_small(rows):
            return super().sweep(rows, updates, theta)
        is_whitened = updates.deflation is not None or (updates.basis is not None and updates.basis.ndim == 2)
        if is_whitened or (updates.decay[1:] != updates.decay[1]).any():
            return self.dense.sweep(rows, updates, theta)  # each update changes all of θ in its own way
        shift = np.zeros(rows.X.shape[1]) if updates.shift is None else updates.shift
        return _load("sweep").sweep(self.split(rows, shift), rows, updates, theta)

    def sweep_epochs(self, rows: Rows, epochs: Epochs, theta: Floats) -> Floats:
        if self._compiled is None and self._is_small(rows):
            return self.dense.sweep_epochs(_densified(rows), epochs, theta)
        return super().sweep_epochs(rows, epochs, theta)

    def _may_repeat(self, X: SparseMatrix) -> bool:
        if self._compiles(X):
            return bool(_load("columns").has_repeats(X))
        return not X.to_scipy().has_canonical_format

    def _compiles(self, X: SparseMatrix) -> bool:
        return X.nnz > _COMPILED_ENTRIES if self._compiled is None else self._compiled

    def _is_small(self, rows: Rows) -> bool:
        return rows.size * rows.width <= _DENSIFIED_VALUES if self._compiled is None else not self._compiled


def _densified(rows: Rows) -> Rows:
    return rows._replace(X=rows.X.toarray())


@cache
def _load(module: str) -> ModuleType:
    return import_module(f"{__package__}.{module}")
