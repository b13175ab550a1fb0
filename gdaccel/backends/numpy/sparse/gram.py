"""The sparse Gram kernel, which costs each row the number of pairs among its entries."""

from typing import Any

import numpy as np

from gdaccel.backends.numpy.compiling import kernel
from gdaccel.backends.numpy.sparse.pieces import Totals, arrays, weights_of
from gdaccel.backends.sparse.split import Split
from gdaccel.backends.threads import reduce_rows
from gdaccel.core.rows import Array, Floats, Rows, spans
from gdaccel.core.sums import FLOAT64_ROUNDING, Gram

# A column's running sums are set aside after this many rows, so that they stay short.
_SUMMED_ROWS = 256
_THREAD_PAIRS = 1 << 18
_CALL_PAIRS = 1 << 26
_CALL_VALUES = 1 << 17
# Each piece has two matrices of its own.
_MOST_PIECE_BYTES = 1 << 30


def gram(dense_backend: Any, split: Split, rows: Rows, target_shift: Floats) -> Gram:
    X, d, k = split.X, len(split.columns), len(target_shift)
    n, width = X.shape[1], 1 + d + k
    is_sparse = np.ones(n, dtype=np.bool_)
    is_sparse[split.columns] = False
    pairs = 1 + (1 + max(0, X.row_length - d)) * (X.row_length / 2 + width)
    call_rows = max(64, int(min(_CALL_PAIRS / pairs, _CALL_VALUES / width)))

    def work(piece: slice) -> Totals:
        (recent, total), counts = np.zeros((2, n, n + width)), np.zeros(n, np.int64)
        longest = int(np.diff(X.starts[piece.start : piece.stop + 1]).max())
        row = np.empty(longest + 1, np.uint64), np.empty(longest + 1)
        for span in spans(piece.start, piece.stop, call_rows):
            V = np.empty((span.stop - span.start, width))
            V[:, 0], V[:, 1 : 1 + d] = 1, split.values[span] - split.dense_shift
            V[:, 1 + d :] = rows.Y[span] - target_shift
            _add_pairs(*arrays(X, span), V, weights_of(rows, span), is_sparse, *row, counts, recent, total)
        total += recent
        return Totals((total,))

    most_pieces = max(1, _MOST_PIECE_BYTES // (16 * n * (n + width)))
    least = max(int(max(_THREAD_PAIRS, 8 * n * n) / pairs), rows.size // most_pieces, 1)
    (sums,) = reduce_rows(work, rows.size, least=least, most=rows.size).parts
    # The dense pass needs a column, and a constant one costs nothing.
    values = split.values if d else np.broadcast_to(0.0, (rows.size, 1))
    shift = np.append(split.dense_shift if d else 0.0, target_shift)
    dense = dense_backend.gram(Rows(values, rows.Y, rows.w), shift)
    of_dense = dense.products if d else np.delete(dense.products[:1], 1, axis=1)
    products = _assembled(split, sums[:, :n], sums[:, n:], of_dense)
    return Gram(dense.tally, products, dense.target_squares, np.float64(FLOAT64_ROUNDING))


def _assembled(split: Split, pairs: Floats, mixed: Floats, of_dense: Floats) -> Floats:
    """Σ w zᵀ[z, y − shift]. With v = [1, the shifted dense columns, y − shift]:

    `pairs` and its transpose add up to Σ w xᵀx, but for a doubled diagonal; `mixed` is Σ w xᵀv; and
    `of_dense` is Σ w vᵀv, without the targets' rows.
    """
    n, d, shift = len(pairs), len(split.columns), split.sparse_shift
    products = np.empty((n + 1, n + mixed.shape[1] - d))
    square = np.add(pairs, pairs.T, out=products[1:, 1 : n + 1])
    np.fill_diagonal(square, pairs.diagonal())
    if len(shifted := np.flatnonzero(shift)):
        moved = shift[shifted, None] * (mixed[:, 0] - of_dense[0, 0] / 2 * shift)
        square[shifted] -= moved
        square[:, shifted] -= moved.T
    mixed = split.assemble(np, of_dense[0], mixed, of_dense[1:])
    places = np.append(0, split.columns + 1)
    products[:, places], products[:, n + 1 :] = mixed[:, : 1 + d], mixed[:, 1 + d :]
    products[places, : n + 1] = mixed[:, : 1 + d].T
    return products


@kernel(inputs=0)
def _add_pairs(
    data: Array, indices: Array, starts: Array, V: Array, w: Array, is_sparse: Array,
    columns: Array, values: Array, counts: Array, recent: Array, total: Array,
) -> None:  # fmt: skip
    """Each entry meets itself, the entries after it and its row of V."""
    n, one = np.uint64(len(recent)), np.uint64(1)
    for i in range(len(V)):
        length = np.uint64(0)
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            columns[length], values[length] = indices[at], data[at]
            length += one if is_sparse[np.uint64(indices[at])] else np.uint64(0)
        for a in range(length):
            j = columns[a]
            sums, weighted = recent[j], values[a] * w[i] if len(w) else values[a]
            for b in range(a, length):
                sums[columns[b]] += weighted * values[b]
            for b in range(np.uint64(V.shape[1])):
                sums[n + b] += weighted * V[i, b]
            counts[j] += 1
            if counts[j] == _SUMMED_ROWS:
                counts[j] = 0
                for b in range(np.uint64(len(sums))):
                    total[j, b] += sums[b]
                    sums[b] = 0.0
