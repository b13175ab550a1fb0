"""Kernels for updates in other coordinates, which cost a row O(n) and not a product with the basis."""

from collections.abc import Callable
from itertools import product

import numpy as np

from gdaccel.backends.numpy.compiling import kernel
from gdaccel.backends.numpy.panel import new_panel
from gdaccel.backends.numpy.rowwise import LOOKAHEAD, across, add_shifted_row, add_shifted_rows
from gdaccel.backends.numpy.simd import HAS_AVX512, LANES, Buffer, Value, Variable, loop, totals, vectorised
from gdaccel.backends.numpy.sweep import rows_ahead
from gdaccel.core.rows import Array, Floats, Integers
from gdaccel.core.updates import Updates

# A tile's sums must stay in registers.
_ROWS, _DIRECTIONS = 4, 4 if HAS_AVX512 else 2
_COLUMNS = 4


def _padded_rows(matrix: Array, multiple: int = 1) -> Array:
    """With zeros up to whole vectors, and up to a multiple of rows."""
    panel = new_panel(-(-len(matrix) // multiple) * multiple, matrix.shape[1], matrix.dtype.type)
    panel[: len(matrix), : matrix.shape[1]] = matrix
    return panel


class BatchSweep:
    """Takes each batch's gradient in the rows' own coordinates, and multiplies only that by the basis."""

    def __init__(self, updates: Updates) -> None:
        assert updates.basis is not None
        assert updates.shift is not None
        self._shift = _padded_rows(updates.shift[None])[0]
        self._axes = _padded_rows(updates.basis.T, _COLUMNS)
        # Half of a triangular basis need not be read.
        used = self._axes.reshape(-1, _COLUMNS, self._axes.shape[1]).any(axis=1)
        self._ends = used.shape[1] - used[:, ::-1].argmax(axis=1)

    def run(self, X: Array, index: Integers, Y: Floats, w: Floats, updates: Updates, theta: Floats) -> Floats:
        """X's rows must be contiguous. Y and the weights, if any, are already in the order of `index`."""
        theta, weights = theta.copy(), w if len(w) else np.ones(len(Y))
        for own, decay, y in zip(theta.T, updates.decay.T, Y.T, strict=True):
            state = np.zeros((2, len(self._axes)))
            state[:, : len(own) - 1] = own[1:], decay[1:]
            own[0] = _advance(
                X, updates.rates, index, rows_ahead(X), int(updates.batch_size), float(updates.constant),
                float(updates.weight_scale), -y, weights, self._shift, self._axes, self._ends,
                own[0], decay[0], *state, *new_panel(2, self._axes.shape[1]),
            )  # fmt: skip
            own[1:] = state[0, : len(own) - 1]
        return theta


@vectorised
def _step_axes(
    axes: Buffer, at: Value, end: Value, share: Value, rate: Value,
    gradient: Buffer, phi: Buffer, decay: Buffer, beta: Buffer,
) -> None:  # fmt: skip
    """Steps a few coordinates of φ, and adds their part to β while their axes are in the first cache."""
    dots = [Variable(beta.zeros()) for _ in range(_COLUMNS)]
    for j in loop(end, LANES):
        for offset, dot in enumerate(dots):
            dot.add_product(axes.vector(at + offset, j).cast(), gradient.vector(j))
    own = phi.vector(at, lanes=_COLUMNS)
    pull = decay.vector(at, lanes=_COLUMNS) * own * rate.spread(_COLUMNS)
    own = own - totals([dot.value for dot in dots]).times_plus(share.spread(_COLUMNS), pull)
    phi.store(own, at)
    factors = [own.pick([offset] * LANES) for offset in range(_COLUMNS)]
    for j in loop(end, LANES):
        total = beta.vector(j)
        for offset, factor in enumerate(factors):
            axes.prefetch(at + _COLUMNS + offset, j)
            total = factor.times_plus(axes.vector(at + offset, j).cast(), total)
        beta.store(total, j)


@kernel(inputs=2)
def _advance(
    X: Array, rates: Array, index: Array, ahead: int, batch: int, constant: float, weight_scale: float,
    residuals: Array, weights: Array, shift: Array, axes: Array, ends: Array,
    intercept: float, intercept_decay: float, phi: Array, decay: Array, beta: Array, gradient: Array,
) -> float:  # fmt: skip
    """`residuals` starts as −y. Updates `phi`, and returns the intercept."""
    # The first round has no rows, and only makes β from φ.
    for number in range(-1, len(rates)):
        start, stop = max(0, number * batch), min((number + 1) * batch, len(residuals))
        rate, total, grouped = rates[number] if stop else 0.0, 0.0, stop - (stop - start) % LANES
        for i in range(start, stop):
            residuals[i] += constant * intercept
        for i in range(start, grouped, LANES):
            add_shifted_rows(X, index, i, ahead, shift, beta, residuals, weights, gradient)
        for i in range(grouped, stop):
            add_shifted_row(X, index, i, ahead, shift, beta, residuals, weights, gradient)
        for i in range(start, stop):
            total += weights[i] * residuals[i]
        share = rate * weight_scale / max(1, stop - start)
        intercept -= share * constant * total + rate * intercept_decay * intercept
        for j in range(np.uint64(len(beta))):
            beta[j] = 0.0
        for group in range(len(ends)):
            _step_axes(axes, group * _COLUMNS, ends[group], share, rate, gradient, phi, decay, beta)
        for j in range(np.uint64(len(beta))):
            gradient[j] = 0.0
    return intercept


class Deflation:
    """Gathers rows in the coordinates of a diagonal basis, less any deflation."""

    def __init__(self, updates: Updates) -> None:
        assert updates.basis is not None
        directions = np.empty((0, len(updates.basis))) if updates.deflation is None else updates.deflation.T
        self._scaling = _padded_rows(np.array([updates.shift, updates.basis]))
        self._directions = _padded_rows(directions, _DIRECTIONS)

    def gather(self, X: Array, index: Integers) -> Floats:
        """X's rows must be contiguous."""
        count = len(index) - LOOKAHEAD
        result = np.empty((-(-count // _ROWS) * _ROWS, self._scaling.shape[1]))
        _gather(X, index, min(rows_ahead(X), LOOKAHEAD - 2 * _ROWS), *self._scaling, self._directions, result)
        return result[:count, : X.shape[1]]


@vectorised
def _scale_rows(
    X: Buffer, index: Buffer, at: Value, ahead: Value, shift: Buffer, scale: Buffer, result: Buffer
) -> None:
    rows = [
        (at + offset, index.scalar(at + offset), index.scalar(at + ahead + offset)) for offset in range(_ROWS)
    ]

    def visit(j: Value, read: Callable[[Value], Value]) -> None:
        for place, row, coming in rows:
            X.prefetch(coming, j)
            result.store((read(row) - shift.vector(j)) * scale.vector(j), place, j)

    across(X, visit)


@vectorised
def _deflate_rows(result: Buffer, at: Value, n: Value, directions: Buffer, first: Value) -> None:
    pairs = list(product(range(_ROWS), range(_DIRECTIONS)))
    dots = [Variable(result.zeros()) for _ in pairs]
    for j in loop(n, LANES):
        for dot, (row, direction) in zip(dots, pairs, strict=True):
            dot.add_product(result.vector(at + row, j), directions.vector(first + direction, j))
    added = -totals([dot.value for dot in dots])
    factors = {pair: added.pick([lane] * LANES) for lane, pair in enumerate(pairs)}
    for j in loop(n, LANES):
        own = [directions.vector(first + direction, j) for direction in range(_DIRECTIONS)]
        for row in range(_ROWS):
            total = result.vector(at + row, j)
            for direction, values in enumerate(own):
                total = factors[row, direction].times_plus(values, total)
            result.store(total, at + row, j)


@kernel(inputs=1)
def _gather(
    X: Array, index: Array, ahead: int, shift: Array, scale: Array, directions: Array, result: Array
) -> None:
    for at in range(0, len(result), _ROWS):
        _scale_rows(X, index, at, ahead, shift, scale, result)
        # The directions are orthogonal, so they can be taken out a few at a time.
        for first in range(0, len(directions), _DIRECTIONS):
            _deflate_rows(result, at, X.shape[1], directions, first)
