"""Turns what users pass into arrays that a backend can read, or says why not."""

from typing import Any, NamedTuple

import numpy as np

from gdaccel.backends import backend_for
from gdaccel.backends.integers import is_long
from gdaccel.core.protocols import EXACT
from gdaccel.core.rows import Array, Columns, Floats
from gdaccel.inputs.sparse import EncodedFrame, is_sparse, read_sparse
from gdaccel.inputs.whole_numbers import unrounded

_NUMERIC_KINDS = "biuf"
_NOT_REAL = str | bytes | complex | np.complexfloating


class Matrix(NamedTuple):
    """An argument as a host or foreign array, with the column names of a frame."""

    values: Array
    names: tuple[str, ...] | None = None


def read_argument(data: Any, argument: str) -> Matrix:
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError(f"{argument} is a masked array; drop or fill its masked rows first")
    if isinstance(data, np.ndarray):
        values = _numeric(np.asarray(data), argument)
        return Matrix(unrounded(values, data, argument) if data.dtype.kind == "O" else values)
    if type(data).__name__.endswith("Tracer"):
        raise TypeError(f"{argument} is traced by JAX; under jit, grad or vmap, use gdaccel.autodiff.solve")
    if not isinstance(data, list | tuple | range):
        if isinstance(data, EncodedFrame):
            return Matrix(data.features, data.names)
        if is_sparse(data):
            return Matrix(_sparse(data, argument))
        if hasattr(data, "tocsr") or getattr(data, "is_sparse", False) or hasattr(data, "nse"):
            raise TypeError(
                f"{argument} is a sparse {type(data).__name__}; gdaccel takes SciPy's and CuPy's sparse "
                "matrices, so convert it to one of those"
            )
        if type(data).__module__ != "cupy":  # ruling out every kind of frame would delay the card
            from gdaccel.inputs.frames import read_frame

            if (frame := read_frame(data, argument)) is not None:
                return Matrix(*frame)
        if hasattr(data, "__dlpack__"):
            if "complex" in str(getattr(data, "dtype", "")):
                raise _complex_error(argument)
            # PyTorch exports no tensor that records gradients.
            return Matrix(data.detach() if hasattr(data, "detach") else data)
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{argument} is not a rectangular array of numbers: {error}") from None
    if values.ndim == 0 and values.dtype.kind not in _NUMERIC_KINDS:
        raise TypeError(f"{argument} must be an array, a list or a frame, not {type(data).__name__}")
    if not (isinstance(data, list | tuple | range) or values.dtype.kind == "O"):
        return Matrix(_numeric(values, argument))
    if values.dtype.kind == "O" and values.ndim > 1 and isinstance(data, list | tuple):
        # Beside other rows, NumPy turns an array of nanoseconds into plain integers.
        for row in filter(_holds_times, data):
            raise _not_numbers_error(argument, row.dtype)
    return Matrix(unrounded(_numeric(values, argument), data, argument))


def to_host(array: Array) -> Array:
    """Any library's array as NumPy's."""
    if isinstance(array, np.ndarray):
        return array
    backend = backend_for(array)
    return backend.to_host(backend.adopt(array)[:] if isinstance(array, Columns) else backend.adopt(array))


def storage_precision(X: Array) -> Floats:
    """Each column's epsilon: float32's for float32, next to none for int64, and otherwise float64's."""
    if isinstance(X, Columns):
        return np.array([_epsilon(column.dtype) for column in X.columns])
    return np.array([_epsilon(X.dtype)]).repeat(X.shape[1:] or 1)


def _epsilon(dtype: Any) -> float:
    return EXACT if is_long(dtype) else 2.0**-23 if dtype.kind == "f" and dtype.itemsize == 4 else 2.0**-52


def _complex_error(argument: str) -> TypeError:
    return TypeError(f"{argument} is complex, and gdaccel fits real numbers only")


def _sparse(matrix: Any, argument: str) -> Array:
    """Only X stays sparse. Anything else is no larger than the arrays that a fit makes of it."""
    if matrix.dtype.kind == "c":
        raise _complex_error(argument)
    block = read_sparse(matrix, argument)
    if argument == "X":
        return block
    dense = backend_for(block).adopt(block).toarray()
    return dense[:, 0] if matrix.ndim == 1 else dense


def _numeric(values: Array, argument: str) -> Array:
    kind = values.dtype.kind
    if kind in _NUMERIC_KINDS:
        return values
    if kind == "c":
        raise _complex_error(argument)
    if kind == "O":
        for where, value in np.ndenumerate(values):
            is_real = hasattr(value, "__float__") and not (
                isinstance(value, _NOT_REAL) or _holds_times(value)
            )
            if not (is_real or value is None):
                place = ", column ".join(map(str, where))
                raise TypeError(f"{argument} has {value!r} in row {place}, which is not a real number")
    elif not np.can_cast(values.dtype, np.float64):
        raise _not_numbers_error(argument, values.dtype)
    return values.astype(np.float64)


def _holds_times(value: Any) -> bool:
    """Dates and durations convert to floats, but in whatever unit they happen to have."""
    return hasattr(value, "dtype") and getattr(value.dtype, "kind", None) in ("m", "M")


def _not_numbers_error(argument: str, dtype: Any) -> TypeError:
    return TypeError(f"{argument} holds {dtype} values; convert or encode them as numbers")
