"""Chooses between the portable passes and the compiled ones. Numba is imported only for the latter."""

from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gdaccel.backends import portable
from gdaccel.backends.blockwise import BlockwiseBackend
from gdaccel.backends.host import adopt_on_host, row_major
from gdaccel.backends.numpy.maps import sweep_by_maps
from gdaccel.backends.numpy.sparse.backend import NumpySparseBackend
from gdaccel.backends.threads import thread_limit
from gdaccel.core.batched import BatchedPasses
from gdaccel.core.rows import Array, Floats, Rows, is_native_float
from gdaccel.core.sums import ColumnSums, Gram, Projection, Scatter, Slope
from gdaccel.core.updates import Epochs, Updates

# Below these sizes a job does not repay loading Numba. The choice depends on the job alone, so a
# repeated fit gives the same bits.
_COMPILED_VALUES = 1 << 16
_COMPILED_DOUBLED_VALUES = 1 << 13
_COMPILED_SWEEP_ROWS = 1 << 9
# With more targets than this, BLAS's matrix products beat a loop over the targets.
_MOST_FUSED_TARGETS = 8
# A prediction reads X once in BLAS too, which is at its best unless the rows are very short.
_FEWEST_BLAS_FEATURES = 4
_SWEEP_VALUES = 1 << 25
# Composing two updates takes width³ operations.
_WIDEST_MAPPED = 24


