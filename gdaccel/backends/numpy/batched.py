"""The batched passes on the compiled kernels: gives them work space, and shares them among threads."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gdaccel.backends.numpy.fused import UNWEIGHTED
from gdaccel.backends.numpy.panel import new_panel
from gdaccel.backends.numpy.simd import LANES
from gdaccel.backends.numpy.summaries import merge
from gdaccel.backends.numpy.summaries_eliminate import eliminate
from gdaccel.backends.numpy.summaries_extend import PANEL_STEPS, PLANES, extend
from gdaccel.backends.threads import reduce_rows
from gdaccel.core.batched import Eliminated, Elimination, Runs, Table, eliminated_size, summary_size, triangle
from gdaccel.core.rows import Array, Columns, Integers, Rows, is_native_float

# Updating this many entries repays waking a thread; many more would keep Ctrl-C waiting.
_THREAD_ENTRIES = 1 << 21
_MOST_ENTRIES = 1 << 28
_CACHED_COLUMNS = 6
_IN_ORDER = np.empty(0, dtype=np.int32)


class CompiledPasses:
    lanes = 16 * LANES
    # A batch should stay in the cache, but hold enough summaries to hide Python's overhead.
    cached_bytes, most_bytes, fewest_summaries = 1 << 21, 1 << 23, 2048

    def __init__(self, features: int) -> None:
        self.features, self._size = features, summary_size(features)
        self.batch_bytes = min(
            max(self.cached_bytes, 8 * self._size * self.fewest_summaries), self.most_bytes
        )
        rows, columns, self._places = triangle(features)
        # The third row orders the entries for multiplying: a column meets several others while it is cached.
        self._pairs = np.array([rows, columns, np.lexsort((columns, rows // _CACHED_COLUMNS))])

    def empty(self, count: int) -> Table:
        return np.zeros((count, self._size))

    def extend(self, table: Table, slots: Integers, rows: Rows, runs: Runs) -> Table:
        self._advance(table, slots, rows, runs, self.empty(0))
        return table

    def trace(self, seeds: Table, slots: Integers, rows: Rows, runs: Runs, steps: int) -> Table:
        table = np.empty((steps * len(slots), self._size))
        self._advance(seeds, slots, rows, runs, table)
        return table

    def merge(self, table: Table, slots: Integers, other: Table, other_slots: Integers) -> Table:
        space = _vectors(self._size), _vectors(self._size), self._work(), np.empty(LANES, dtype=np.int64)
        merge(table, _index(slots), other, _index(other_slots), self._pairs, *space)
        return table

    def eliminate(self, table: Table, slots: Integers, how: Elimination) -> Eliminated:
        out = new_panel(eliminated_size(self.features), len(slots) + LANES)
        space = _vectors(self._size), _vectors(self.features + 2), self._work(), np.empty(LANES, np.int64)
        settings = how.floors, float(how.l2), int(how.centred)
        eliminate(table, _index(slots), *settings, out, self._pairs, self._places, *space)
        return Eliminated.split(out[:, : len(slots)], self.features)

    def each(self, work: Callable[[int], None], count: int) -> None:
        def run(span: slice) -> None:
            for number in range(span.start, span.stop):
                work(number)

        _in_parallel(run, count, 1, 1, 1)

    def _advance(self, table: Table, slots: Integers, rows: Rows, runs: Runs, trace: Table) -> None:
        columns, distances = _columns_of(rows.X, runs.span)
        w = UNWEIGHTED if rows.w is None else _floats(rows.w[runs.span])
        data = columns[0], _floats(rows.Y[runs.span])[:, 0], w, distances
        order = _IN_ORDER if runs.order is None else np.ascontiguousarray(runs.order, np.int32)
        plan = order, runs.step, _index(runs.starts), _index(runs.counts), _index(slots)

        def work(span: slice) -> None:
            # Runs of like lengths share a vector, since all wait for the longest.
            sequence = span.start + np.argsort(runs.counts[span].astype(np.uint16), kind="stable")
            extend(*data, *plan, sequence, table, trace, self._pairs, *self._extending_space())

        effort = self._pairs.shape[1] * (1 + int(runs.counts.sum()) // len(slots))
        least, most = (max(LANES, entries // effort) for entries in (_THREAD_ENTRIES, _MOST_ENTRIES))
        _in_parallel(work, len(slots), least, most, LANES)

    def _extending_space(self) -> tuple[Array, ...]:
        # An odd length keeps the columns from falling into the same cache sets.
        shape = PLANES, self.features + 2, PANEL_STEPS + 1
        panel = _vectors(math.prod(shape)).reshape(*shape, LANES)
        numbers = np.zeros((PANEL_STEPS + 4, LANES), dtype=np.int64)
        return _vectors(self._size), _vectors(self._size), self._work(), panel, _vectors(PANEL_STEPS), numbers

    def _work(self) -> Array:
        """Two doubled vectors for each column."""
        return _vectors(4 * (self.features + 2))


def _floats(array: Array) -> Array:
    return array if is_native_float(array) else array.astype(np.float64)


def _columns_of(X: Array, span: slice) -> tuple[list[Array], Integers]:
    """These rows as columns of one dtype and stride, and the distances that the kernel takes with them.

    The kernel is given only the first column, so the others must be kept alive until it returns.
    """
    if type(X) is Columns:
        columns = [np.ascontiguousarray(column[span], X.dtype) for column in X.columns]
        distances = np.array([column.ctypes.data - columns[0].ctypes.data for column in columns])
        return columns, np.array([distances, distances])
    block = _floats(X[span])
    (down, across), numbers = block.strides, np.arange(block.shape[1])
    lines = numbers * (LANES * across if abs(across) < abs(down) else across)
    return [block[:, 0]], np.array([numbers * across, lines])


class _Done:
    def merge(self, other: "_Done") -> "_Done":
        return self


def _in_parallel(work: Callable[[slice], Any], count: int, least: int, most: int, unit: int) -> None:
    held = [work]

    def run(span: slice) -> _Done:
        held[0](span)
        return _Done()

    reduce_rows(run, count, least=least, most=most, unit=unit)
    # A busy pool keeps the tasks that it never started, and through `work` they would keep their tables.
    held.clear()


def _vectors(count: int) -> Array:
    return new_panel(1, count * LANES)[0, : count * LANES].reshape(count, LANES)


def _index(numbers: Integers) -> Integers:
    return np.ascontiguousarray(numbers, np.int64)
