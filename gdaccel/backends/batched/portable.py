"""The definitions of merging and eliminating summaries, for any array library `xp`.

Summaries are the columns of an array, laid out as in core/batched.py. Fused versions must agree with these.
"""

from collections.abc import Callable
from typing import Any

from gdaccel.backends.batched.arithmetic import Blend, Doubled
from gdaccel.core.batched import entries, triangle
from gdaccel.core.rows import Array

# As jax.lax.fori_loop: (start, stop, step, state) -> state.
Loop = Callable[[int, int, Callable[[Any, Any], Any], Any], Any]


def python_loop(start: int, stop: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    for number in range(start, stop):
        state = step(number, state)
    return state


def of_rows(xp: Any, features: int, values: Array, weights: Array) -> Array:
    """The summaries of single rows. `values` is [X, Y] transposed."""
    lows = values[features:-1]
    zeros = xp.zeros((entries(features), len(weights)))
    high = weights[None], values[:features], values[-1:], zeros[features + 2 :]
    tally = xp.stack([weights > 0, weights < 0]).astype("float64")
    return xp.concatenate([*high, zeros[:1], lows, zeros[len(lows) + 1 :], tally])


def merge_means(xp: Any, features: int, first: Array, second: Array) -> list[tuple[Array, Array]]:
    """The merged weight and means; the gaps between the means; and those gaps times `Blend.spread`."""
    a, b, means = _matrix(first), _matrix(second), slice(1, features + 2)
    blend, gaps = Blend(xp.where, a[:1], b[:1]), b[means] - a[means]
    parts = blend.weight, blend.mean(a[means], b[means], gaps), gaps, gaps * blend.spread
    return [(part.high, part.low) for part in parts]


def merge(
    xp: Any, features: int, first: Array, second: Array, merged_means: list[tuple[Array, Array]]
) -> Array:
    a, b, (rows, columns, _) = _matrix(first), _matrix(second), triangle(features)
    (weight, means, gaps, scaled), products = (
        (Doubled(*pair) for pair in merged_means),
        slice(features + 2, None),
    )
    between = scaled[rows[products] - 1] * gaps[columns[products] - 1]
    parts = weight, means, a[products] + b[products] + between
    return xp.concatenate([*(p.high for p in parts), *(p.low for p in parts), first[-2:] + second[-2:]])


def eliminate(
    xp: Any, loop: Loop, features: int, summaries: Array, floors: Array, l2: Array, centred: Array
) -> Array:
    """The parts of `Eliminated`, one under the other."""
    width, select = features + 2, xp.where
    rows, columns, places = (xp.asarray(part) for part in triangle(features))
    A = _matrix(summaries)
    weight, zero = A[:1], A[:1].map(lambda part: xp.zeros(part.shape))
    in_first_row = (rows == 0)[:, None]

    about_zero = zero.where(select, in_first_row, A + weight * A[rows] * A[columns])
    A = A.where(select, centred, about_zero)
    means = xp.concatenate([weight.high, A.high[1:width]])
    mean_lows, squares = A.low[1:width], A.high[triangle(features).places.diagonal().copy()]
    noise = floors[0][:, None] * (weight.high * means * means) + floors[1][:, None] * squares
    penalised = ((rows == columns) & (rows > 0) & (rows <= features))[:, None]
    A = (A + weight * Doubled(zero.high + l2, zero.low)).where(select, penalised, A)
    A = (-weight.reciprocal()).where(select, (columns == 0)[:, None], A)
    numbers = xp.arange(width)[:, None]

    def pivot_on(k: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        A, kept = Doubled(*state[:2]), state[2]
        column = A[places[k]]
        limit = noise[k] + select(kept, noise * column.high * column.high, 0.0).sum(axis=0)
        keep = column.high[k] > limit
        inverse = column[k].reciprocal().where(select, keep, zero)
        ratios = column * inverse
        replaced = (-inverse).where(select, numbers == k, ratios).where(select, keep, column)
        crossing = ((rows == k) | (columns == k))[:, None]
        A = replaced[select(rows == k, columns, rows)].where(
            select, crossing, A - column[rows] * ratios[columns]
        )
        return A.high, A.low, kept | ((numbers == k) & keep)

    high, low, kept = loop(1, features + 1, pivot_on, (A.high, A.low, xp.zeros(means.shape, dtype=bool)))
    return xp.concatenate(
        [high + low, means, squares[1:], kept[1:-1].astype("float64"), mean_lows, summaries[-2:]]
    )


def _matrix(summaries: Array) -> Doubled:
    count = len(summaries) // 2 - 1
    return Doubled(summaries[:count], summaries[count : 2 * count])