class NumpyBackend(BlockwiseBackend):
    name = "numpy"
    takes_sparse = True
    block_values = 1 << 17

    def __init__(self, *, compiled: bool | None = None) -> None:
        """`compiled` forces the kernels on or off, whatever the size."""
        self._compiled = compiled

    def __repr__(self) -> str:
        return "<gdaccel numpy backend>"

    @property
    def xp(self) -> Any:
        return np

    @property
    def sparse(self) -> BlockwiseBackend:
        return NumpySparseBackend(self, compiled=self._compiled)

    def describe(self) -> str:
        return f"NumPy {np.__version__} on the CPU, {(threads := thread_limit())} thread{'s' * (threads > 1)}"

    def adopt(self, array: Array) -> Array:
        return adopt_on_host(array)

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def to_device(self, array: Array) -> Array:
        # NumPy would promote extended precision, and compute on float16 slowly.
        return array if array.dtype.itemsize in (4, 8) else array.astype(np.float64)

    def resident(self, rows: Rows, *, random_access: bool) -> Rows:
        return row_major(rows) if random_access else rows

    def solve_unit_lower(self, matrix: Array, vector: Array) -> Array:
        return lapack.dtrtrs(matrix.T, vector, trans=1, unitdiag=True)[0]

    def batched(self, features: int) -> BatchedPasses:
        """Compiled at any size, since the portable passes take milliseconds for a hundred rows."""
        if self._compiled is False:
            return super().batched(features)
        return _load("batched").CompiledPasses(features)

    def moments(self, rows: Rows, shift: Floats) -> ColumnSums:
        if self._compiles(rows.size * rows.width):
            return _load("fused").moments(rows, shift)
        return super().moments(rows, shift)

    def gram(self, rows: Rows, shift: Floats, *, rough: bool = False) -> Gram:
        if self._compiles(rows.size * rows.width):
            return _load("fused").gram(rows, shift, rough)
        return super().gram(rows, shift)

    def sketch(self, rows: Rows, shift: Floats, depth: int, *, rough: bool = False) -> Gram:
        X = rows.X
        if self._compiles(rows.size * rows.width) and is_native_float(X) and X.itemsize in X.strides:
            return _load("sketch").sketch(rows, shift, depth, rough)
        return super().sketch(rows, shift, depth, rough=rough)

    def project(self, rows: Rows, shift: Floats, directions: Floats) -> Projection:
        if self._fuses(rows.size, directions):
            return _load("fused").project(rows, shift, directions)
        return super().project(rows, shift, directions)

    def gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        if self._fuses(rows.size, theta):
            return _load("fused").gradient(rows, shift, theta)
        return super().gradient(rows, shift, theta)

    def gradients(self, rows: Rows, shift: Floats, thetas: Floats, *, loss_only: bool = False) -> Slope:
        m, k, wanted = rows.size, rows.Y.shape[1], thetas.shape[1]
        if k == 1 < wanted and is_native_float(rows.Y):
            rows = rows._replace(Y=np.broadcast_to(rows.Y, (m, wanted)))
        elif k < wanted and m * wanted <= self.block_values:
            rows = rows._replace(Y=np.tile(rows.Y[:], wanted // k))
        if loss_only and rows.Y.shape[1] == wanted and self._fuses(m, thetas):
            return _load("fused").gradient(rows, shift, thetas, multiply=False)
        return super().gradients(rows, shift, thetas)

    def extended_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        if self._compiles(rows.size * theta.size, _COMPILED_DOUBLED_VALUES):
            return self.doubled_gradient(rows, shift, theta)
        rows = rows.take(slice(None)).map(partial(np.asarray, dtype=np.longdouble))
        tally, squares, products, _ = portable.gradient(np, rows, shift, theta)
        high = products.astype(np.float64)
        return Slope(tally, squares.astype(np.float64), high, (products - high).astype(np.float64))

    def doubled_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        if self._compiles(rows.size * theta.size, _COMPILED_DOUBLED_VALUES):
            return _load("fused").doubled_gradient(rows, shift, theta)
        return super().doubled_gradient(rows, shift, theta)

    def scatter(
        self, rows: Rows, shift: Floats, theta: Floats, basis: Floats, power: int, stand_in: float = 0.0
    ) -> Scatter:
        if not stand_in and self._compiles(rows.size * rows.width):
            sums: Scatter | None = _load("scatter").scatter(rows, shift, theta, basis, power)
            if sums is not None:
                return sums
        return super().scatter(rows, shift, theta, basis, power, stand_in)

    def predict(self, X: Array, theta: Floats) -> Array:
        if X.shape[1] >= _FEWEST_BLAS_FEATURES and _suits_blas(X):
            result = X @ theta[1:]
            result += theta[0]
            return result
        if X.shape[0] and self._fuses(X.shape[0], theta):
            return _load("fused").predict(X, theta)
        return super().predict(X, theta)

    def predict_float32(self, X: Array, theta: Floats) -> Array:
        if X.shape[0] and self._fuses(X.shape[0], theta):
            return _load("fused").predict(X, theta, np.float32)
        return super().predict_float32(X, theta)

    def sweep_rows(self, rows: Rows) -> int:
        # Longer sweeps keep the gathering threads busier, but their rates must stay small beside X.
        return min(
            max(1 << 17, rows.size >> 5), 1 << 19, max(1, _SWEEP_VALUES // (rows.width * rows.Y.shape[1]))
        )

    def sweep(self, rows: Rows, updates: Updates, theta: Floats) -> Floats:
        if self._compiles_sweeps(rows):
            return _load("feeding").sweep(rows, updates, theta)
        return super().sweep(rows, updates, theta)

    def sweep_epochs(self, rows: Rows, epochs: Epochs, theta: Floats) -> Floats:
        if self._compiles_sweeps(rows):
            return _load("feeding").sweep_epochs(rows, epochs, theta)
        if rows.width <= _WIDEST_MAPPED:
            return sweep_by_maps(rows, epochs, theta)
        return super().sweep_epochs(rows, epochs, theta)

    def _compiles_sweeps(self, rows: Rows) -> bool:
        return self._compiles(rows.size, _COMPILED_SWEEP_ROWS) or self._compiles(rows.size * rows.width)

    def _compiles(self, size: int, threshold: int = _COMPILED_VALUES) -> bool:
        return size > threshold if self._compiled is None else self._compiled

    def _fuses(self, rows: int, theta: Floats) -> bool:
        return theta.shape[1] <= _MOST_FUSED_TARGETS and self._compiles(rows * (len(theta) + 1))


def _suits_blas(X: Array) -> bool:
    return isinstance(X, np.ndarray) and X.dtype == np.float64 and X.flags.forc and X.flags.aligned


@cache
def _load(module: str) -> ModuleType:
    return import_module(f"{__package__}.{module}")
