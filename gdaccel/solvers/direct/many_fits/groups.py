"""Summarises every group of rows: a batch at a time if they lie in order, and otherwise all together."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from gdaccel.backends.threads import prepared_ahead
from gdaccel.core.batched import BatchedPasses, Table, summary_size
from gdaccel.core.memory import require_bytes
from gdaccel.core.rows import Integers, Rows, spans
from gdaccel.solvers.direct.many_fits.segments import (
    Finish,
    add_segments,
    batch_summaries,
    block_rows,
    summarise_ranges,
)
from gdaccel.sources.codes import Codes

# Reads the data once, and calls its argument with each block of rows and their groups' numbers.
Read: TypeAlias = Callable[[Callable[[Rows, Codes], None]], None]

# A block should bring each group this many rows, to repay loading and storing its summary.
_ROWS_PER_VISIT = 8
# Summaries past this size are made in several reads, which keeps them smaller than the results.
_HELD_BYTES = 1 << 26
_MOST_READS = 16


def summarise_in_order(passes: BatchedPasses, rows: Rows, bounds: Integers, finish: Finish) -> None:
    """Group g is the rows from bounds[g] up to bounds[g + 1]."""

    def work(batch: slice) -> None:
        table = summarise_ranges(passes, rows, bounds[batch.start : batch.stop + 1])
        finish(table, np.arange(batch.stop - batch.start), batch.start)

    _in_batches(passes, len(bounds) - 1, work)


def summarise_scattered(
    passes: BatchedPasses, read: Read, count: int, finish: Finish, *, is_slow: bool
) -> None:
    """Rows in any order, of `count` groups. Data that is slow to read gets more memory instead."""
    each = 8 * summary_size(passes.features)
    allowed = _HELD_BYTES * (_MOST_READS if is_slow else 1)
    held = min(count, max(allowed // each, -(-count // _MOST_READS)))
    require_bytes(held * each, f"the sums of {count:,} groups")
    for groups in spans(0, count, held):
        totals = _Totals(passes, groups, count)
        read(totals.add)
        _in_batches(passes, groups.stop - groups.start, partial(totals.finish, finish))


def sorted_by_code(codes: Integers, count: int) -> tuple[Integers, Integers]:
    """The positions in order of their codes, and where each code's begin. It is SciPy's counting sort."""
    starts = np.arange(len(codes) + 1, dtype=np.int32 if len(codes) < 2**31 - 1 else np.int64)
    members = csr_array(
        (np.empty(len(codes), np.int8), codes.astype(starts.dtype), starts), (len(codes), count)
    )
    by_code = members.tocsc()
    return by_code.indices, by_code.indptr.astype(np.int64)


class _Totals:
    """The summaries of a range of groups."""

    def __init__(self, passes: BatchedPasses, groups: slice, all_groups: int) -> None:
        self._passes, self._first, self._count = passes, groups.start, groups.stop - groups.start
        self._all_groups = all_groups
        self._table: Table = passes.empty(self._count)

    def add(self, rows: Rows, codes: Codes) -> None:
        size = max(block_rows(self._passes), _ROWS_PER_VISIT * self._all_groups)
        blocks = list(spans(0, rows.size, size))
        orders = prepared_ahead(lambda span: self._sorted(codes[span]), blocks)
        for span, (order, bounds) in zip(blocks, orders, strict=True):
            self._table = add_segments(self._passes, self._table, rows, span, bounds, order)

    def finish(self, finish: Finish, batch: slice) -> None:
        finish(self._table, np.arange(batch.start, batch.stop), self._first + batch.start)

    def _sorted(self, codes: Integers) -> tuple[Integers, Integers]:
        if self._count == self._all_groups:
            return sorted_by_code(codes, self._count)
        own = np.flatnonzero((codes >= self._first) & (codes < self._first + self._count))
        order, bounds = sorted_by_code(codes[own] - self._first, self._count)
        return own[order], bounds


def _in_batches(passes: BatchedPasses, count: int, work: Callable[[slice], None]) -> None:
    batches = list(spans(0, count, batch_summaries(passes)))
    passes.each(lambda number: work(batches[number]), len(batches))
