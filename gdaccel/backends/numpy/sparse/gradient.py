"""The sparse gradient kernel: a row's residual and its products, while the row is in the first cache."""

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.numpy.compiling import fast_subroutine, kernel, subroutine
from gdaccel.backends.numpy.sparse.pieces import Totals, arrays, over_pieces, target_of, weights_of
from gdaccel.backends.sparse.split import Split
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import Slope

# Running sums are set aside after this many rows, or once that costs little, so that they stay short.
_FEWEST_SUMMED_ROWS = 256
_SUMMED_ENTRIES_PER_COLUMN = 16


def gradients(split: Split, rows: Rows, thetas: Floats, loss_only: bool) -> Slope:
    X, (n, count), d = split.X, thetas[1:].shape, len(split.columns)
    sparse, dense = (np.ascontiguousarray(each.T) for each in split.separate(thetas[1:]))
    # einsum wakes none of BLAS's threads, which would spin beside the kernel's.
    offsets = -np.einsum("ij,j", sparse, split.sparse_shift)
    run = max(_FEWEST_SUMMED_ROWS, int(_SUMMED_ENTRIES_PER_COLUMN * n / (1 + X.row_length)))

    def work(span: slice) -> Totals:
        w, sums = weights_of(rows, span), np.zeros((count, 2 + d + (0 if loss_only else n)))
        recent = np.zeros(sums.shape[1]) if span.stop - span.start > run else None
        for j, total in enumerate(sums):
            y = target_of(rows, span, j % rows.Y.shape[1])
            _accumulate(
                *arrays(X, span), split.values[span], split.dense_shift, y, w, sparse[j], dense[j],
                offsets[j], thetas[0, j], run, total[:0] if recent is None else recent, total,
            )  # fmt: skip
        return Totals((sums, portable.tally(np, Rows(y, y, w if len(w) else None))))

    sums, tally = over_pieces(work, X, setup=0 if loss_only else n).parts
    zeros = np.zeros(thetas.shape)
    products = (
        zeros if loss_only else split.assemble(np, sums[:, 1], sums[:, 2 + d :].T, sums[:, 2 : 2 + d].T)
    )
    return Slope(tally, sums[:, 0].copy(), products, zeros)


def predict(X: SparseMatrix, theta: Floats) -> Floats:
    result, betas = np.empty((len(X), theta.shape[1])), np.ascontiguousarray(theta[1:].T)

    def work(span: slice) -> Totals:
        for j, beta in enumerate(betas):
            _predict(*arrays(X, span), beta, theta[0, j], result[span], j)
        return Totals()

    over_pieces(work, X)
    return result


@subroutine
def row_product(data: Array, indices: Array, first: np.uint64, stop: np.uint64, beta: Array) -> float:
    """Two sums, so that each addition need not wait for the last."""
    even = odd = 0.0
    one = np.uint64(1)
    while first + one < stop:
        even += data[first] * beta[np.uint64(indices[first])]
        odd += data[first + one] * beta[np.uint64(indices[first + one])]
        first += np.uint64(2)
    if first < stop:
        even += data[first] * beta[np.uint64(indices[first])]
    return even + odd


@fast_subroutine
def _dense_product(values: Array, i: int, shift: Array, beta: Array) -> float:
    total = 0.0
    for j in range(np.uint64(len(shift))):
        total += _difference(values[i, j], shift[j]) * beta[j]
    return total


@subroutine
def _difference(a: float, b: float) -> float:
    """Kept apart from the sum around it, which may be reordered."""
    return a - b


@kernel(inputs=0)
def _accumulate(
    data: Array, indices: Array, starts: Array, values: Array, shift: Array, y: Array, w: Array, beta: Array,
    dense_beta: Array, offset: float, intercept: float, run: int, recent: Array, totals: Array,
) -> None:  # fmt: skip
    """Adds [Σ w r², Σ w r, the dense columns' products, the sparse ones' if there is room] to `totals`."""
    sums = recent if len(recent) else totals
    dense_sums, sparse_sums = sums[2 : 2 + len(shift)], sums[2 + len(shift) :]
    for begin in range(0, len(y), run):
        squares = total = 0.0
        for i in range(begin, min(begin + run, len(y))):
            first, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
            fitted = row_product(data, indices, first, stop, beta) + offset
            if len(shift):
                fitted += _dense_product(values, i, shift, dense_beta)
            # The intercept meets y first: when both are large, they cancel exactly.
            residual = fitted + (intercept - y[i])
            weighted = residual * w[i] if len(w) else residual
            squares += weighted * residual
            total += weighted
            if len(sparse_sums):
                for at in range(first, stop):
                    sparse_sums[np.uint64(indices[at])] += weighted * data[at]
                for j in range(np.uint64(len(shift))):
                    dense_sums[j] += weighted * (values[i, j] - shift[j])
        totals[0] += squares
        totals[1] += total
        for j in range(np.uint64(len(recent))):
            totals[j] += recent[j]
            recent[j] = 0.0


@kernel(inputs=0)
def _predict(
    data: Array, indices: Array, starts: Array, beta: Array, intercept: float, result: Array, target: int
) -> None:
    for i in range(len(result)):
        fitted = row_product(data, indices, np.uint64(starts[i]), np.uint64(starts[i + 1]), beta)
        result[i, target] = fitted + intercept
