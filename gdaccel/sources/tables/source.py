"""The complete rows of a scan as a source."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from gdaccel.core.encoding import Encoding, feature_names
from gdaccel.core.protocols import Backend, Schema, Source, State
from gdaccel.core.rows import Array, Rows
from gdaccel.core.sums import S, merged
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.tables.batches import block_rows
from gdaccel.sources.tables.blocks import features_of, regrouped
from gdaccel.sources.tables.complete_rows import CompleteRows
from gdaccel.sources.tables.spool import Spool

# Rows that fit in this are read once and kept.
KEPT_BYTES = 1 << 25


def open_rows(rows: CompleteRows, encoding: Encoding, flat_target: bool, backend: Backend) -> Source:
    """Starts the first pass, to see whether the rows are few enough to keep."""
    names = feature_names(encoding)
    targets = tuple(field.name for field in rows.fields if field.role == "target")
    rough = np.repeat(
        _stored_as_float32(rows, encoding).any(axis=0), [len(each.features) for each in encoding]
    )
    schema = Schema(
        features=len(names),
        targets=len(targets) or 1,
        flat_target=flat_target and len(targets) < 2,
        weighted=rows.fields[-1].role == "weights",
        precision=np.where(rough, np.finfo(np.float32).eps, np.finfo(np.float64).eps),
        feature_names=names,
        encoding=encoding,
        target_names=targets if len(targets) > 1 else None,
    )
    recorded = sum(table.rows or 0 for table in rows.tables)
    blocks, first, count = _read_blocks(rows, schema), [], 0
    for block in blocks:
        first.append(block)
        count += block.size
        # Wide data is solved without an n × n matrix, but only if its rows are counted in advance.
        if 8 * block.width * max(count, recorded) > KEPT_BYTES and count > len(names):
            return FileSource(rows, backend, schema, chain(iter(first), blocks))
    if len(first) == 1:
        return MemorySource(backend, schema, first[0])
    X, Y, w = (None if parts[0] is None else np.concatenate(parts) for parts in zip(*first, strict=True))
    return MemorySource(backend, schema, Rows(X, Y, w))


class FileSource:
    """Each pass reads the scan again, in blocks whose size depends only on the number of features."""

    def __init__(self, rows: CompleteRows, backend: Backend, schema: Schema, started: Iterator[Rows]) -> None:
        self.backend, self.schema, self._rows = backend, schema, rows
        self._first_block = next(started)
        self._started: Iterator[Rows] | None = chain(iter([self._first_block]), started)
        self._spool: Spool | None = None

    @property
    def size(self) -> int | None:
        return None if self._rows.counts is None else self._rows.counts.rows

    def sample(self, size: int) -> Rows:
        return self._first_block.take(slice(0, None, (self._first_block.size // size) | 1))

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        with self.backend.scope():
            return merged(reduce(self.backend, block) for block in self._blocks())

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        with self.backend.scope():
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
        return started or _read_blocks(self._rows, self.schema)


def _read_blocks(rows: CompleteRows, schema: Schema) -> Iterator[Rows]:
    """Blocks ignore where files and batches end, so that sums repeat bit for bit."""
    encoding = schema.encoding or ()
    dtype = np.float32 if _stored_as_float32(rows, encoding).all() else np.float64
    for pieces in regrouped(rows, block_rows(schema.features + schema.targets)):
        X = features_of(pieces, encoding, schema.features, dtype)
        outcomes = zip(*(piece[len(encoding) :] for piece in pieces), strict=True)
        columns = [np.concatenate(parts, dtype=np.float64) for parts in outcomes]
        weights = columns.pop() if schema.weighted else None
        Y = columns[0][:, None] if len(columns) == 1 else np.stack(columns or [np.zeros(len(X))], axis=1)
        yield Rows(X, Y, weights)


def _stored_as_float32(rows: CompleteRows, encoding: Encoding) -> Array:
    """For each table and term. Indicators are exact."""
    return np.array(
        [
            [not term.levels and table.is_float32(table.locate(term.column)[0]) for term in encoding]
            for table in rows.tables
        ]
    )
