"""Finds a large support quickly, by coordinate descent with Anderson extrapolation. It is only a start.

It runs on the host, on a standardised copy of a source's columns: float32 if they are dense.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from gdaccel.backends.integers import on_host, shifted_targets, shifted_values
from gdaccel.backends.numpy.lasso import coordinate_descent as kernels
from gdaccel.backends.threads import prepared_ahead
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Array, Floats, Integers, Rows, is_native_float, spans
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.penalty import Penalty

# The share to which each stage lowers l1. Starting at a small one, the support fills with wrong columns.
_STAGE, _MOST_STAGES, _STAGE_TOLERANCE = 0.5, 14, 0.3
# Between sweeps of all the columns, only those past this share of their threshold are visited.
_NEAR = 0.97
_EXTRAPOLATED_EPOCHS = 6
# The exact method is the quicker once this many epochs for each coefficient have not been enough.
_EPOCHS_PER_COEFFICIENT = 0.4
# What a thread copies at a time.
_COPIED_VALUES, _FEWEST_COPIED_COLUMNS = 1 << 18, 128


class _Columns(NamedTuple):
    """As the kernels take them."""

    values: Array
    rows: Array
    starts: Integers


class CoordinateDescent:
    """For one target. x is β in standardised units."""

    def __init__(self, source: Source, moments: Moments) -> None:
        """`moments` needs no covariances."""
        n = moments.features
        self.varied, self.spread = moments.varied, float(moments.deviation[n]) or 1.0
        self.deviation = np.where(self.varied, moments.deviation[:n], 1.0)
        copy = _sparse_copy if source.schema.sparse else _dense_copy
        self.columns, y = copy(source, moments, self.varied / self.deviation)
        self.mean = moments.mean[:n] / self.deviation * (self.varied & source.schema.sparse)
        self.x, self.residuals = np.zeros(n), (-y / self.spread).astype(self.columns.values.dtype)

    def minimise(
        self, penalty: Penalty, start: Floats, steepest: float, tolerances: tuple[float, ...]
    ) -> Floats:
        """β, after a sweep of all the columns for each tolerance. `steepest` is the largest gradient."""
        scale, l1 = self.deviation / self.spread, float(penalty.l1[0])
        lower, upper = np.ravel(penalty.lower) * scale, np.ravel(penalty.upper) * scale
        weights = 1 / (self.deviation * self.spread)
        self.table = np.column_stack([self.mean, penalty.l2 / self.deviation**2, weights, lower, upper])
        before, self.x = self.x, start[:, 0] * scale
        kernels.add_columns(*self.columns, np.arange(len(scale)), self.x - before, self.residuals)
        stages = steepest * _STAGE ** np.arange(1, _MOST_STAGES)
        for stage in stages[(stages * _STAGE**0.5 > l1) & (l1 > 0)].tolist():
            self._converge(stage, _STAGE_TOLERANCE)
        for tolerance in tolerances:
            self._converge(l1, tolerance)
        beta = np.where(self.x == lower, np.ravel(penalty.lower), self.x / scale)
        beta = np.where(self.x == upper, np.ravel(penalty.upper), beta)
        # Float32 overflows on bounds that are absurdly far from the fit.
        return penalty.projected(np.nan_to_num(beta[:, None], posinf=0, neginf=0))

    def _converge(self, l1: float, tolerance: float) -> None:
        pulls, order = np.empty(len(self.x)), np.arange(len(self.x))
        if self._sweep(order, l1, np.empty((1, len(order))), pulls) <= tolerance:
            return
        order = np.flatnonzero((abs(pulls) > _NEAR * l1 * self.table[:, 2]) | (self.x != 0))
        iterates = np.empty((_EXTRAPOLATED_EPOCHS, len(order)))
        # A few epochs are often enough.
        if self._sweep(order, l1, iterates[:3], pulls) <= tolerance:
            return
        for _ in range(int(_EPOCHS_PER_COEFFICIENT * np.count_nonzero(self.x) / len(iterates))):
            if not self._sweep(order, l1, iterates, pulls) > tolerance:
                break
            self._extrapolate(order, l1, iterates)

    def _sweep(self, order: Integers, l1: float, iterates: Floats, pulls: Floats) -> float:
        return float(
            kernels.sweep(*self.columns, self.table, order, l1, self.x, self.residuals, iterates, pulls)
        )

    def _extrapolate(self, order: Integers, l1: float, iterates: Floats) -> None:
        """To the mixture of the iterates whose steps best cancel, if J is lower there."""
        steps, last, table = iterates[1:] - iterates[:-1], iterates[-1], self.table[order].T
        _, shares, failed = lapack.dposv(np.einsum("ij,kj->ik", steps, steps), np.ones(len(steps)))
        if failed:
            return
        x = np.einsum("i,ij->j", shares / shares.sum(), iterates[1:])
        x, residuals = np.minimum(np.maximum(x * (x * last > 0), table[3]), table[4]), self.residuals.copy()
        kernels.add_columns(*self.columns, order, x - last, residuals)

        def loss(x: Floats, residuals: Array) -> Any:
            squares = np.einsum("i,i", residuals, residuals, dtype=np.float64) - (table[0] * x).sum() ** 2
            return squares / 2 + (table[1] * x**2 / 2 + l1 * table[2] * abs(x)).sum()

        if loss(x, residuals) < loss(last, self.residuals):
            self.x[order], self.residuals = x, residuals


def _row_scale(rows: Rows, moments: Moments) -> Floats:
    """The square root of each row's share of the weight."""
    return np.sqrt((np.ones(rows.size) if rows.w is None else rows.w.astype(np.float64)) / moments.weight)


