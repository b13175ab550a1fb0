"""Fits every group or window from its summary, and finds the rows of those that are left in doubt."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gdaccel.backends.batched.blocks import as_dense, dense_on_host
from gdaccel.core.batched import BatchedPasses
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Array, Integers, Rows, spans
from gdaccel.solvers.direct.many_fits.estimates import Estimates, Status
from gdaccel.solvers.direct.many_fits.groups import sorted_by_code, summarise_in_order, summarise_scattered
from gdaccel.solvers.direct.many_fits.segments import Finish
from gdaccel.solvers.direct.many_fits.solver import SummarySolver
from gdaccel.solvers.direct.many_fits.windows import Windows
from gdaccel.sources.codes import BLOCK_ROWS, Codes, ascending_bounds
from gdaccel.sources.labelled import Labelled, LabelledInOrder
from gdaccel.sources.memory import MemorySource

# Past this, one fit fills the device, and BLAS does it faster.
_MOST_FEATURES = 200
# The rows of doubtful fits are brought to the host about this many values at a time.
_COLLECTED_VALUES = 1 << 23


class Model(NamedTuple):
    centred: bool
    l2: float


class GroupedRows:
    """A fit for each label."""

    def __init__(self, labelled: Labelled) -> None:
        self.source, self.count, self._labelled = labelled.source, len(labelled.labels), labelled
        self._in_memory = None
        if isinstance(labelled, LabelledInOrder) and isinstance(labelled.source, MemorySource):
            self._in_memory = labelled.source.rows, labelled.codes

    def summarise(self, passes: BatchedPasses, finish: Finish) -> None:
        backend, in_memory = self.source.backend, self._in_memory
        if in_memory is not None and (bounds := ascending_bounds(in_memory[1])) is not None:
            summarise_in_order(passes, as_dense(backend, in_memory[0]), bounds, finish)
            return

        def read(add: Callable[[Rows, Codes], None]) -> None:
            def visit(reader: Backend, rows: Rows, codes: Codes) -> None:
                is_foreign = not rows.on_host and reader is not backend
                add(as_dense(reader, rows.map(partial(dense_on_host, reader)) if is_foreign else rows), codes)

            self._read(visit)

        summarise_scattered(passes, read, self.count, finish, is_slow=in_memory is None)

    def rows_of(self, fits: Integers) -> Iterator[tuple[int, Rows]]:
        """Each of these fits, which ascend, with its rows on the host."""
        sizes = np.zeros(self.count, dtype=np.int64)

        def count_rows(reader: Backend, rows: Rows, codes: Codes) -> None:
            for span in spans(0, rows.size, max(BLOCK_ROWS, self.count)):
                sizes[:] += np.bincount(codes[span], minlength=self.count)

        self._read(count_rows)
        width = self.source.schema.features + 2
        batches = np.cumsum(sizes[fits]) * width // _COLLECTED_VALUES
        for batch in np.split(fits, np.flatnonzero(np.diff(batches)) + 1):
            require_bytes(16 * width * int(sizes[batch].sum()), "the rows of a group that is hard to fit")
            yield from self._collected(batch)

    def _collected(self, fits: Integers) -> Iterator[tuple[int, Rows]]:
        places = np.full(self.count, -1)
        places[fits] = np.arange(len(fits))
        pieces: list[Rows] = []
        owners: list[Integers] = []

        def collect(reader: Backend, rows: Rows, codes: Codes) -> None:
            chosen = []
            for span in spans(0, rows.size, BLOCK_ROWS):
                own = places[codes[span]]
                chosen.append(span.start + np.flatnonzero(own >= 0))
                owners.append(own[own >= 0])
            pieces.append(_taken(reader, rows, np.concatenate(chosen)))

        self._read(collect)
        rows, (order, bounds) = joined(pieces), sorted_by_code(np.concatenate(owners), len(fits))
        for place, fit in enumerate(fits.tolist()):
            yield fit, rows.take(order[bounds[place] : bounds[place + 1]])

    def _read(self, visit: Callable[[Backend, Rows, Codes], None]) -> None:
        if self._in_memory is not None:
            visit(self.source.backend, *self._in_memory)
        else:
            self._labelled.fold(lambda reader, rows, codes, _: visit(reader, rows, codes), None)


class WindowedRows:
    """A fit for each row, to the `window` rows that end with it, or with None, to all the rows up to it."""

    def __init__(self, source: Source, window: int | None) -> None:
        self.source = source if isinstance(source, MemorySource) else _in_memory(source)
        self.count, self._window = self.source.size, window

    def summarise(self, passes: BatchedPasses, finish: Finish) -> None:
        Windows(passes, as_dense(self.source.backend, self.source.rows), self._window).summarise(finish)

    def rows_of(self, fits: Integers) -> Iterator[tuple[int, Rows]]:
        length, size = self._window or self.count, max(1, _COLLECTED_VALUES // self.source.rows.width)
        for batch in np.split(fits, np.flatnonzero(np.diff(fits // size)) + 1):
            first = max(0, int(batch[0]) + 1 - length)
            rows = _taken(self.source.backend, self.source.rows, slice(first, int(batch[-1]) + 1))
            for fit in batch.tolist():
                yield fit, rows.take(slice(max(0, fit + 1 - length) - first, fit + 1 - first))


def estimate(data: GroupedRows | WindowedRows, model: Model, out: Estimates) -> None:
    """Fills in each fit, or its status says why not."""
    source, schema = data.source, data.source.schema
    if schema.features > _MOST_FEATURES:
        out.status[:] = Status.DOUBTFUL
        return
    passes = source.backend.for_block(np.empty((0, 0))).batched(schema.features)
    with source.backend.scope():
        data.summarise(passes, SummarySolver(passes, schema, *model, out).solve)


def joined(pieces: list[Rows]) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    return Rows(*(None if parts[0] is None else np.concatenate(parts) for parts in zip(*pieces, strict=True)))


def _taken(reader: Backend, rows: Rows, which: slice | Integers) -> Rows:
    with reader.scope():
        return rows.take(which).map(partial(dense_on_host, reader))


def _in_memory(source: Source) -> MemorySource:
    """The results of a window for each row are larger than the rows, so those may as well be held."""
    pieces: list[Rows] = []
    source.fold(lambda reader, rows, _: pieces.append(_taken(reader, rows, slice(None)).map(_own_copy)), None)
    return MemorySource(source.backend, source.schema, joined(pieces))


def _own_copy(block: Array) -> Array:
    return block.copy() if isinstance(block, np.ndarray) else block
