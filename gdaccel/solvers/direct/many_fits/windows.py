"""Summarises every window of consecutive rows by merging alone, so a row that has left leaves no trace.

The windows that end in one tile of rows share a core. Each is that core, with the tile's rows up to its
end, and with the rows before the core back to its start. Those two parts are running summaries, so a
window costs three merges whatever its length (van Herk; Gil and Werman).
"""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from gdaccel.core.batched import LONGEST_RUN, BatchedPasses, Runs, Table
from gdaccel.core.rows import Integers, Rows, spans
from gdaccel.solvers.direct.many_fits.segments import (
    SHORTEST_RUN,
    Finish,
    batch_summaries,
    run_length,
    summarise_ranges,
)

# A batch has a tile for one lane in this many. More would make the tiles short, and their cores costly.
_LANES_PER_TILE = 8
_FEWEST_TILES = 8


class Windows:
    """Window i is the `window` rows that end with row i, or with None, all the rows up to it."""

    def __init__(self, passes: BatchedPasses, rows: Rows, window: int | None) -> None:
        self._passes, self._rows = passes, rows
        self._window = None if window is None or window >= rows.size else window
        batch, abreast = batch_summaries(passes), max(1, passes.lanes // _LANES_PER_TILE)
        length = min(run_length(passes, rows.size), max(SHORTEST_RUN, batch // abreast))
        if self._window is not None:
            # A long window's core takes a summary for each of its tiles, so they must not be too short.
            length = min(max(length, isqrt(self._window // 4)), LONGEST_RUN, self._window)
        self._length = length
        self._tiles = -(-rows.size // length)
        self._batch_tiles = max(
            batch // (length * abreast) * abreast, min(abreast, max(batch // length, _FEWEST_TILES))
        )

    def summarise(self, finish: Finish) -> None:
        for tiles, cores, first_core in self._stretches():
            self._summarise_stretch(tiles, cores, first_core, finish)

    def _stretches(self) -> Iterator[tuple[slice, Table, int]]:
        """Ranges of tiles; a table of the whole tiles in each one's core; and where in it the first is."""
        passes, size = self._passes, batch_summaries(self._passes)
        if self._window is None:
            earlier, last, first_slot = passes.empty(1), 0, np.zeros(1, dtype=np.int64)
            for tiles in spans(0, self._tiles, size):
                bounds = self._bounds(tiles.start, tiles.stop)
                table = summarise_ranges(passes, self._rows, np.append(bounds[0], bounds))
                table = passes.merge(table, first_slot, earlier, first_slot + last)
                earlier, last = _trailing(passes, table, len(bounds), len(bounds)), len(bounds) - 1
                yield tiles, earlier, 0
        elif whole := self._window // self._length - 1:
            for tiles in spans(0, self._tiles, max(size, whole)):
                bounds = self._bounds(tiles.start - whole, tiles.stop - 1)
                table = summarise_ranges(passes, self._rows, bounds)
                yield tiles, _trailing(passes, table, len(bounds) - 1, whole), whole - 1
        else:
            yield slice(0, self._tiles), None, 0

    def _summarise_stretch(self, tiles: slice, cores: Table, first_core: int, finish: Finish) -> None:
        batches = list(spans(tiles.start, tiles.stop, self._batch_tiles))

        def work(number: int) -> None:
            batch = batches[number]
            own = np.arange(batch.stop - batch.start)
            seeds = self._passes.empty(len(own))
            if cores is not None:
                seeds = self._passes.merge(seeds, own, cores, own + (first_core + batch.start - tiles.start))
            self._summarise_batch(self._bounds(batch.start, batch.stop), seeds, finish)

        self._passes.each(work, len(batches))

    def _summarise_batch(self, bounds: Integers, seeds: Table, finish: Finish) -> None:
        passes, rows, length, window = self._passes, self._rows, self._length, self._window
        starts, own = bounds[:-1], np.arange(len(bounds) - 1)
        if window is not None and (odd_rows := window % length):
            core_starts = starts - window + length
            seeds = passes.extend(seeds, own, rows, _runs(core_starts, core_starts + odd_rows))
        table = passes.trace(seeds, own, rows, _runs(starts, bounds[1:]), length)
        if window is not None and length > 1:
            runs = _runs(starts - window + 1, starts - window + length, backwards=True)
            before = passes.trace(passes.empty(len(own)), own, rows, runs, length - 1)
            slots = np.arange((length - 1) * len(own))
            table = passes.merge(table, slots, before, slots.reshape(length - 1, len(own))[::-1].ravel())
        by_row = (own[:, None] + len(own) * np.arange(length)).ravel()
        finish(table, by_row[: bounds[-1] - bounds[0]], int(bounds[0]))

    def _bounds(self, first_tile: int, last_tile: int) -> Integers:
        return (np.arange(first_tile, last_tile + 1) * self._length).clip(0, self._rows.size)


def _runs(starts: Integers, stops: Integers, *, backwards: bool = False) -> Runs:
    """Of these ascending ranges of rows, less what lies before row 0."""
    starts, stops = np.maximum(starts, 0), np.maximum(stops, 0)
    span = slice(int(starts[0]), int(max(stops[-1], starts[0] + 1)))
    if backwards:
        return Runs(span, stops - 1 - span.start, stops - starts, step=-1)
    return Runs(span, starts - span.start, stops - starts)


def _trailing(passes: BatchedPasses, table: Table, count: int, length: int) -> Table:
    """A table whose slot i merges the `length` slots that end with i, or those of them that exist.

    At level l, each slot of `table` covers 2ˡ slots. The levels in the binary form of `length` are joined.
    """
    slots, total, covered = np.arange(count), passes.empty(count), 0
    for level in range(length.bit_length()):
        if level:
            copy, stride = passes.merge(passes.empty(count), slots, table, slots), 1 << level - 1
            table = passes.merge(table, slots[stride:], copy, slots[stride:] - stride)
        if length >> level & 1:
            total = passes.merge(total, slots[covered:], table, slots[covered:] - covered)
            covered += 1 << level
    return total
