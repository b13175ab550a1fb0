"""Kernels that extend, merge and eliminate summaries, with one summary in each lane of a vector.

A table has a row for each summary. A kernel transposes LANES of them into `state`, works there, and
transposes them back. Spare lanes repeat the last summary, and so write the same values again.
"""

from collections.abc import Callable
from typing import Self

from gdaccel.backends.batched.arithmetic import Blend, Doubled
from gdaccel.backends.numpy.compiling import kernel, subroutine
from gdaccel.backends.numpy.simd import (
    LANES,
    LINE_BYTES,
    Buffer,
    Value,
    Variable,
    joined,
    loop,
    select,
    transposed,
    vectorised,
    when,
)
from gdaccel.core.rows import Array

# Rows are fetched this many steps ahead of their arithmetic.
PACKED_STEPS = 16


class _Vector(Doubled):
    def __mul__(self, other: Self) -> Self:
        high = self.high * other.high
        lost = self.high.times_plus(other.high, -high, exact=True)
        return type(self)(high, self.high.times_plus(other.low, self.low.times_plus(other.high, lost)))


class _Pairs:
    """Doubled vectors in a buffer: `count` high parts, then as many low parts."""

    def __init__(self, buffer: Buffer, count: Value) -> None:
        self.buffer, self.count = buffer, count

    def __getitem__(self, place: Value | int) -> _Vector:
        return _Vector(self.buffer.vector(place, 0), self.buffer.vector(self.count + place, 0))

    def __setitem__(self, place: Value | int, value: Doubled) -> None:
        self.buffer.store(value.high, place, 0)
        self.buffer.store(value.low, self.count + place, 0)


def _each_square(table: Buffer, square: Callable[[Value], None]) -> None:
    for j in loop(table.shape[1] - LANES, LANES):
        square(j)
    square(table.shape[1] - LANES)  # overlaps the one before


@vectorised
def _load(table: Buffer, slots: Buffer, state: Buffer) -> None:
    rows = [slots.scalar(lane) for lane in range(LANES)]

    def square(j: Value) -> None:
        for offset, values in enumerate(transposed([table.vector(row, j) for row in rows])):
            state.store(values, j + offset, 0)

    _each_square(table, square)


@vectorised
def _store(state: Buffer, table: Buffer, slots: Buffer, at: Value) -> None:
    rows = [at + slots.scalar(lane) for lane in range(LANES)]

    def square(j: Value) -> None:
        for row, values in zip(rows, transposed([state.vector(j + i, 0) for i in range(LANES)]), strict=True):
            table.store(values, row, j)

    _each_square(table, square)


