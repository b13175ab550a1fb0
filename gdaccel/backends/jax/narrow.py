"""The two hot passes for a few columns on a CPU, where XLA's matrix products are slow.

Each is one reduction with many results, which XLA fuses into one loop over the rows.
"""

from itertools import combinations_with_replacement
from typing import Any

from jax import lax

from gdaccel.backends import portable
from gdaccel.core.rows import Array, Rows
from gdaccel.core.sums import FLOAT64_ROUNDING, Gram, Slope

# Of [1, X, Y]. Past these, the sums no longer fit in registers.
WIDEST_GRAM, WIDEST_GRADIENT = 6, 10
BLOCK_ROWS = 1 << 14
_ROWS_A_SUM, _RUNS = 128, 8


def gram(xp: Any, rows: Rows, shift: Array) -> Gram:
    n, columns = rows.X.shape[1], [xp.ones(rows.size), *_shifted(rows, shift)]
    pairs = list(combinations_with_replacement(range(rows.width), 2))
    sums = _sums(xp, rows, [columns[i] * columns[j] for i, j in pairs])
    places = portable.pair_places(rows.width)
    squares = sums[places.diagonal()[n + 1 :]]
    return Gram(portable.tally(xp, rows), sums[places[: n + 1]], squares, xp.asarray(FLOAT64_ROUNDING))


def gradient(xp: Any, rows: Rows, shift: Array, theta: Array) -> Slope:
    """For one target."""
    *columns, y = _shifted(rows, xp.append(shift, theta[0]))
    residual = sum(column * theta[j + 1, 0] for j, column in enumerate(columns)) - y
    sums = _sums(xp, rows, [residual * each for each in (residual, 1.0, *columns)])
    return Slope(portable.tally(xp, rows), sums[:1], sums[1:, None], xp.zeros(theta.shape))


def _shifted(rows: Rows, shift: Array) -> list[Array]:
    columns = [array[:, j] for array in (rows.X, rows.Y) for j in range(array.shape[1])]
    return [column - shift[j] for j, column in enumerate(columns)]


def _sums(xp: Any, rows: Rows, terms: list[Array]) -> Array:
    """Weighted. XLA adds in order, so the rows are summed in short groups first."""
    weighted = terms if rows.w is None else [term * rows.w for term in terms]
    # Summing across a few long runs vectorises, but only for a lone column, which is contiguous.
    shape, axis = ((_RUNS, -1), 0) if rows.width == 3 else ((-1, _ROWS_A_SUM), 1)
    grouped = [xp.pad(term, (0, -rows.size % _ROWS_A_SUM)).reshape(shape) for term in weighted]
    sums = lax.reduce(grouped, [0.0] * len(terms), lambda a, b: list(map(lax.add, a, b)), (axis,))
    return xp.stack(sums).sum(axis=1)
