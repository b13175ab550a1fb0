"""Integers past 2⁵³, such as timestamps in nanoseconds. The shift is taken off before they become floats."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.doubled import two_sum
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Array, Columns, Floats, Integers, Rows

LARGEST_EXACT = 2**53
# Without these bits, any 64-bit integer is a float64.
_LOW_BITS = 2047
_SAMPLED_ROWS = 16
# Of the magnitude. In a wider range, rounding moves a value by under a billionth of that range.
_NARROW_RANGE = 1e-7
# Each takes the rows and then a shift. Those of the second kind go on with θ, whose first row shifts y.
_SHIFTED_PASSES = ("moments", "gram", "sketch", "project", "leave_one_out")
_RESIDUAL_PASSES = (
    "gradient",
    "gradients",
    "extended_gradient",
    "doubled_gradient",
    "scatter",
    "cluster_sums",
)


class LongColumns(Columns):
    """Columns of which some hold such integers. A choice of rows keeps them exact."""

    def __getitem__(self, which: slice | Integers) -> Any:
        return LongColumns([column[which] for column in self.columns])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.columns, dtype=dtype or np.float64).T

    def minus(self, shift: Floats) -> Columns:
        return _Shifted(self, shift)


class _Shifted(Columns):
    def __init__(self, whole: Columns, shift: Floats) -> None:
        super().__init__(whole.columns)
        self.shift = shift

    def __getitem__(self, which: slice | Integers) -> NDArray[Any]:
        return np.array(
            [_minus(column[which], by) for column, by in zip(self.columns, self.shift, strict=True)]
        ).T


def is_long(dtype: Any) -> bool:
    return bool(dtype.kind in "iu" and dtype.itemsize == 8)


def is_blurred(lowest: Any, highest: Any) -> Any:
    """Whether rounding to float64 would take digits that matter from integers in this range."""
    magnitude = np.maximum(abs(np.float64(lowest)), abs(np.float64(highest)))
    return (magnitude > LARGEST_EXACT) & (
        np.float64(highest) - np.float64(lowest) < _NARROW_RANGE * magnitude
    )


def kept_exact(backend: Backend, matrix: Array) -> Array:
    """`LongColumns`, on the host, if a sample of this matrix holds such an integer; otherwise the matrix."""
    if not (isinstance(matrix, Columns) or is_long(matrix.dtype)):
        return matrix
    parts = matrix.columns if isinstance(matrix, Columns) else [matrix]
    sample = slice(0, None, max(1, matrix.shape[0] // _SAMPLED_ROWS))
    longs = (backend.to_host(part[sample]) for part in parts if is_long(part.dtype))
    if not any(part.size and max(int(part.max()), -int(part.min())) > LARGEST_EXACT for part in longs):
        return matrix
    return LongColumns(parts if isinstance(matrix, Columns) else list(backend.to_host(matrix).T))


def reader_of(backend: Backend, rows: Rows) -> Backend:
    """The backend, wrapped if these rows need it."""
    if isinstance(rows.X, LongColumns) or isinstance(rows.Y, LongColumns):
        return _ExactShifts(backend)
    return backend


def on_host(backend: Backend, rows: Rows) -> Rows:
    """Dense rows on the host, with no integer rounded."""
    return rows.take(slice(None)).map(
        lambda part: part if isinstance(part, LongColumns) else backend.to_host(part)
    )


def shifted_values(rows: Rows, shift: Floats, order: Literal["C", "F"] = "F") -> Floats:
    """[x, y] − shift of host rows."""
    n, values = rows.X.shape[1], np.empty((rows.size, rows.width - 1), order=order)
    for part, columns in ((rows.X, slice(n)), (rows.Y, slice(n, None))):
        if isinstance(part, LongColumns):
            values[:, columns] = part.minus(shift[columns])[:]
        else:
            np.subtract(part, shift[columns], out=values[:, columns])
    return values


def shifted_targets(rows: Rows, shift: Floats) -> Floats:
    """y − shift of host rows."""
    return shifted_values(rows._replace(X=np.empty((rows.size, 0))), shift)


def with_exact_intercept(rows: Rows, theta: Floats, low: Floats) -> tuple[Rows, Floats]:
    """Rows and θ with the residuals of an intercept θ₀ + low, where y holds such integers."""
    if not isinstance(rows.Y, LongColumns):
        return rows, theta
    return rows._replace(Y=rows.Y.minus(theta[0])), np.concatenate([[low], theta[1:]])


def split_exactly(column: NDArray[Any]) -> tuple[Floats, Floats]:
    """The nearest float64 values, and what is left."""
    if not is_long(column.dtype):
        return column.astype(np.float64), np.zeros(len(column))
    low = column & _LOW_BITS
    return two_sum((column - low).astype(np.float64), low.astype(np.float64))


def _minus(column: NDArray[Any], shift: float) -> NDArray[Any]:
    if not is_long(column.dtype):
        return np.subtract(column, shift, dtype=np.float64)
    low = column & _LOW_BITS
    return np.asarray(((column - low).astype(np.float64) - shift) + low)


class _ExactShifts:
    """A backend that hands its passes the rows already shifted."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __reduce__(self) -> tuple[Any, ...]:
        return _ExactShifts, (self._backend,)

    def for_block(self, X: Array) -> "_ExactShifts":
        return _ExactShifts(self._backend.for_block(X))

    def resident(self, rows: Rows, *, random_access: bool) -> Rows:
        return rows

    def to_host(self, array: Array) -> Array:
        return np.asarray(array) if isinstance(array, LongColumns) else self._backend.to_host(array)

    def sweep(self, rows: Rows, updates: Any, theta: Floats) -> Floats:
        if updates.shift is not None:
            rows, shift = _shifted_features(rows, updates.shift)
            updates = updates._replace(shift=shift)
        return self._backend.sweep(_rounded(rows), updates, theta)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._backend, name)
        if not callable(method):
            return method

        def call(*arguments: Any, **keywords: Any) -> Any:
            if name in _SHIFTED_PASSES + _RESIDUAL_PASSES:
                arguments = _shifted_arguments(name in _RESIDUAL_PASSES, *arguments)
            return method(*map(_rounded, arguments), **keywords)

        return call


def _shifted_features(rows: Rows, shift: Floats) -> tuple[Rows, Floats]:
    if not isinstance(rows.X, LongColumns):
        return rows, shift
    n = rows.X.shape[1]
    return rows._replace(X=rows.X.minus(shift[:n])), np.concatenate([np.zeros(n), shift[n:]])


def _shifted_arguments(has_theta: bool, rows: Rows, shift: Floats, *others: Any) -> tuple[Any, ...]:
    rows, shift = _shifted_features(rows, shift)
    n, k = rows.X.shape[1], rows.Y.shape[1]
    if isinstance(rows.Y, LongColumns) and has_theta:
        theta, level = others[0].copy(), others[0][0, :k]
        theta[0] -= np.resize(level, theta.shape[1])
        return rows._replace(Y=rows.Y.minus(level)), shift, theta, *others[1:]
    if isinstance(rows.Y, LongColumns) and len(shift) > n:
        return rows._replace(Y=rows.Y.minus(shift[n:])), np.concatenate([shift[:n], np.zeros(k)]), *others
    return rows, shift, *others


def _rounded(value: Any) -> Any:
    """As the backends take it, where there is no shift to take off first."""
    if isinstance(value, Rows):
        return value.map(_rounded)
    return value.minus(np.zeros(value.shape[1])) if isinstance(value, LongColumns) else value
