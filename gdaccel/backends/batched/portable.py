"""The definitions of merging and eliminating summaries, for any array library `xp`.

Summaries are the columns of an array, laid out as in core/batched.py. Fused versions must agree with these.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gdaccel.backends.batched.arithmetic import Blend, Doubled
from gdaccel.backends.portable import pair_places
from gdaccel.core.batched import entries
from gdaccel.core.rows import Array, Integers

# As jax.lax.fori_loop: (start, stop, step, state) -> state.
Loop = Callable[[int, int, Callable[[Any, Any], Any], Any], Any]


class Triangle(NamedTuple):
    """Entry e of a summary is (rows[e], columns[e]) of its matrix, and (i, j) is entry places[i, j]."""

    rows: Integers
    columns: Integers
    places: Integers


@cache
def triangle(features: int) -> Triangle:
    rows, columns = np.triu_indices(features + 2)
    return Triangle(rows, columns, pair_places(features + 2))


def python_loop(start: int, stop: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    for number in range(start, stop):
        state = step(number, state)
    return state


def of_rows(xp: Any, values: Array, weights: Array) -> Array:
    """The summaries of single rows: `values` is [x, y], (n + 1, count)."""
    zeros = xp.zeros((2 * entries(len(values) - 1) - len(values) - 1, len(weights)))
    tally = xp.stack([weights > 0, weights < 0]).astype("float64")
    return xp.concatenate([weights[None], values, zeros, tally])


def merge(xp: Any, features: int, first: Array, second: Array) -> Array:
    a, b, (rows, columns, _) = _matrix(first), _matrix(second), triangle(features)
    means, products = slice(1, features + 2), slice(features + 2, None)
    blend, gaps = Blend(xp.where, a[:1], b[:1]), b[means] - a[means]
    between = (gaps * blend.spread)[rows[products] - 1] * gaps[columns[products] - 1]
    parts = blend.weight, blend.mean(a[means], b[means], gaps), a[products] + b[products] + between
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
    squares = A.high[places.diagonal()]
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
    return xp.concatenate([high + low, means, squares[1:], kept[1:-1].astype("float64"), summaries[-2:]])


def _matrix(summaries: Array) -> Doubled:
    count = len(summaries) // 2 - 1
    return Doubled(summaries[:count], summaries[count : 2 * count])
