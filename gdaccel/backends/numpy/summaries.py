"""Merges the summaries of many small fits, with one summary in each lane of a vector.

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
    loop,
    select,
    transposed,
    vectorised,
)
from gdaccel.core.rows import Array


class Vector(Doubled):
    def __mul__(self, other: Self) -> Self:
        high = self.high * other.high
        lost = self.high.times_plus(other.high, -high, exact=True)
        return type(self)(high, self.high.times_plus(other.low, self.low.times_plus(other.high, lost)))


class Pairs:
    """Doubled vectors in a buffer: `count` high parts, then as many low parts."""

    def __init__(self, buffer: Buffer, count: Value) -> None:
        self.buffer, self.count = buffer, count

    def __getitem__(self, place: Value | int) -> Vector:
        return Vector(self.buffer.vector(place, 0), self.buffer.vector(self.count + place, 0))

    def __setitem__(self, place: Value | int, value: Doubled) -> None:
        self.buffer.store(value.high, place, 0)
        self.buffer.store(value.low, self.count + place, 0)


def _each_square(table: Buffer, square: Callable[[Value], None]) -> None:
    for j in loop(table.shape[1] - LANES, LANES):
        square(j)
    square(table.shape[1] - LANES)  # overlaps the one before


@vectorised
def load(table: Buffer, slots: Buffer, state: Buffer) -> None:
    rows = [slots.scalar(lane) for lane in range(LANES)]

    def square(j: Value) -> None:
        for offset, values in enumerate(transposed([table.vector(row, j) for row in rows])):
            state.store(values, j + offset, 0)

    _each_square(table, square)


@vectorised
def store(state: Buffer, table: Buffer, slots: Buffer, at: Value) -> None:
    rows = [at + slots.scalar(lane) for lane in range(LANES)]

    def square(j: Value) -> None:
        for row, values in zip(rows, transposed([state.vector(j + i, 0) for i in range(LANES)]), strict=True):
            table.store(values, row, j)

    _each_square(table, square)


@vectorised
def prefetch(table: Buffer, slots: Buffer) -> None:
    rows = [slots.scalar(lane) for lane in range(LANES)]
    for j in loop(table.shape[1], LINE_BYTES // 8):
        for row in rows:
            table.prefetch(row, j)


@subroutine
def choose(numbers: Array, first: int, chosen: Array) -> None:
    for lane in range(LANES):
        chosen[lane] = numbers[min(first + lane, len(numbers) - 1)]


def merge_into(
    state: Buffer, pairs: Buffer, work: Buffer, other: Callable[[Value | int], Vector], *, is_row: bool
) -> None:
    """`other` gives the entries of the summaries to add. A single row has no products."""
    width, count = pairs.scalar(1, pairs.shape[1] - 1) + 1, pairs.shape[1]
    A, gaps = Pairs(state, count), Pairs(work, width * 2)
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
def add_summaries(state: Buffer, pairs: Buffer, work: Buffer, other: Buffer) -> None:
    merge_into(state, pairs, work, Pairs(other, pairs.shape[1]).__getitem__, is_row=False)
    for last in (1, 2):
        state.add(other.vector(state.shape[0] - last, 0), state.shape[0] - last, 0)


@kernel(inputs=0)
def merge(
    table: Array, slots: Array, other: Array, other_slots: Array, pairs: Array,
    state: Array, other_state: Array, work: Array, chosen: Array,
) -> None:  # fmt: skip
    for first in range(0, len(slots), LANES):
        choose(other_slots, first, chosen)
        load(other, chosen, other_state)
        choose(slots, first, chosen)
        load(table, chosen, state)
        add_summaries(state, pairs, work, other_state)
        store(state, table, chosen, 0)