@vectorised
def _prefetch(table: Buffer, slots: Buffer) -> None:
    rows = [slots.scalar(lane) for lane in range(LANES)]
    for j in loop(table.shape[1], LINE_BYTES // 8):
        for row in rows:
            table.prefetch(row, j)


@subroutine
def _choose(numbers: Array, first: int, chosen: Array) -> None:
    for lane in range(LANES):
        chosen[lane] = numbers[min(first + lane, len(numbers) - 1)]


def _merge(
    state: Buffer, pairs: Buffer, work: Buffer, other: Callable[[Value | int], _Vector], *, is_row: bool
) -> None:
    """`other` gives the entries of the summaries to add. A single row has no products."""
    width, count = pairs.scalar(1, pairs.shape[1] - 1) + 1, pairs.shape[1]
    A, gaps = _Pairs(state, count), _Pairs(work, width * 2)
    blend = Blend(select, A[0], other(0))
    A[0] = blend.weight
    for before in loop(width - 1):
        own, new = A[before + 1], other(before + 1)
        gap = new - own
        gaps[before + 1], gaps[width + before + 1] = gap, gap * blend.spread
        A[before + 1] = blend.mean(own, new, gap)
    for before in loop(count - width):
        entry = width + before
        between = gaps[width + pairs.scalar(0, entry)] * gaps[pairs.scalar(1, entry)]
        A[entry] = A[entry] + (between if is_row else other(entry) + between)


@vectorised
def _add_summaries(state: Buffer, pairs: Buffer, work: Buffer, other: Buffer) -> None:
    _merge(state, pairs, work, _Pairs(other, pairs.shape[1]).__getitem__, is_row=False)
    for last in (1, 2):
        state.add(other.vector(state.shape[0] - last, 0), state.shape[0] - last, 0)


@vectorised
def _add_row(state: Buffer, pairs: Buffer, work: Buffer, panel: Buffer, t: Value) -> None:
    _merge(state, pairs, work, lambda j: _Vector(panel.vector(t, j, 0), panel.zeros()), is_row=True)
    weight = panel.vector(t, 0, 0)
    state.add(select(weight > 0.0, weight.like(1.0), 0.0), state.shape[0] - 2, 0)
    state.add(select(-weight > 0.0, weight.like(1.0), 0.0), state.shape[0] - 1, 0)


@vectorised
def _pack(X: Buffer, Y: Buffer, w: Buffer, numbers: Buffer, active: Buffer, panel: Buffer, t: Value) -> None:
    """panel[t] = [w, x, y] of each lane's row, or zeros."""
    rows, is_active = [numbers.scalar(t, lane) for lane in range(LANES)], active.vector(t, 0) > 0.0

    def read(A: Buffer, *column: Value | int) -> Value:
        return select(is_active, joined([A.scalar(row, *column) for row in rows]).cast(), 0.0)

    panel.store(active.vector(t, 0), t, 0, 0)
    with when(w.shape[0], ">", 0):
        panel.store(read(w), t, 0, 0)
    for j in loop(X.shape[1]):
        panel.store(read(X, j), t, j + 1, 0)
    panel.store(read(Y, 0), t, X.shape[1] + 1, 0)


@kernel(inputs=3)
def extend(
    X: Array, Y: Array, w: Array, order: Array, step: int, starts: Array, counts: Array, slots: Array,
    sequence: Array, table: Array, trace: Array, pairs: Array,
    state: Array, work: Array, panel: Array, active: Array, numbers: Array,
) -> None:  # fmt: skip
    """Takes the runs in `sequence`. With a `trace` that is not empty, writes every step there instead."""
    runs, chosen = numbers[-1], numbers[-2]
    for first in range(0, len(sequence), LANES):
        _choose(sequence, first, runs)
        steps = len(trace) // len(slots)
        for lane in range(LANES):
            chosen[lane] = slots[runs[lane]]
            steps = max(steps, counts[runs[lane]])
        _load(table, chosen, state)
        for done in range(0, steps, PACKED_STEPS):
            packed = min(PACKED_STEPS, steps - done)
            for lane in range(LANES):
                start, left = starts[runs[lane]] + done * step, counts[runs[lane]] - done
                for t in range(packed):
                    position = start + t * step if t < left else 0
                    numbers[t, lane] = order[position] if len(order) else position
                    active[t, lane] = t < left
            for t in range(packed):
                _pack(X, Y, w, numbers, active, panel, t)
            for t in range(packed):
                _add_row(state, pairs, work, panel, t)
                if len(trace):
                    _store(state, trace, runs, (done + t) * len(slots))
        if not len(trace):
            _store(state, table, chosen, 0)


@kernel(inputs=0)
def merge(
    table: Array, slots: Array, other: Array, other_slots: Array, pairs: Array,
    state: Array, other_state: Array, work: Array, chosen: Array,
) -> None:  # fmt: skip
    for first in range(0, len(slots), LANES):
        _choose(other_slots, first, chosen)
        _load(other, chosen, other_state)
        _choose(slots, first, chosen)
        _load(table, chosen, state)
        _add_summaries(state, pairs, work, other_state)
        _store(state, table, chosen, 0)


@vectorised
def _prepare(
    state: Buffer, pairs: Buffer, places: Buffer, floors: Buffer, l2: Value, centred: Value,
    noise: Buffer, out: Buffer, at: Value,
) -> None:  # fmt: skip
    """Makes the summary the Gram matrix after the constant's elimination, and writes its moments."""
    width, count, zero = places.shape[0], pairs.shape[1], state.zeros()
    A = _Pairs(state, count)
    weight = A[0]
    with when(centred, "==", 0):
        for before in loop(count - width):
            entry = width + before
            A[entry] = A[entry] + weight * A[pairs.scalar(0, entry)] * A[pairs.scalar(1, entry)]
        for before in loop(width - 1):
            A[before + 1] = _Vector(zero, zero)
    out.store(weight.high, count, at)
    for before in loop(width - 1):
        j = before + 1
        mean, squares = A[j].high, A[places.scalar(j, j)].high
        out.store(mean, count + j, at)
        out.store(squares, count + width + before, at)
        floor = floors.scalar(0, j).spread() * (weight.high * mean * mean)
        noise.store(floor + floors.scalar(1, j).spread() * squares, j, 0)
    for before in loop(width - 2):
        place = places.scalar(before + 1, before + 1)
        A[place] = A[place] + weight * _Vector(l2.spread(), zero)
    A[0] = -weight.reciprocal()


@vectorised
def _pivot_on_each(
    state: Buffer, pairs: Buffer, places: Buffer, noise: Buffer, work: Buffer, out: Buffer, at: Value
) -> None:
    width, count, zero = places.shape[0], pairs.shape[1], state.zeros()
    A, saved, kept_at = _Pairs(state, count), _Pairs(work, width * 2), count + width * 2 - 1
    for before in loop(width - 2):
        k = before + 1
        limit = Variable(noise.vector(k, 0))
        for earlier in loop(before):
            value = A[places.scalar(k, earlier + 1)].high
            was_kept = out.vector(kept_at + earlier, at) > 0.0
            limit.value += select(was_kept, noise.vector(earlier + 1, 0) * value * value, 0.0)
        pivot = A[places.scalar(k, k)]
        keep = pivot.high > limit.value
        out.store(select(keep, zero.like(1.0), 0.0), kept_at + before, at)
        inverse = pivot.reciprocal().where(select, keep, _Vector(zero, zero))
        for i in loop(width):
            saved[i] = column = A[places.scalar(k, i)]
            saved[width + i] = column * inverse
        for entry in loop(count):
            A[entry] = A[entry] - saved[pairs.scalar(0, entry)] * saved[width + pairs.scalar(1, entry)]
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
    _choose(slots, 0, chosen)
    for first in range(0, len(slots), LANES):
        _load(table, chosen, state)
        _choose(slots, first + LANES, chosen)
        _prefetch(table, chosen)
        _prepare(state, pairs, places, floors, l2, centred, noise, out, first)
        _pivot_on_each(state, pairs, places, noise, work, out, first)
