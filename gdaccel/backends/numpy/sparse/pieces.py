"""Divides a sparse block's rows among threads."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdaccel.backends.threads import reduce_rows, thread_limit
from gdaccel.core.rows import Array, Floats, Rows, is_native_float
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import S

# Fewer entries than this do not repay waking a thread; more would keep Ctrl-C waiting.
_THREAD_ENTRIES = 1 << 17
_PIECE_ENTRIES = 1 << 24
_UNWEIGHTED = np.empty(0)


class Totals(NamedTuple):
    """Arrays that merge by addition, in place."""

    parts: tuple[Array, ...] = ()

    def merge(self, other: "Totals") -> "Totals":
        for own, others in zip(self.parts, other.parts, strict=True):
            own += others
        return self


def over_pieces(work: Callable[[slice], S], X: SparseMatrix, setup: float = 0) -> S:
    """Merges `work` over ranges of rows. Each call costs as much as `setup` entries, whatever its length."""
    length = 2 + X.row_length
    # A piece for each thread repays its setup sooner than further pieces, which only even out the load.
    least = max(_THREAD_ENTRIES, 2 * setup, min(128 * setup, length * (len(X) // thread_limit())))
    most = max(_PIECE_ENTRIES, 128 * setup)
    return reduce_rows(work, len(X), least=max(1, int(least / length)), most=max(1, int(most / length)))


def arrays(X: SparseMatrix, span: slice) -> tuple[Array, Array, Array]:
    """These rows as the kernels take them. The starts count from the whole block's first entry."""
    return X.data, X.indices, X.starts[span.start : span.stop + 1]


def weights_of(rows: Rows, span: slice) -> Floats:
    """Empty if there are none."""
    return _UNWEIGHTED if rows.w is None else np.ascontiguousarray(rows.w[span], np.float64)


def target_of(rows: Rows, span: slice, target: int) -> Array:
    y = rows.Y[span][:, target]
    return y if is_native_float(y) else y.astype(np.float64)
