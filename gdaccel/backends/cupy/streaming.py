"""The passes that are bound by reading X: each reads it once, into registers."""

from collections.abc import Iterable

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.cupy.card import Card, record
from gdaccel.backends.cupy.checks import Probe, are_close
from gdaccel.backends.cupy.layout import c_type, matrix_fields, row_types, rows_record, streaming_tile
from gdaccel.backends.cupy.totals import TALLY_SIZE, Totals
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sums import ColumnSums, Slope

# Both reductions write a tally, one number, and then two vectors.
_VECTORS = TALLY_SIZE + 1


def gradient(
    card: Card, blocks: Iterable[Rows], shift: Floats, theta: Floats, doubled: bool, shifted: bool
) -> Slope:
    """Unless `shifted`, the shift must be zero."""
    d, k = theta.shape
    parameters = card.placed(np.concatenate([shift, theta.T.ravel()]))
    totals = Totals(card, k * (_VECTORS + 2 * d))
    for rows in blocks:
        tile = streaming_tile(card, rows.X, doubled=doubled)
        real, registers = ("struct Doubled", 8) if doubled else ("double", 2)
        # Without this, float64 loads spill, as does a lone lane that keeps the shift and θ in registers.
        spare = 16 if rows.X.itemsize == 8 or (tile.lanes == 1 and tile.columns > 4) else 0
        state = registers * (tile.columns + 2) + spare
        constants = tile.streaming_constants(state, registers)
        kernel = card.kernel("gradient", Real=real, SHIFTED=shifted, **constants, **row_types(rows))
        partials = card.xp.empty((tile.blocks(kernel, rows.size, k), totals.width))
        kernel((len(partials), k), rows_record(rows), parameters, partials)
        totals.add(partials)
    high, low = totals.fetch().reshape(2, k, -1).transpose(0, 2, 1)
    products, lost = slice(_VECTORS, _VECTORS + d), slice(_VECTORS + d, None)
    return Slope(high[:TALLY_SIZE, 0], high[TALLY_SIZE], high[products], low[products] + high[lost])


def gradient_agrees(card: Card, like: Rows, doubled: bool, shifted: bool) -> bool:
    probe = Probe(card, like, k=2)
    shift = probe.shift[: like.X.shape[1]] * shifted
    actual = gradient(card, [probe.rows], shift, probe.theta, doubled, shifted)
    expected = (portable.doubled_gradient if doubled else portable.gradient)(
        np, probe.host, shift, probe.theta
    )
    gap = (actual.products - expected.products) + (actual.low - expected.low)
    keeps_digits = not doubled or abs(gap).max() <= 1e-24 * abs(expected.products).max()
    return are_close(actual[:3], expected[:3]) and keeps_digits


def moments(card: Card, blocks: Iterable[Rows], shift: Floats, n: int) -> ColumnSums:
    placed = card.placed(shift)
    features, targets = Totals(card, _VECTORS + 2 * n), Totals(card, _VECTORS + 2 * (len(shift) - n))
    longest = card.xp.zeros(())
    for rows in blocks:
        lengths = _add_moments(card, rows, placed[:n], features)
        longest = card.xp.maximum(longest, lengths.max())
        _add_moments(card, rows._replace(X=rows.Y), placed[n:], targets)
    of_x, of_y = features.rounded().get(), targets.rounded().get()
    sums, squares = np.hstack([of_x[_VECTORS:].reshape(2, -1), of_y[_VECTORS:].reshape(2, -1)])
    return ColumnSums(of_x[:TALLY_SIZE], sums, squares, longest.get())


def moments_agree(card: Card, like: Rows) -> bool:
    probe = Probe(card, like)
    actual = moments(card, [probe.rows], probe.shift, like.X.shape[1])
    return are_close(actual, portable.moments(np, probe.host, probe.shift))


def _add_moments(card: Card, rows: Rows, shift: Array, totals: Totals) -> Array:
    """Adds the moments of X to the totals, and returns each block's longest row."""
    tile = streaming_tile(card, rows.X)
    kernel = card.kernel("moments", **tile.streaming_constants(6 * tile.columns), **row_types(rows))
    partials = card.xp.empty((tile.blocks(kernel, rows.size), totals.width))
    kernel((len(partials),), rows_record(rows), shift, partials)
    totals.add(partials)
    return partials[:, TALLY_SIZE]


def predict(card: Card, X: Array, thetas: Array, out: Array) -> None:
    """Fills the contiguous `out` (m, k) from `thetas` (k, n + 1). All three are on the device."""
    tile, k = streaming_tile(card, X), len(thetas)
    kernel = card.kernel("predict", Feature=c_type(X), **tile.streaming_constants(2 * tile.columns))
    kernel((tile.blocks(kernel, len(X), k), k), record(*matrix_fields(X)), *X.shape, thetas, out)


def predict_agrees(card: Card, like: Rows) -> bool:
    probe = Probe(card, like, k=2)
    out = card.xp.empty(probe.host.Y.shape)
    predict(card, probe.rows.X, card.placed(probe.theta.T), out)
    return are_close([out.get()], [portable.predict(np, probe.host.X, probe.theta)])
