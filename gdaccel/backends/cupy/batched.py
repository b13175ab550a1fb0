"""The batched passes as CUDA kernels, with a thread for each summary. One build serves every width."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.layout import parts_of, row_types, rows_record
from gdaccel.backends.cupy.transfer import Transfer
from gdaccel.core.batched import Eliminated, Elimination, Runs, Table, eliminated_size, summary_size
from gdaccel.core.rows import Array, Integers, Rows

# Small blocks spread a few thousand summaries over all the multiprocessors.
_THREADS = 64
_RUNS_PER_PROCESSOR = 256


class CudaPasses:
    """A table is an array with a column for each summary."""

    def __init__(self, card: Card, transfer: Transfer, features: int) -> None:
        self.xp, self.features, self.size = card.xp, features, summary_size(features)
        self._card, self._transfer, self._width = card, transfer, features + 2
        self.lanes, self.batch_bytes = _RUNS_PER_PROCESSOR * card.processors, 4 * card.tuning.panel_values

    def empty(self, count: int) -> Table:
        with self._card.selected():
            return self.xp.zeros((self.size, count))

    def extend(self, table: Table, slots: Integers, rows: Rows, runs: Runs) -> Table:
        with self._card.selected():
            self._advance(table, slots, rows, runs, table, 0)
        return table

    def trace(self, seeds: Table, slots: Integers, rows: Rows, runs: Runs, steps: int) -> Table:
        with self._card.selected():
            table = self.xp.empty((self.size, steps * len(slots)))
            self._advance(seeds, slots, rows, runs, table, steps)
        return table

    def merge(self, table: Table, slots: Integers, other: Table, other_slots: Integers) -> Table:
        if count := len(slots):
            with self._card.selected():
                plan, work = self._plan(slots, other_slots), self.xp.empty((2 * self._width, count))
                tables = table, table.shape[1], other, other.shape[1]
                self._launch("summaries_merge", {}, count, plan, count, self._width, *tables, work)
        return table

    def eliminate(self, table: Table, slots: Integers, how: Elimination) -> Eliminated:
        count = len(slots)
        with self._card.selected():
            settings = self._card.placed(how.floors), float(how.l2), int(how.centred)
            work = self.xp.empty((self.size + 2 * self._width, count))
            out = self.xp.empty((eliminated_size(self.features), count))
            chosen = self._plan(slots), count, self._width, table, table.shape[1]
            self._launch("summaries_eliminate", {}, count, *chosen, *settings, work, out)
            return Eliminated.split(out.get(), self.features)

    def each(self, work: Callable[[int], None], count: int) -> None:
        for number in range(count):
            work(number)

    def _advance(
        self, table: Table, slots: Integers, rows: Rows, runs: Runs, trace: Table, steps: int
    ) -> None:
        count, is_ordered = len(slots), runs.order is not None
        rows = rows.map(lambda array: self._transfer.whole(array[runs.span]))
        order = self._transfer.upload(np.zeros(1) if runs.order is None else runs.order, np.int32)
        plan = self._plan(slots, runs.starts, runs.counts), count, order, int(is_ordered), runs.step
        tables = table, table.shape[1], trace, steps, self.xp.empty((2 * self._width, count))
        self._launch("summaries_extend", row_types(rows), count, rows_record(rows), *plan, *tables)

    def _plan(self, *parts: Integers) -> Array:
        return self._transfer.upload(np.concatenate(parts), np.int64)

    def _launch(self, name: str, constants: dict[str, Any], count: int, *arguments: Any) -> None:
        self._card.kernel(name, THREADS=_THREADS, **constants)((parts_of(count, _THREADS),), *arguments)
