"""The sparse gradient kernel: a row's residual and its products, while the row is in the first cache."""

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.panel import new_panel
from gdaccel.backends.numpy.simd import LANES, LINE_BYTES, Buffer, Value, Variable, loop, vectorised
from gdaccel.backends.numpy.sparse.pieces import Totals, arrays, over_pieces, target_of, weights_of
from gdaccel.backends.sparse.split import Split
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import Slope

# Running sums are set aside after this many rows, or once that costs little, so that they stay short.
_FEWEST_SUMMED_ROWS = 256
_SUMMED_ENTRIES_PER_COLUMN = 32
# The processor's own prefetcher loses the stream among the scattered reads of a long row.
_ENTRIES_AHEAD, _LONGEST_SHORT_ROW = 512, 12
# From this many θ, one read with a vector of them beats a read for each.
_FEWEST_SHARING = 3


def gradients(split: Split, rows: Rows, thetas: Floats, loss_only: bool) -> Slope:
    X, (n, count), d = split.X, thetas[1:].shape, len(split.columns)
    if loss_only and _FEWEST_SHARING <= count <= LANES and not (d or split.sparse_shift.any()):
        return _losses(rows, thetas)
    sparse, dense = (np.ascontiguousarray(each.T) for each in split.separate(thetas[1:]))
    # einsum wakes none of BLAS's threads, which would spin beside the kernel's.
    offsets = -np.einsum("ij,j", sparse, split.sparse_shift)
    run = max(_FEWEST_SUMMED_ROWS, int(_SUMMED_ENTRIES_PER_COLUMN * n / (1 + X.row_length)))

    def work(span: slice) -> Totals:
        w, sums = weights_of(rows, span), np.zeros((count, 2 + d + (0 if loss_only else n)))
        table, dense_sums = np.empty(0 if loss_only else 2 * n), np.zeros(d)
        for j, totals in enumerate(sums):
            y = target_of(rows, span, j % rows.Y.shape[1])
            _accumulate(
                y, *arrays(X, span), split.values[span], split.dense_shift, w, sparse[j], dense[j],
                offsets[j], thetas[0, j], run, table, dense_sums, totals,
            )  # fmt: skip
        return Totals((sums, portable.tally(np, Rows(y, y, w if len(w) else None))))

    sums, tally = over_pieces(work, X, setup=0 if loss_only else n).parts
    zeros, (squares, total), products = np.zeros(thetas.shape), sums.T[:2], sums.T[2:]
    return Slope(
        tally,
        squares.copy(),
        zeros if loss_only else split.assemble(np, total, products[d:], products[:d]),
        zeros,
    )


def _losses(rows: Rows, thetas: Floats) -> Slope:
    """Unshifted, at up to `LANES` θ, which share each read of an entry."""
    X, count, table = rows.X, thetas.shape[1], new_panel(1, LANES * len(thetas)).ravel()
    table = table[: LANES * len(thetas)].reshape(-1, LANES)
    table[:, :count] = thetas

    def work(span: slice) -> Totals:
        Y, w, squares = (
            np.ascontiguousarray(rows.Y[span], np.float64),
            weights_of(rows, span),
            np.zeros(count),
        )
        _add_squares(*arrays(X, span), Y, w, table[0], table[1:], np.empty(LANES), squares)
        return Totals((squares, portable.tally(np, Rows(Y, Y, w if len(w) else None))))

    (squares, tally), zeros = over_pieces(work, X).parts, np.zeros(thetas.shape)
    return Slope(tally, squares, zeros, zeros)


def predict(X: SparseMatrix, theta: Floats) -> Floats:
    result, betas = np.empty((len(X), theta.shape[1])), np.ascontiguousarray(theta[1:].T)

    def work(span: slice) -> Totals:
        for j, beta in enumerate(betas):
            _predict(*arrays(X, span), beta, theta[0, j], result[span], j)
        return Totals()

    over_pieces(work, X)
    return result


