"""The batched passes, made of the portable definitions: every run takes its next row at the same time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gdaccel.backends.batched import portable
from gdaccel.core.batched import Eliminated, Elimination, Runs, Table, summary_size
from gdaccel.core.rows import Array, Integers, Rows, spans

Move = Callable[[Array], Array]


class PortablePasses:
    """A table is an array with a column for each summary."""

    lanes = 1 << 9
    batch_bytes = 1 << 21

    def __init__(self, xp: Any, to_device: Move, to_host: Move, features: int) -> None:
        self.xp, self.to_device, self.to_host = xp, to_device, to_host
        self.features, self.size = features, summary_size(features)

    def empty(self, count: int) -> Table:
        return self.xp.zeros((self.size, count))

    def extend(self, table: Table, slots: Integers, rows: Rows, runs: Runs) -> Table:
        rows, runs = self.localised(rows, runs)
        # Runs of like lengths go together, since all wait for the longest.
        by_length = np.argsort(runs.counts)
        for span in self._batches(len(slots)):
            some = by_length[span]
            part = runs._replace(starts=runs.starts[some], counts=runs.counts[some])
            state = self.take(table, slots[some])
            for values, weights in self._steps(rows, part, int(part.counts.max())):
                state = self.add_rows(state, values, weights)
            table = self.put(table, slots[some], state)
        return table

    def trace(self, seeds: Table, slots: Integers, rows: Rows, runs: Runs, steps: int) -> Table:
        table, state = self.empty(steps * len(slots)), self.take(seeds, slots)
        for t, (values, weights) in enumerate(self._steps(*self.localised(rows, runs), steps)):
            state = self.add_rows(state, values, weights)
            table = self.put(table, t * len(slots) + np.arange(len(slots)), state)
        return table

    def merge(self, table: Table, slots: Integers, other: Table, other_slots: Integers) -> Table:
        same = other is table
        for span in self._batches(len(slots)):
            pair = self.take(table, slots[span]), self.take(table if same else other, other_slots[span])
            table = self.put(table, slots[span], self.merged(*pair))
        return table

    def eliminate(self, table: Table, slots: Integers, how: Elimination) -> Eliminated:
        parts = [
            self.to_host(self.eliminated(self.take(table, slots[span]), how))[:, : len(slots[span])]
            for span in self._batches(len(slots))
        ]
        return Eliminated.split(np.concatenate(parts, axis=1), self.features)

    def each(self, work: Callable[[int], None], count: int) -> None:
        for number in range(count):
            work(number)

    def padded(self, count: int) -> int:
        """How many summaries `take` returns, when asked for this many."""
        return count

    def localised(self, rows: Rows, runs: Runs) -> tuple[Rows, Runs]:
        """Rows that can be indexed quickly, and the same runs in them."""
        return rows.take(runs.span), runs._replace(span=slice(0, runs.span.stop - runs.span.start))

    def take(self, table: Table, slots: Integers) -> Array:
        return table[:, slots]

    def put(self, table: Table, slots: Integers, summaries: Array) -> Table:
        table[:, slots] = summaries
        return table

    def gather(self, rows: Rows, numbers: Integers, active: Array) -> tuple[Array, Array]:
        """These rows' [X, Y] transposed, and their weights, on the device. Inactive ones are zeros."""
        if rows.on_host:
            values, weights = gathered(np, rows, numbers, active)
            return self.to_device(values), self.to_device(weights)
        return gathered(self.xp, rows, numbers, self.to_device(active))

    def add_rows(self, state: Array, values: Array, weights: Array) -> Array:
        return self.merged(state, portable.of_rows(self.xp, self.features, values, weights))

    def merged(self, first: Array, second: Array) -> Array:
        arguments = self.xp, self.features, first, second
        return portable.merge(*arguments, portable.merge_means(*arguments))

    def eliminated(self, summaries: Array, how: Elimination) -> Array:
        floors = self.to_device(how.floors)
        loop, centred = portable.python_loop, self.xp.asarray(how.centred)
        with np.errstate(all="ignore"):  # a skipped pivot may be zero
            return portable.eliminate(self.xp, loop, self.features, summaries, floors, how.l2, centred)

    def _batches(self, count: int) -> Iterator[slice]:
        return spans(0, count, max(1, self.batch_bytes // (8 * self.size)))

    def _steps(self, rows: Rows, runs: Runs, steps: int) -> Iterator[tuple[Array, Array]]:
        extra = (0, self.padded(len(runs.starts)) - len(runs.starts))
        starts, counts = np.pad(runs.starts, extra), np.pad(runs.counts, extra)
        for t in range(steps):
            positions = np.where(t < counts, starts + t * runs.step, 0)
            numbers = positions if runs.order is None else runs.order[positions].astype(np.int64)
            yield self.gather(rows, runs.span.start + numbers, t < counts)


def gathered(xp: Any, rows: Rows, numbers: Array, active: Array) -> tuple[Array, Array]:
    X, Y, w = rows.take(numbers).map(lambda array: array.astype("float64"))
    weights = active.astype("float64") if w is None else xp.where(active, w, 0.0)
    return xp.where(active, xp.concatenate([X.T, Y.T]), 0.0), weights
