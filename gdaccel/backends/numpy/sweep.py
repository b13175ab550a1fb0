"""The sweep kernel: sequential updates, with the rows prefetched well ahead of the arithmetic."""

import numpy as np

from gdaccel.backends.numpy.compiling import fast_subroutine, kernel, subroutine
from gdaccel.backends.numpy.panel import new_panel
from gdaccel.backends.numpy.rowwise import CHAINED, LOOKAHEAD, add_row, add_rows, step_rows
from gdaccel.backends.numpy.simd import LANES, LINE_BYTES, Buffer, Value, loop, vectorised
from gdaccel.core import order
from gdaccel.core.rows import Array, Floats, Integers
from gdaccel.core.updates import Updates

_PREFETCH_BYTES = 16384
_shuffled, _drawn = subroutine(order.shuffled), subroutine(order.drawn)


def row_numbers(row_order: order.RowOrder, span: slice) -> Integers:
    """The rows at these positions, followed by `LOOKAHEAD` zeros for the prefetcher to read."""
    count = span.stop - span.start
    index = np.empty(count + LOOKAHEAD, dtype=np.int64)
    index[count:] = 0
    if row_order.keys is None:
        index[:count] = row_order.rows(np, span)
    else:
        shuffle = int(row_order.sampling == "shuffle")
        _fill(
            index, span.start, count, row_order.m, row_order.window, tuple(row_order.keys.tolist()), shuffle
        )
    return index


def gather(A: Array, index: Integers, shift: Floats) -> Floats:
    """A[index] − shift, for an index from `row_numbers`."""
    result = np.empty((len(index) - LOOKAHEAD, A.shape[1]))
    _gather(A, index, rows_ahead(A), shift, result)
    return result


class Sweep:
    """θ and the unfinished batch's gradient, between calls that each bring some of the rows."""

    def __init__(self, updates: Updates, theta: Floats) -> None:
        self._updates, self._features, k = updates, len(theta) - 1, theta.shape[1]
        # Each row holds the coefficients, zeros up to a whole vector, and then the intercept.
        self._theta, decays, pending, spare = new_panel(4 * k, len(theta) + LANES).reshape(4, k, -1)
        for padded, values in ((self._theta, theta), (decays, updates.decay)):
            padded[:, : self._features], padded[:, -1] = values[1:].T, values[0]
        self._targets = list(zip(self._theta, decays, pending, spare, strict=True))
        self.restart(updates.rates)

    @property
    def theta(self) -> Floats:
        return np.concatenate([self._theta[None, :, -1], self._theta[:, : self._features].T])

    def restart(self, rates: Floats) -> None:
        """For another run of as many rows."""
        self._rates, self._done = rates, 0

    def advance(self, X: Array, index: Integers, Y: Floats, weights: Floats) -> None:
        """X's rows must be contiguous. Y and the weights, if any, are already in the order of `index`."""
        updates, work = self._updates, np.empty((3, len(Y)))
        shared = (
            X, self._rates, index, rows_ahead(X), self._done, updates.size, int(updates.batch_size),
            float(updates.constant), float(updates.weight_scale), Y,
        )  # fmt: skip
        for target, state in enumerate(self._targets):
            _advance(*shared, target, weights, work, *state)
        self._done += len(Y)


def rows_ahead(A: Array) -> int:
    return min(LOOKAHEAD - LANES, max(LANES, _PREFETCH_BYTES // max(1, A.shape[1] * A.itemsize)))


@kernel(inputs=0)
def _fill(
    index: Array, start: int, count: int, m: int, window: int, keys: tuple[int, ...], shuffle: int
) -> None:
    for i in range(np.uint64(count)):
        position = start + np.int64(i)
        index[i] = _shuffled(position, m, window, keys) if shuffle else _drawn(position, m, window, keys)


@vectorised
def _prefetch_row(A: Buffer, row: Value) -> None:
    for j in loop(A.shape[1] - 1, LINE_BYTES // A.itemsize):
        A.prefetch(row, j)
    A.prefetch(row, A.shape[1] - 1)


@kernel(inputs=1)
def _gather(A: Array, index: Array, ahead: int, shift: Array, result: Array) -> None:
    for i in range(np.uint64(len(result))):
        _prefetch_row(A, index[i + np.uint64(ahead)])
        row = np.uint64(index[i])
        for j in range(np.uint64(A.shape[1])):
            result[i, j] = A[row, j] - shift[j]


@vectorised
def _step(theta: Buffer, decay: Buffer, pending: Buffer, n: Value, share: Value, rate: Value) -> None:
    """θ −= share · pending + rate · decay ∘ θ, and clears `pending`."""
    for j in loop(n, LANES):
        pull = decay.vector(j) * theta.vector(j) * rate.spread()
        theta.store(theta.vector(j) - pending.vector(j).times_plus(share.spread(), pull), j)
        pending.store(pending.zeros(), j)


@fast_subroutine
def _dot(a: Array, b: Array, start: int, stop: int) -> float:
    total = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        total += a[i] * b[i]
    return total


@subroutine
def _decays_evenly(decay: Array, n: int) -> bool:
    even = decay[len(decay) - 1] == 0
    for j in range(n):
        even &= decay[j] == decay[0]
    return bool(even)


@kernel(inputs=2)
def _advance(
    X: Array, rates: Array, index: Array, ahead: int, done: int, total: int, batch: int, constant: float,
    weight_scale: float, Y: Array, target: int, w: Array,
    work: Array, theta: Array, decay: Array, pending: Array, spare: Array,
) -> None:  # fmt: skip
    """`done` of the run's `total` rows came in earlier calls. An empty `w` means ones."""
    count, last = len(Y), len(theta) - 1
    intercept, residuals, weights, keeps = theta[last], work[0], work[1], work[2]
    for i in range(np.uint64(count)):
        residuals[i] = -Y[i, target]
        weights[i] = w[i] if len(w) else 1.0
    start = count - count % CHAINED if batch == 1 and _decays_evenly(decay, X.shape[1]) else 0
    for i in range(np.uint64(start)):
        rate = rates[np.uint64(done) + i]
        weights[i] *= -weight_scale * rate
        keeps[i] = 1 - rate * decay[0]
    for i in range(LANES):
        spare[i] = constant * intercept
    for i in range(0, start, CHAINED):
        step_rows(X, index, i, ahead, constant, residuals, weights, keeps, theta, spare)
    intercept = spare[0] if constant else intercept
    number = (done + start) // batch
    while start < count:
        end_of_batch = min((number + 1) * batch, total) - done
        stop = min(end_of_batch, count)
        for i in range(np.uint64(start), np.uint64(stop)):
            residuals[i] += constant * intercept
        grouped = stop - (stop - start) % LANES
        for i in range(start, grouped, LANES):
            add_rows(X, index, i, ahead, theta, theta, residuals, weights, pending)
        for i in range(grouped, stop):
            add_row(X, index, i, ahead, theta, theta, residuals, weights, pending)
        pending[last] += constant * _dot(weights, residuals, start, stop)
        if stop == end_of_batch:
            share = rates[number] * weight_scale / min(batch, total - number * batch)
            intercept -= share * pending[last] + rates[number] * decay[last] * intercept
            pending[last] = 0.0
            _step(theta, decay, pending, X.shape[1], share, rates[number])
        start, number = stop, number + 1
    theta[last] = intercept
