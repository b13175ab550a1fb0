"""Summarises segments of rows of any lengths, by cutting the long ones into runs and merging those."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gdaccel.core.batched import LONGEST_RUN, BatchedPasses, Runs, Table, summary_size
from gdaccel.core.rows import Array, Integers, Rows, spans

# Takes a table, some of its slots, and the number of the fit that the first of them belongs to.
Finish: TypeAlias = Callable[[Table, Integers, int], None]

SHORTEST_RUN = 8
_BLOCK_BATCHES = 4


def batch_summaries(passes: BatchedPasses) -> int:
    return max(SHORTEST_RUN, passes.batch_bytes // (8 * summary_size(passes.features)))


def block_rows(passes: BatchedPasses) -> int:
    """How many rows to give one pass, which may have to convert them or move them to its device."""
    return _BLOCK_BATCHES * passes.batch_bytes // (8 * (passes.features + 2))


def run_length(passes: BatchedPasses, rows: int) -> int:
    """Short enough that these rows make a run for every lane."""
    return min(max(SHORTEST_RUN, rows // passes.lanes), LONGEST_RUN)


def summarise_ranges(passes: BatchedPasses, rows: Rows, bounds: Integers) -> Table:
    """A table whose slot i summarises the rows from bounds[i] up to bounds[i + 1]."""
    table = passes.empty(len(bounds) - 1)
    for span in spans(int(bounds[0]), int(bounds[-1]), block_rows(passes)):
        table = add_segments(passes, table, rows, span, bounds.clip(span.start, span.stop) - span.start)
    return table


def add_segments(
    passes: BatchedPasses, table: Table, rows: Rows, span: slice, bounds: Integers, order: Array = None
) -> Table:
    """Adds to slot i the rows at the positions from bounds[i] up to bounds[i + 1], counted as in `Runs`."""
    counts = np.diff(bounds)
    slots = np.flatnonzero(counts)
    if not len(slots):
        return table
    starts, counts, longest = bounds[slots], counts[slots], run_length(passes, int(bounds[-1]))
    if counts.max() <= longest:
        return passes.extend(table, slots, rows, Runs(span, starts, counts, order))

    pieces = -(-counts // longest)
    firsts, numbers = np.cumsum(pieces) - pieces, np.arange(pieces.sum())
    owners = np.repeat(np.arange(len(slots)), pieces)
    places, counts, pieces = numbers - firsts[owners], counts[owners], pieces[owners]
    before = places * counts // pieces
    runs = Runs(span, starts[owners] + before, (places + 1) * counts // pieces - before, order)
    parts = passes.extend(passes.empty(len(numbers)), numbers, rows, runs)
    for level in range(int(pieces.max() - 1).bit_length()):
        stride = 1 << level
        left = np.flatnonzero((places % (2 * stride) == 0) & (places + stride < pieces))
        parts = passes.merge(parts, left, parts, left + stride)
    return passes.merge(table, slots, parts, firsts)
