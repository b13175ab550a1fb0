"""The gradient kernel in doubled precision: every rounding error is caught and summed apart."""

import numpy as np

from gdaccel.backends.numpy.compiling import kernel
from gdaccel.backends.numpy.panel import new_panel, pack, padded, panel_length, read_weights
from gdaccel.backends.numpy.simd import LANES, Buffer, Value, Variable, loop, vectorised
from gdaccel.core.doubled import dot, two_sum
from gdaccel.core.rows import Array, Floats, spans
from gdaccel.core.sums import Slope


def doubled_slope_of(X: Array, Y: Array, w: Array, shift: Floats, theta: Floats) -> Slope:
    n, k = X.shape[1], Y.shape[1]
    length = panel_length(n + k, fewest_granules=2)
    work, panel = new_panel(4, length), new_panel(n + 1 + k, length)
    work[:2] = panel[0] = 1
    sums, squares, tally = np.zeros((k, n + 1, 2 * LANES)), np.zeros((k, LANES)), np.zeros(3)
    shift, zeros = np.append(0.0, shift), np.zeros(n + 1 + k)
    _accumulate(X, Y, w, length, shift, zeros, theta.copy(), work, panel, sums, squares, tally)
    # A few targets at a time, since this holds many temporaries for each.
    parts = (
        dot(np, np.ascontiguousarray(sums[span].T), np.ones((2 * LANES, 1, 1))) for span in spans(0, k, 8)
    )
    high, low = map(np.hstack, zip(*parts, strict=True))
    return Slope(tally, squares.sum(axis=1), high, low)


def _add_product(high: Variable, low: Variable, a: Value, b: Value) -> None:
    product = a * b
    high.value, lost = two_sum(high.value, product)
    low.value += lost + a.times_plus(b, -product, exact=True)


@vectorised
def _weighted_residuals(
    panel: Buffer, count: Value, shift: Buffer, theta: Buffer, target: Value, work: Buffer, squares: Buffer
) -> None:
    """From the weights in work[1], to w·r as a pair in work[2] and work[3]."""
    for i in loop(count, LANES):
        high, low = Variable(-panel.vector(theta.shape[0] + target, i)), Variable(panel.zeros())
        for j in loop(theta.shape[0]):
            value, value_low = two_sum(panel.vector(j, i), -shift.scalar(j).spread())
            factor = theta.scalar(j, target).spread()
            _add_product(high, low, value, factor)
            low.add_product(value_low, factor)
        residual, residual_low = two_sum(high.value, low.value)
        weight = work.vector(1, i)
        weighted = weight * residual
        work.store(weighted, 2, i)
        work.store(weight.times_plus(residual_low, weight.times_plus(residual, -weighted, exact=True)), 3, i)
        squares.add(weighted * residual, target, 0)


@vectorised
def _add_products(
    panel: Buffer, count: Value, shift: Buffer, work: Buffer, sums: Buffer, target: Value
) -> None:
    for j in loop(shift.shape[0]):
        high, low = Variable(sums.vector(target, j, 0)), Variable(sums.vector(target, j, LANES))
        for i in loop(count, LANES):
            value, value_low = two_sum(panel.vector(j, i), -shift.scalar(j).spread())
            _add_product(high, low, value, work.vector(2, i))
            low.value += value.times_plus(work.vector(3, i), value_low * work.vector(2, i))
        # Left to grow, the low part would round away what it is there to keep.
        total, rest = two_sum(high.value, low.value)
        sums.store(total, target, j, 0)
        sums.store(rest, target, j, LANES)


@kernel(inputs=3)
def _accumulate(
    X: Array, Y: Array, w: Array, length: int, shift: Array, zeros: Array, theta: Array,
    work: Array, panel: Array, sums: Array, squares: Array, tally: Array,
) -> None:  # fmt: skip
    for first in range(0, len(X), length):
        count = min(length, len(X) - first)
        read_weights(w, first, count, work[1], tally)
        pack(X, first, count, zeros, work[0], panel, 1)
        pack(Y, first, count, zeros, work[0], panel, len(shift))
        for target in range(Y.shape[1]):
            _weighted_residuals(panel, padded(count), shift, theta, target, work, squares)
            _add_products(panel, padded(count), shift, work, sums, target)
