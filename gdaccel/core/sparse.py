"""A block of sparse rows, in compressed sparse row (CSR) form."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gdaccel.core.memory import require_bytes

T = TypeVar("T")


class SparseMatrix:
    """Row i holds data[starts[i]:starts[i + 1]], in the columns at the same positions of `indices`.

    `data` and `indices` are contiguous, both on the host or both on a CUDA device. `starts` is on the host,
    begins at 0 and has the dtype of `indices`. None of them is ever changed.

    A row's columns may come in any order. `distinct` says that none is repeated, which the passes need;
    a backend's `adopt` sees to it.
    """

    ndim = 2

    def __init__(
        self, data: Any, indices: Any, starts: NDArray[Any], columns: int, *, distinct: bool = True
    ) -> None:
        self.data, self.indices, self.starts, self.distinct = data, indices, starts, distinct
        self.shape, self.dtype, self.nnz = (len(starts) - 1, columns), data.dtype, len(data)
        self._derived: dict[str, tuple[Any, Any]] = {}

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseMatrix":
        """A view of a well-formed CSR matrix with no repeated entries."""
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])

    def to_scipy(self) -> csr_array:
        """For a block on the host. It may share this block's arrays, so it must not be sorted in place."""
        return csr_array((self.data, self.indices, self.starts), self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            SparseMatrix,
            (self.data, self.indices, self.starts, self.shape[1]),
            {"distinct": self.distinct},
        )

    @property
    def on_host(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @property
    def xp(self) -> Any:
        return np if self.on_host else sys.modules["cupy"]

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes + self.indices.nbytes + self.starts.nbytes)

    @property
    def row_length(self) -> float:
        """The mean number of entries in a row."""
        return self.nnz / max(1, self.shape[0])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: slice | NDArray[Any]) -> "SparseMatrix":
        """Some rows: a view if they are consecutive, and a copy otherwise."""
        if isinstance(which, slice):
            first, stop, step = which.indices(len(self))
            if step == 1:
                return self._consecutive(first, max(first, stop))
            which = np.arange(first, stop, step)
        firsts = self.starts[:-1][which].astype(np.int64)
        lengths = self.starts[1:][which] - firsts
        starts = np.append(0, lengths.cumsum())
        with self._selected():
            positions = self.xp.asarray(np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1]))
            return self._like(self.data.take(positions), self.indices.take(positions), starts, self.shape[1])

    def columns(self, which: NDArray[np.integer[Any]]) -> "SparseMatrix":
        """A copy of these columns, in this order. None may be named twice."""
        xp, places = self.xp, np.full(self.shape[1], -1, dtype=self.indices.dtype)
        places[which] = np.arange(len(which))
        with self._selected():
            kept = xp.flatnonzero(xp.asarray(places >= 0).take(self.indices))
            starts = xp.searchsorted(kept, xp.asarray(self.starts, dtype=kept.dtype))
            indices = xp.asarray(places).take(self.indices.take(kept))
            starts = starts if self.on_host else starts.get()
            return self._like(self.data.take(kept), indices, starts, len(which))

    def toarray(self, dtype: Any = None) -> Any:
        """A dense copy, where the block is."""
        xp, dtype = self.xp, np.dtype(dtype or self.dtype)
        if self.on_host:
            size = self.shape[0] * self.shape[1] * dtype.itemsize
            require_bytes(size, f"a dense copy of {self.shape[0]:,} × {self.shape[1]:,} sparse values")
        with self._selected():
            dense = xp.zeros(self.shape, dtype)
            dense[self.row_numbers(), self.indices] = self.data
        return dense

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.toarray(dtype))

    def row_numbers(self) -> Any:
        """Each entry's row."""
        if self.on_host:
            return np.repeat(np.arange(len(self)), np.diff(self.starts))
        with self._selected():
            ends = self.xp.asarray(self.starts[1:], dtype=np.int64)
            return self.xp.searchsorted(ends, self.xp.arange(self.nnz), side="right")

    def with_data(self, data: Any) -> "SparseMatrix":
        """The same pattern with other values."""
        return SparseMatrix(data, self.indices, self.starts, self.shape[1], distinct=self.distinct)

    def derived(self, name: str, make: Callable[[], T], key: Any = None) -> T:
        """What `make` gave when it was last asked for under this name, if `key` is the same object."""
        held = self._derived.get(name)
        if held is None or held[0] is not key:
            held = self._derived[name] = key, make()
        return held[1]

    def _consecutive(self, first: int, stop: int) -> "SparseMatrix":
        if stop - first == len(self):
            return self
        entries = slice(int(self.starts[first]), int(self.starts[stop]))
        starts = self.starts[first : stop + 1] - self.starts[first]
        return self._like(self.data[entries], self.indices[entries], starts, self.shape[1])

    def _like(self, data: Any, indices: Any, starts: NDArray[Any], columns: int) -> "SparseMatrix":
        if len(data) > np.iinfo(indices.dtype).max:
            indices = indices.astype(np.int64)
        starts = starts.astype(indices.dtype, copy=False)
        return SparseMatrix(data, indices, starts, columns, distinct=self.distinct)

    def _selected(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.on_host else self.data.device
