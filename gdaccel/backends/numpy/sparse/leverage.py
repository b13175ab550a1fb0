"""The squared length of each whitened sparse row, without keeping the dense rows that whitening makes."""

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine, kernel, subroutine
from gdaccel.backends.numpy.sparse.pieces import Totals, arrays, over_pieces
from gdaccel.backends.sparse.split import Split
from gdaccel.core.rows import Array, Floats, spans

# Rows visit the basis at random, so a panel of it should stay in the cache.
_PANEL_COLUMNS = 128


def squared_lengths(split: Split, basis: Floats) -> Floats:
    lengths = np.zeros(len(split.X))

    def add_panel(panel: Floats) -> None:
        sparse, dense = map(np.ascontiguousarray, split.separate(panel[1:]))
        origin = panel[0] - np.einsum("i,ij", split.sparse_shift, sparse)

        def work(span: slice) -> Totals:
            rows = *arrays(split.X, span), split.values[span], split.dense_shift
            _add_squares(*rows, sparse, dense, origin, np.empty(len(origin)), lengths[span])
            return Totals()

        over_pieces(work, split.X)

    for columns in spans(0, basis.shape[1], _PANEL_COLUMNS):
        add_panel(basis[:, columns])
    return lengths


@subroutine
def _add_row(u: Array, factor: float, matrix: Array, row: np.uint64) -> None:
    for j in range(np.uint64(len(u))):
        u[j] += factor * matrix[row, j]


@fast_subroutine
def _squared_length(u: Array) -> float:
    total = 0.0
    for j in range(np.uint64(len(u))):
        total += u[j] * u[j]
    return total


@kernel(inputs=0)
def _add_squares(
    data: Array, indices: Array, starts: Array, values: Array, shift: Array,
    sparse_basis: Array, dense_basis: Array, origin: Array, u: Array, lengths: Array,
) -> None:  # fmt: skip
    for i in range(len(lengths)):
        for j in range(np.uint64(len(u))):
            u[j] = origin[j]
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            _add_row(u, np.float64(data[at]), sparse_basis, np.uint64(indices[at]))
        for j in range(np.uint64(len(shift))):
            _add_row(u, values[i, j] - shift[j], dense_basis, j)
        lengths[i] += _squared_length(u)