@vectorised
def prefetch(array: Buffer, first: Value, count: Value) -> None:
    """Every cache line of array[first : first + count] but perhaps the last. It may lie past the end."""
    for at in loop(count, LINE_BYTES // array.itemsize):
        array.prefetch(first + at)


@subroutine
def row_product(
    data: Array, indices: Array, first: np.uint64, stop: np.uint64, beta: Array, step: int
) -> float:
    """With βⱼ at beta[step · j]. Unrolling this by hand slows short rows, and gains little on long ones."""
    total = 0.0
    for at in range(first, stop):
        total += data[at] * beta[np.uint64(step) * np.uint64(indices[at])]
    return total


@subroutine
def _prefetch_ahead(data: Array, indices: Array, first: np.uint64, stop: np.uint64) -> None:
    count = np.int64(stop - first)
    if count > _LONGEST_SHORT_ROW:
        prefetch(data, np.int64(first) + _ENTRIES_AHEAD, count)
        prefetch(indices, np.int64(first) + 2 * _ENTRIES_AHEAD, count)


@kernel(inputs=1)
def _accumulate(
    y: Array, data: Array, indices: Array, starts: Array, values: Array, shift: Array, w: Array, beta: Array,
    dense_beta: Array, offset: float, intercept: float, run: int,
    table: Array, dense_sums: Array, totals: Array,
) -> None:  # fmt: skip
    """Adds [Σ w r², Σ w r, the dense columns' products, the sparse ones'] to `totals`.

    `table` keeps each βⱼ beside its running sum, so that both share a cache line. Without one, only the
    first two totals are made.
    """
    d, one, two = np.uint64(len(shift)), np.uint64(1), np.uint64(2)
    columns, sparse_totals = range(np.uint64(len(table) // 2)), totals[2 + len(shift) :]
    for j in columns:
        table[two * j], table[two * j + one] = beta[j], 0.0
    for begin in range(0, len(y), run):
        squares = total = 0.0
        for i in range(np.uint64(begin), np.uint64(min(begin + run, len(y)))):
            first, stop = np.uint64(starts[i]), np.uint64(starts[i + one])
            _prefetch_ahead(data, indices, first, stop)
            fitted = offset
            for j in range(d):
                fitted += (values[i, j] - shift[j]) * dense_beta[j]
            if len(table):
                fitted += row_product(data, indices, first, stop, table, 2)
            else:
                fitted += row_product(data, indices, first, stop, beta, 1)
            # The intercept meets y first: when both are large, they cancel exactly.
            residual = fitted + (intercept - y[i])
            weighted = residual * w[i] if len(w) else residual
            squares += weighted * residual
            total += weighted
            if len(table):
                for at in range(first, stop):
                    table[two * np.uint64(indices[at]) + one] += weighted * data[at]
                for j in range(d):
                    dense_sums[j] += weighted * (values[i, j] - shift[j])
        totals[0] += squares
        totals[1] += total
        for j in range(d):
            totals[two + j] += dense_sums[j]
            dense_sums[j] = 0.0
        for j in columns:
            sparse_totals[j] += table[two * j + one]
            table[two * j + one] = 0.0


@kernel(inputs=0)
def _predict(
    data: Array, indices: Array, starts: Array, beta: Array, intercept: float, result: Array, target: int
) -> None:
    for i in range(len(result)):
        first, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
        _prefetch_ahead(data, indices, first, stop)
        result[i, target] = row_product(data, indices, first, stop, beta, 1) + intercept


@vectorised
def _row_products(
    data: Buffer, indices: Buffer, first: Value, count: Value, betas: Buffer, out: Buffer
) -> None:
    total = Variable(betas.zeros())
    for at in loop(count):
        column = Value(at.builder, at.builder.sext(indices.scalar(first + at).ir, at.ir.type))
        total.add_product(data.scalar(first + at).spread().cast(), betas.vector(column, 0))
    out.store(total.value, 0)


@kernel(inputs=0)
def _add_squares(
    data: Array, indices: Array, starts: Array, Y: Array, w: Array, intercepts: Array, betas: Array,
    fitted: Array, squares: Array,
) -> None:  # fmt: skip
    for i in range(len(Y)):
        _prefetch_ahead(data, indices, np.uint64(starts[i]), np.uint64(starts[i + 1]))
        _row_products(data, indices, starts[i], starts[i + 1] - starts[i], betas, fitted)
        weight, target = w[i] if len(w) else 1.0, 0
        for j in range(len(squares)):
            squares[j] += weight * (fitted[j] + (intercepts[j] - Y[i, target])) ** 2
            target = target + 1 if target + 1 < Y.shape[1] else 0
