"""Brings rows to the sweep kernel in their random order: in place, or gathered a block at a time."""

import numpy as np

from gdaccel.backends.host import is_row_major
from gdaccel.backends.numpy.fused import UNWEIGHTED
from gdaccel.backends.numpy.preconditioned import BatchSweep, Deflation
from gdaccel.backends.numpy.rowwise import LOOKAHEAD
from gdaccel.backends.numpy.simd import LANES
from gdaccel.backends.numpy.sweep import Sweep, gather, row_numbers
from gdaccel.backends.threads import UNTHREADED_PRODUCTS, prepared_ahead
from gdaccel.core.rows import Array, Floats, Integers, Rows, is_native_float, spans
from gdaccel.core.updates import Epochs, Updates

_BLOCK_VALUES, _MOST_TARGET_VALUES = 1 << 17, 1 << 20
# Deflating a block takes longer than stepping through it, so fewer hand-overs between threads pay.
_MOST_DEFLATED_VALUES = 1 << 19
_BLOCK_ROWS = (256, 1 << 15)
_CACHED_VALUES = 1 << 19
# From these sizes, multiplying a batch's gradient by the basis beats multiplying its rows.
_FEWEST_BATCH_ROWS, _FEWEST_BATCH_FEATURES = 32, 32


def sweep(rows: Rows, updates: Updates, theta: Floats) -> Floats:
    """Other threads gather the coming blocks while this one steps."""
    readable, basis = is_native_float(rows.X) and is_row_major(rows.X), updates.basis
    is_long = updates.batch_size >= _FEWEST_BATCH_ROWS and len(theta) > _FEWEST_BATCH_FEATURES
    if readable and is_long and basis is not None and basis.ndim == 2:
        index = row_numbers(updates.order, updates.span)
        return BatchSweep(updates).run(rows.X, index, *_outcomes(rows, index), updates, theta)
    state, (fewest, most) = Sweep(updates, theta), _BLOCK_ROWS
    in_place = readable and basis is None
    deflation = Deflation(updates) if basis is not None and basis.ndim == 1 else None
    if in_place and updates.order.sampling != "cyclic":
        # Loading a short row as one vector would wait for a cache line that holds none of it.
        in_place = rows.X.shape[1] >= LANES or rows.size * rows.width <= _CACHED_VALUES
    # Each target is a kernel call, so many targets must not shorten the block.
    values = min(_BLOCK_VALUES * (rows.width // len(theta)), _MOST_TARGET_VALUES)
    if deflation is not None:
        values = min(max(values, rows.size * rows.width >> 7), _MOST_DEFLATED_VALUES)
    block = min(most if in_place else min(most, max(fewest, values // rows.width)), updates.size)
    consecutive = None if in_place else np.arange(block + LOOKAHEAD)
    # BLAS spreads a wide basis's product over the cores itself.
    fills_cores = updates.basis is not None and updates.basis.ndim == 2 and len(updates.basis) > 64

    def prepare(span: slice) -> tuple[Array, Array, Floats, Floats]:
        index = row_numbers(updates.order, span)
        Y, weights = _outcomes(rows, index)
        if in_place:
            return rows.X, index, Y, weights
        if deflation is not None and readable:
            X = deflation.gather(rows.X, index)
        elif deflation is not None:
            X = deflation.gather(_gather(rows.X, index), np.arange(len(index)).clip(max=len(Y) - 1))
        else:
            X = _gather(rows.X, index, updates.shift)
            X = X if basis is None else _times(X, basis, alone=not fills_cores)
        return X, consecutive, Y, weights

    pieces = list(spans(updates.span.start, updates.span.stop, block))
    for prepared in map(prepare, pieces) if fills_cores else prepared_ahead(prepare, pieces):
        state.advance(*prepared)
    return state.theta


def sweep_epochs(rows: Rows, epochs: Epochs, theta: Floats) -> Floats:
    X, state = rows.X, Sweep(epochs.first, theta)
    X = X if is_native_float(X) and is_row_major(X) else np.ascontiguousarray(X[:], np.float64)
    index = np.zeros((len(epochs.orders), rows.size + LOOKAHEAD), dtype=np.int64)
    index[:, : rows.size] = epochs.orders
    targets = np.asarray(rows.Y[:], np.float64).take(epochs.orders, axis=0)
    weights = np.empty((len(index), 0)) if rows.w is None else rows.w.astype(np.float64)[epochs.orders]
    thetas = np.empty((len(index), *theta.shape))
    for number, rates in enumerate(epochs.rates):
        state.restart(rates)
        state.advance(X, index[number], targets[number], weights[number])
        thetas[number] = state.theta
    return thetas


def _outcomes(rows: Rows, index: Integers) -> tuple[Floats, Floats]:
    """The targets and the weights, in this order."""
    return _gather(rows.Y, index), UNWEIGHTED if rows.w is None else _gather(rows.w[:, None], index)[:, 0]


def _times(X: Floats, basis: Floats, *, alone: bool) -> Floats:
    """`alone` multiplies a stack of slices, each so small that BLAS keeps it on this thread."""
    height = UNTHREADED_PRODUCTS // max(1, basis.size) if alone else len(X)
    whole, result = len(X) - len(X) % height, np.empty((len(X), basis.shape[1]))
    stacks = (array[:whole].reshape(whole // height, height, array.shape[1]) for array in (X, result))
    np.matmul(next(stacks), basis, out=next(stacks))
    np.matmul(X[whole:], basis, out=result[whole:])
    return result


def _gather(A: Array, index: Integers, shift: Floats | None = None) -> Floats:
    shift = np.zeros(A.shape[1]) if shift is None else np.ascontiguousarray(shift)
    if is_native_float(A):
        return gather(A, index, shift)
    return np.subtract(A[index[:-LOOKAHEAD]], shift, dtype=np.float64, order="C")
