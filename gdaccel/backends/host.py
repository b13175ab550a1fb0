"""Host arrays, as every backend that reads them needs them."""

import numpy as np

from gdaccel.backends.threads import prepared_ahead
from gdaccel.core.memory import available_bytes
from gdaccel.core.rows import Array, Columns, Rows, is_on_host, spans

DLPACK_HOST_DEVICES = (1, 3)  # plain and pinned memory
_COPY_VALUES = 1 << 17
_BLOCKS_A_PIECE = 16


def adopt_on_host(array: Array) -> Array:
    """A view of another library's host array, or a copy of its device array."""
    if is_on_host(array):
        return array
    if "bfloat16" in str(getattr(array, "dtype", "")):
        # NumPy has no such type.
        array = array.float() if hasattr(array, "float") else array.astype("float32")
    if hasattr(array, "addressable_shards"):
        return np.asarray(array)
    return (
        np.from_dlpack(array)
        if array.__dlpack_device__()[0] in DLPACK_HOST_DEVICES
        else np.from_dlpack(array, device="cpu")
    )


def is_row_major(X: Array) -> bool:
    return not isinstance(X, Columns) and (X.shape[1] == 1 or X.strides[1] == X.itemsize)


def row_major(rows: Rows) -> Rows:
    """For random access, where column-major rows cost a cache miss for every value: one copy, if it fits."""
    m, n = rows.X.shape
    scattered = isinstance(rows.X, Columns) or (n > 1 and abs(rows.X.strides[1]) > abs(rows.X.strides[0]))
    size = m * n * rows.X.dtype.itemsize
    if not scattered or (m * n > _COPY_VALUES and size > available_bytes() // 2):
        return rows
    X = np.empty((m, n), dtype=rows.X.dtype.newbyteorder("="))
    block = max(256, _COPY_VALUES // n)

    def copy(piece: slice) -> None:
        for span in spans(piece.start, piece.stop, block):
            X[span] = rows.X[span]

    list(prepared_ahead(copy, list(spans(0, m, _BLOCKS_A_PIECE * block))))
    return rows._replace(X=X)
