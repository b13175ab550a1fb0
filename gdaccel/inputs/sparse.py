"""SciPy's and CuPy's sparse matrices as blocks. Indices are checked first, since no kernel checks them."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gdaccel.backends.integers import LARGEST_EXACT, is_blurred, is_long
from gdaccel.core.rows import Array
from gdaccel.core.sparse import SparseMatrix


@dataclass(frozen=True, eq=False)
class EncodedFrame:
    """A user's frame, and the features that a model's encoding makes of it."""

    frame: Any
    features: SparseMatrix
    names: tuple[str, ...]


def original(data: Any) -> Any:
    """What the user passed."""
    return data.frame if isinstance(data, EncodedFrame) else data


def is_sparse(data: Any) -> bool:
    return bool(sparse.issparse(data)) or type(data).__module__.startswith("cupyx.scipy.sparse")


def read_sparse(matrix: Any, argument: str) -> SparseMatrix:
    """A view of a CSR matrix, and a CSR copy of any other format. A vector is one column."""
    if matrix.ndim > 2:
        raise ValueError(f"{argument} must have shape (m, n) or (m,), not {matrix.shape}")
    try:
        if sparse.issparse(matrix):
            return _block(_as_csr(matrix), np)
        with matrix.data.device:
            # CuPy's own conversions check no index, and sort the original in place.
            is_csr = matrix.format == "csr" and matrix.ndim == 2
            return _block(matrix if is_csr else _as_csr(matrix.get()), sys.modules["cupy"])
    except ValueError as error:
        raise ValueError(f"{argument} is not a well-formed sparse matrix: {error}") from None


def _as_csr(matrix: Any) -> Any:
    if matrix.format == "coo":
        matrix = sparse.coo_array((matrix.data, matrix.coords), matrix.shape)  # which checks them
    elif matrix.format in ("csc", "bsr") or (matrix.format == "csr" and matrix.ndim == 1):
        _checked_starts(matrix)
    return (matrix.tocoo().reshape((matrix.shape[0], 1)) if matrix.ndim == 1 else matrix).tocsr()


def _block(matrix: Any, xp: Any) -> SparseMatrix:
    starts = _checked_starts(matrix)
    count = int(starts[-1])
    is_short = matrix.indices.dtype == np.int32 and max(count, *matrix.shape) <= np.iinfo(np.int32).max
    index_dtype = np.int32 if is_short else np.int64
    data = xp.asarray(matrix.data[:count], matrix.dtype.newbyteorder("="), order="C")
    indices = xp.asarray(matrix.indices[:count], index_dtype, order="C")
    return SparseMatrix(
        data, indices, np.ascontiguousarray(starts, index_dtype), matrix.shape[1], distinct=False
    )


def _checked_starts(matrix: Any) -> Array:
    """A compressed matrix's `indptr`, on the host. Raises ValueError unless all its indices are in range."""
    lines, width = _compressed_shape(matrix)
    starts, indices = matrix.indptr if sparse.issparse(matrix) else matrix.indptr.get(), matrix.indices
    if starts.dtype.kind not in "iu" or indices.dtype.kind not in "iu" or indices.ndim != 1:
        raise ValueError("indices and indptr must be vectors of integers")
    if matrix.data.shape[1:] != getattr(matrix, "blocksize", ()):
        raise ValueError(f"data has shape {matrix.data.shape}")
    if starts.shape != (lines + 1,):
        raise ValueError(f"indptr must have shape ({lines + 1},), not {starts.shape}")
    stored = min(len(indices), len(matrix.data))
    if starts[0] != 0 or starts[-1] > stored or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"indptr must start at 0, never fall, and end within the {stored:,} stored entries")
    used = indices[: int(starts[-1])]
    if len(used) and not 0 <= (low := int(used.min())) <= (high := int(used.max())) < width:
        raise ValueError(f"it has the index {low if low < 0 else high}, outside the range 0 to {width - 1}")
    return starts


def _compressed_shape(matrix: Any) -> tuple[int, int]:
    """How many lines `indptr` divides, and the bound on `indices`."""
    rows, columns = (1, *matrix.shape)[-2:]
    height, width = getattr(matrix, "blocksize", (1, 1))
    return (columns, rows) if matrix.format == "csc" else (rows // height, columns // width)


def refuse_blurred_integers(X: SparseMatrix) -> None:
    """The sparse passes read floats, whereas the dense ones subtract a shift from the integers themselves."""
    if not (
        X.on_host
        and X.nnz
        and is_long(X.dtype)
        and max(int(X.data.max()), -int(X.data.min())) > LARGEST_EXACT
    ):
        return
    matrix = X.to_scipy().tocsc()
    lowest, highest = matrix.min(axis=0).toarray().ravel(), matrix.max(axis=0).toarray().ravel()
    if len(blurred := np.flatnonzero(is_blurred(lowest, highest) & (lowest != highest))):
        raise ValueError(
            f"X, column {blurred[0]}, holds integers past 2⁵³ whose differences float64 would blur; "
            "subtract a constant from that column, or pass X as a dense array"
        )
