"""The sparse gradient kernel: a row's residual and its products, while the row is in the first cache."""

from collections.abc import Iterator

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.panel import new_panel
from gdaccel.backends.numpy.simd import LANES, LINE_BYTES, Buffer, Value, Variable, loop, vectorised
from gdaccel.backends.numpy.sparse.pieces import Totals, arrays, over_pieces, target_of, weights_of
from gdaccel.backends.sparse.split import Split
from gdaccel.core.rows import Array, Floats, Rows, spans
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
    sparse, dense = split.separate(thetas[1:])
    # einsum wakes none of BLAS's threads, which would spin beside the kernel's.
    offsets = -np.einsum("j,jk", split.sparse_shift, sparse)
    run = max(_FEWEST_SUMMED_ROWS, int(_SUMMED_ENTRIES_PER_COLUMN * n / (1 + X.row_length)))
    length, targets = 2 + d + (0 if loss_only else n), np.arange(count) % rows.Y.shape[1]

    def one_by_one(span: slice, *block: Array) -> Floats:
        sums, scratch = np.zeros((count, length)), (np.empty(0 if loss_only else 2 * n), np.zeros(d))
        for j, (beta, dense_beta) in enumerate(slopes):
            y = target_of(rows, span, targets[j])
            _accumulate(y, *block, beta, dense_beta, offsets[j], thetas[0, j], run, *scratch, sums[j])
        return sums.T

    def in_lanes(span: slice, *block: Array) -> Floats:
        sums, scratch = np.zeros((length, count)), (_lanes(length), np.zeros(LANES))
        Y = np.ascontiguousarray(rows.Y[span], np.float64)
        for own, (betas, dense_betas) in zip(groups, slopes, strict=True):
            terms = betas, dense_betas, offsets[own], intercepts[own], targets[own]
            _accumulate_lanes(Y, *block, *terms, run, *scratch, sums, own.start)
        return sums

    if count < _FEWEST_SHARING:
        summed = one_by_one
        slopes = [tuple(np.ascontiguousarray(each[:, j]) for each in (sparse, dense)) for j in range(count)]
    else:
        summed, groups, intercepts = in_lanes, list(spans(0, count, LANES)), thetas[0].copy()
        slopes = [tuple(_lanes(len(each), each[:, own]) for each in (sparse, dense)) for own in groups]

    def work(span: slice) -> Totals:
        w, y = weights_of(rows, span), rows.Y[span]
        sums = summed(span, *arrays(X, span), split.values[span], split.dense_shift, w)
        return Totals((sums, portable.tally(np, Rows(y, y, w if len(w) else None))))

    sums, tally = over_pieces(work, X, setup=0 if loss_only else n).parts
    zeros, (squares, total), products = np.zeros(thetas.shape), sums[:2], sums[2:]
    gradient = zeros if loss_only else split.assemble(np, total, products[d:], products[:d])
    return Slope(tally, squares.copy(), gradient, zeros)


def _lanes(length: int, values: Floats | None = None) -> Floats:
    """Rows of one aligned vector each: these values, then zeros."""
    table = new_panel(1, LANES * length).ravel()[: LANES * length].reshape(length, LANES)
    if values is not None:
        table[:, : values.shape[1]] = values
    return np.asarray(table)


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


def _entries(data: Buffer, indices: Buffer, first: Value, count: Value) -> Iterator[tuple[Value, Value]]:
    """Emits a loop over a row's entries: each one's column, and its value in every lane."""
    for at in loop(count):
        column = Value(at.builder, at.builder.sext(indices.scalar(first + at).ir, at.ir.type))
        yield column, data.scalar(first + at).spread().cast()


@vectorised
def _gather(data: Buffer, indices: Buffer, first: Value, count: Value, betas: Buffer, out: Buffer) -> None:
    total = Variable(betas.zeros())
    for column, value in _entries(data, indices, first, count):
        total.add_product(value, betas.vector(column, 0))
    out.store(total.value, 0)


@vectorised
def _scatter(
    data: Buffer, indices: Buffer, first: Value, count: Value, factors: Buffer, sums: Buffer
) -> None:
    factor = factors.vector(0)
    for column, value in _entries(data, indices, first, count):
        sums.store(value.times_plus(factor, sums.vector(column, 0)), column, 0)


@kernel(inputs=0)
def _accumulate_lanes(
    Y: Array, data: Array, indices: Array, starts: Array, values: Array, shift: Array, w: Array, betas: Array,
    dense_betas: Array, offsets: Array, intercepts: Array, targets: Array, run: int,
    running: Array, row: Array, totals: Array, first_column: int,
) -> None:  # fmt: skip
    """`_accumulate` for a θ in each lane, into the columns of `totals` from `first_column` on.

    `row` holds a row's fitted values, and then its weighted residuals.
    """
    d, lanes, sparse_sums = len(shift), range(len(targets)), running[2 + len(shift) :]
    for begin in range(0, len(Y), run):
        for i in range(begin, min(begin + run, len(Y))):
            first, count = starts[i], starts[i + 1] - starts[i]
            _prefetch_ahead(data, indices, np.uint64(first), np.uint64(starts[i + 1]))
            _gather(data, indices, first, count, betas, row)
            for j in range(d):
                for lane in lanes:
                    row[lane] += (values[i, j] - shift[j]) * dense_betas[j, lane]
            for lane in lanes:
                residual = (row[lane] + offsets[lane]) + (intercepts[lane] - Y[i, targets[lane]])
                row[lane] = residual * w[i] if len(w) else residual
                running[0, lane] += row[lane] * residual
                running[1, lane] += row[lane]
            if len(sparse_sums):
                _scatter(data, indices, first, count, row, sparse_sums)
                for j in range(d):
                    for lane in lanes:
                        running[2 + j, lane] += row[lane] * (values[i, j] - shift[j])
        for j in range(len(running)):
            for lane in lanes:
                totals[j, first_column + lane] += running[j, lane]
                running[j, lane] = 0.0
