"""A scan as a source of rows."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from gdaccel.core.encoding import feature_names
from gdaccel.core.protocols import Backend, Schema, Source, State
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sums import S, merged
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.tables.reading import Field, block_rows, fill_features, read_batches
from gdaccel.sources.tables.spool import Spool
from gdaccel.sources.tables.tally import Decoded, Tally, no_rows_error

if TYPE_CHECKING:
    from gdaccel.sources.tables.scan import Scan

# Rows that fit in this are read once and kept.
KEPT_BYTES = 1 << 25


def open_scan(scan: "Scan", backend: Backend) -> Source:
    """Starts the first pass, to see whether the rows are few enough to keep."""
    names, weighted = feature_names(scan.encoding), scan.weights is not None
    schema = Schema(len(names), 1, True, weighted, _precision(scan), names, scan.encoding)
    recorded = sum(table.rows or 0 for table in scan.tables)
    blocks, first, rows = read_blocks(scan), [], 0
    for block in blocks:
        first.append(block)
        rows += block.size
        # Wide data is solved without an n × n matrix, but only if its rows are counted in advance.
        if 8 * block.width * max(rows, recorded) > KEPT_BYTES and rows > len(names):
            return FileSource(scan, backend, schema, first, blocks)
    if len(first) == 1:
        return MemorySource(backend, schema, first[0])
    X, Y, w = (None if parts[0] is None else np.concatenate(parts) for parts in zip(*first, strict=True))
    return MemorySource(backend, schema, Rows(X, Y, w))


class FileSource:
    """Each pass reads the scan again, in blocks whose size depends only on the number of features."""

    def __init__(
        self, scan: "Scan", backend: Backend, schema: Schema, first: list[Rows], rest: Iterator[Rows]
    ) -> None:
        self.scan, self.backend, self.schema = scan, backend, schema
        self._first_block = first[0]
        self._started: Iterator[Rows] | None = chain(iter(first), rest)
        self._spool: Spool | None = None

    @property
    def size(self) -> int | None:
        return None if self.scan.tally is None else self.scan.tally.rows

    def sample(self, size: int) -> Rows:
        return self._first_block.take(slice(0, None, (self._first_block.size // size) | 1))

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        return merged(reduce(self.backend, block) for block in self._blocks())

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        for block in self._blocks() if rng is None else self._spooled().mixed_blocks(rng):
            state = step(self.backend, block, state)
        return state

    def resident(self, *, random_access: bool) -> "FileSource":
        if random_access:
            self._spooled()
        return self

    def _spooled(self) -> Spool:
        if self._spool is None:
            self._spool = Spool(self._blocks())
        return self._spool

    def _blocks(self) -> Iterator[Rows]:
        if self._spool is not None:
            return self._spool.blocks()
        started, self._started = self._started, None
        return started or read_blocks(self.scan)


def complete_rows(scan: "Scan") -> Iterator[Decoded]:
    """Each term's column, then the target and the weights."""
    fields = [*map(Field.of, scan.encoding), *scan.outcome_fields()]
    if scan.tally is not None and scan.tally.kept is not None:
        yield from scan.tally.replay()
        return
    batches = read_batches(scan.tables, fields)
    if scan.tally is not None:
        yield from (batch.complete_columns() for batch in batches)
        return
    tally = Tally(scan.tables)
    yield from map(tally.add, batches)
    if not tally.rows:
        raise no_rows_error(scan.tables, tally.dropped)
    scan.tally = tally


def read_blocks(scan: "Scan") -> Iterator[Rows]:
    """Blocks ignore where files and batches end, so that sums repeat bit for bit."""
    encoding, n = scan.encoding, len(feature_names(scan.encoding))
    dtype = np.float32 if _stored_as_float32(scan).all() else np.float64
    for pieces in _regrouped(complete_rows(scan), block_rows(n + 1)):
        X, start = np.empty((sum(len(piece[0]) for piece in pieces), n), dtype, order="F"), 0
        for piece in pieces:
            fill_features(X[start : (start := start + len(piece[0]))], encoding, piece)
        outcomes = zip(*(piece[len(encoding) :] for piece in pieces), strict=True)
        given = [np.concatenate(parts, dtype=np.float64) for parts in outcomes]
        y, *weights = [np.zeros(len(X)), *given] if scan.target is None else given
        yield Rows(X, y[:, None], *weights)


def _regrouped(batches: Iterator[Decoded], size: int) -> Iterator[list[Decoded]]:
    """Pieces of the batches that have `size` rows together, but for the last."""
    pieces, room = [], size
    for columns in batches:
        count, start = len(columns[0]), 0
        while taken := min(count - start, room):
            pieces.append(columns if taken == count else [each[start : start + taken] for each in columns])
            start, room = start + taken, room - taken
            if not room:
                yield pieces
                pieces, room = [], size
    if pieces:
        yield pieces


def _stored_as_float32(scan: "Scan") -> Array:
    """For each table and term. Indicators are exact."""
    return np.array(
        [
            [
                table.typed and not term.levels and table.is_float32(table.position(term.column))
                for term in scan.encoding
            ]
            for table in scan.tables
        ]
    )


def _precision(scan: "Scan") -> Floats:
    rough = np.repeat(_stored_as_float32(scan).any(axis=0), [len(term.features) for term in scan.encoding])
    return np.where(rough, np.finfo(np.float32).eps, np.finfo(np.float64).eps)
