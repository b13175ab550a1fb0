"""A set of rows, wherever it is stored."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.sparse import SparseMatrix

Array: TypeAlias = Any  # NumPy, CuPy or JAX
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]


class Columns:
    """A host matrix held as separate columns, as frames hold theirs. Indexing assembles just those rows."""

    ndim = 2

    def __init__(self, columns: Sequence[NDArray[Any]]) -> None:
        self.columns = columns
        self.shape = (len(columns[0]), len(columns))
        self.dtype = np.dtype(np.float32 if all(c.dtype == np.float32 for c in columns) else np.float64)

    def __getitem__(self, which: slice | Integers) -> NDArray[Any]:
        return np.array([column[which] for column in self.columns], dtype=self.dtype).T


class Rows(NamedTuple):
    """Features (m, n), targets (m, k) and optional weights (m,), of any real dtype and strides.

    All three are on the host, or all three on one backend's device. X may be a `SparseMatrix`.
    """

    X: Array
    Y: Array
    w: Array | None = None

    @property
    def size(self) -> int:
        return int(self.X.shape[0])

    @property
    def width(self) -> int:
        """Columns of [1, X, Y]."""
        return int(1 + self.X.shape[1] + self.Y.shape[1])

    @property
    def on_host(self) -> bool:
        return is_on_host(self.X)

    def take(self, which: slice | Array) -> "Rows":
        return Rows(self.X[which], self.Y[which], None if self.w is None else self.w[which])

    def with_targets(self, which: slice) -> "Rows":
        if which.indices(self.Y.shape[1]) == (0, self.Y.shape[1], 1):
            return self
        Y = type(self.Y)(self.Y.columns[which]) if isinstance(self.Y, Columns) else self.Y[:, which]
        return self._replace(Y=Y)

    def blocks(self, size: int) -> Iterator["Rows"]:
        return (self.take(span) for span in spans(0, self.size, size))

    def map(self, convert: Any) -> "Rows":
        return Rows(convert(self.X), convert(self.Y), None if self.w is None else convert(self.w))


def is_on_host(array: Array) -> bool:
    return array.on_host if isinstance(array, SparseMatrix) else isinstance(array, np.ndarray | Columns)


def is_float32(array: Array) -> bool:
    """In either byte order."""
    return bool(array.dtype.kind == "f" and array.dtype.itemsize == 4)


def is_native_float(array: Array) -> bool:
    """Whether the dense kernels can read this array as it is."""
    return array.dtype in (np.float64, np.float32) and not isinstance(array, Columns | SparseMatrix)


def spans(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))