def _centred_target(rows: Rows, moments: Moments) -> Floats:
    n = moments.features
    return (shifted_targets(rows, moments.mean[n:])[:, 0] - moments.mean_low[n]) * _row_scale(rows, moments)


def _dense_copy(source: Source, moments: Moments, scale: Floats) -> tuple[_Columns, Floats]:
    """The columns, and y centred. The source knows its size."""
    n, m = moments.features, source.size or 0
    columns, y = np.empty((n, m), np.float32), np.empty(m)

    def add(backend: Backend, rows: Rows, first: int) -> int:
        rows = on_host(backend, rows)
        X, shift = rows.X, moments.mean[:n]
        if not is_native_float(X):
            X, shift = shifted_values(rows, moments.mean)[:, :n], moments.mean_low[:n]
        row_scale = _row_scale(rows, moments)

        def copy(span: slice) -> None:
            kernels.copy_columns(X[:, span], shift[span], scale[span], row_scale, first, columns[span])

        list(prepared_ahead(copy, spans(0, n, max(_FEWEST_COPIED_COLUMNS, _COPIED_VALUES // rows.size))))
        y[first : first + rows.size] = _centred_target(rows, moments)
        return first + rows.size

    source.fold(add, 0)
    return _Columns(columns.ravel(), np.empty(0, np.int32), m * np.arange(n + 1)), y


def _sparse_copy(source: Source, moments: Moments, scale: Floats) -> tuple[_Columns, Floats]:
    def add(backend: Backend, rows: Rows, blocks: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        X = backend.to_host(rows.X).to_scipy()
        rows = on_host(backend, rows._replace(X=rows.Y))
        return [*blocks, (X, _row_scale(rows, moments), _centred_target(rows, moments))]

    nothing: list[tuple[Any, ...]] = []
    parts, row_scales, ys = zip(*source.fold(add, nothing), strict=True)
    X = (parts[0] if len(parts) == 1 else sparse.vstack(parts)).tocsc()
    values = np.repeat(scale, np.diff(X.indptr))
    values *= X.data
    values *= np.concatenate(row_scales)[X.indices] if source.schema.weighted else row_scales[0][0]
    return _Columns(values, X.indices, X.indptr.astype(np.int64)), np.concatenate(ys)
