"""Gauss-Jordan elimination of many summaries, with one in each lane of a vector."""

from gdaccel.backends.numpy.compiling import kernel
from gdaccel.backends.numpy.simd import LANES, Buffer, Value, Variable, loop, select, vectorised, when
from gdaccel.backends.numpy.summaries import Pairs, Vector, choose, load, prefetch
from gdaccel.core.doubled import two_sum
from gdaccel.core.rows import Array


@vectorised
def _prepare(
    state: Buffer, pairs: Buffer, places: Buffer, floors: Buffer, l2: Value, centred: Value,
    noise: Buffer, out: Buffer, at: Value,
) -> None:  # fmt: skip
    """Makes the summary the Gram matrix after the constant's elimination, and writes its moments."""
    width, count, zero = places.shape[0], pairs.shape[1], state.zeros()
    A = Pairs(state, count)
    weight = A[0]
    with when(centred, "==", 0):
        for before in loop(count - width):
            entry = width + before
            A[entry] = A[entry] + weight * A[pairs.scalar(0, entry)] * A[pairs.scalar(1, entry)]
        for before in loop(width - 1):
            A[before + 1] = Vector(zero, zero)
    out.store(weight.high, count, at)
    for before in loop(width - 1):
        j = before + 1
        mean, squares = A[j].high, A[places.scalar(j, j)].high
        out.store(mean, count + j, at)
        out.store(squares, count + width + before, at)
        out.store(A[j].low, count + width * 3 - 3 + before, at)
        floor = floors.scalar(0, j).spread() * (weight.high * mean * mean)
        noise.store(floor + floors.scalar(1, j).spread() * squares, j, 0)
    for before in loop(width - 2):
        place = places.scalar(before + 1, before + 1)
        A[place] = A[place] + weight * Vector(l2.spread(), zero)
    A[0] = -weight.reciprocal()


def _normalised(value: Vector) -> Vector:
    """An entry's low part may grow until the entry is used."""
    return Vector(*two_sum(value.high, value.low))


@vectorised
def _pivot_on_each(
    state: Buffer, pairs: Buffer, places: Buffer, noise: Buffer, work: Buffer, out: Buffer, at: Value
) -> None:
    width, count, zero = places.shape[0], pairs.shape[1], state.zeros()
    A, saved, kept_at = Pairs(state, count), Pairs(work, width * 2), count + width * 2 - 1
    for before in loop(width - 2):
        k = before + 1
        limit = Variable(noise.vector(k, 0))
        for earlier in loop(before):
            value = _normalised(A[places.scalar(k, earlier + 1)]).high
            was_kept = out.vector(kept_at + earlier, at) > 0.0
            limit.value += select(was_kept, noise.vector(earlier + 1, 0) * value * value, 0.0)
        pivot = _normalised(A[places.scalar(k, k)])
        keep = pivot.high > limit.value
        out.store(select(keep, zero.like(1.0), 0.0), kept_at + before, at)
        inverse = pivot.reciprocal().where(select, keep, Vector(zero, zero))
        for i in loop(width):
            saved[i] = column = _normalised(A[places.scalar(k, i)])
            saved[width + i] = column * inverse
        for i in loop(width):
            factor, first = -saved[i], places.scalar(i, i)
            for after in loop(width - i):
                own, term = A[first + after], factor * saved[width + i + after]
                high, lost = two_sum(own.high, term.high)
                A[first + after] = Vector(high, own.low + (term.low + lost))
        for i in loop(width):
            A[places.scalar(k, i)] = saved[width + i].where(select, keep, saved[i])
        A[places.scalar(k, k)] = (-inverse).where(select, keep, pivot)
    for entry in loop(count):
        out.store(A[entry].high + A[entry].low, entry, at)
    for last in (1, 2):
        out.store(state.vector(state.shape[0] - last, 0), out.shape[0] - last, at)


@kernel(inputs=0)
def eliminate(
    table: Array, slots: Array, floors: Array, l2: float, centred: int, out: Array, pairs: Array,
    places: Array, state: Array, noise: Array, work: Array, chosen: Array,
) -> None:  # fmt: skip
    """`out` has room for a whole vector past the last slot."""
    choose(slots, 0, chosen)
    for first in range(0, len(slots), LANES):
        load(table, chosen, state)
        choose(slots, first + LANES, chosen)
        prefetch(table, chosen)
        _prepare(state, pairs, places, floors, l2, centred, noise, out, first)
        _pivot_on_each(state, pairs, places, noise, work, out, first)
