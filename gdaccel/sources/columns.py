"""Some of a source's features, or its targets, as a source."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gdaccel.core.protocols import Backend, Schema, Source, State
from gdaccel.core.rows import Array, Columns, Integers, Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import S, merged
from gdaccel.sources.folds import JoinedPieces
from gdaccel.sources.memory import MemorySource

# The columns of a dense array are copied this many values at a time.
_COPIED_VALUES = 1 << 22


def select_columns(source: Source, columns: Integers) -> Source:
    """Rows in memory are selected once, unless that would be a large dense copy."""
    names = source.schema.feature_names
    schema = replace(
        source.schema,
        features=len(columns),
        precision=source.schema.precision[columns],
        feature_names=names and tuple(names[column] for column in columns),
        encoding=None,
    )
    if isinstance(source, JoinedPieces):
        return JoinedPieces([select_columns(piece, columns) for piece in source.pieces])
    if isinstance(source, MemorySource) and _block_rows(source.rows, columns) >= source.size:
        rows = source.fold(lambda _, rows, __: next(_narrowed(rows, columns)), source.rows)
        return MemorySource(source.backend, schema, rows)
    return _Selected(source, schema, partial(_narrowed, columns=columns))


def select_target(source: Source, target: int) -> Source:
    if source.schema.targets == 1:
        return source
    names, own = source.schema.target_names, slice(target, target + 1)
    schema = replace(source.schema, targets=1, target_names=names and names[own])
    if isinstance(source, MemorySource):
        with source.backend.scope():
            return MemorySource(source.backend, schema, source.rows.with_targets(own))
    return _Selected(source, schema, lambda rows: iter([rows.with_targets(own)]))


def targets_only(source: Source) -> Source:
    """With y standing in for X too, where that spares reading X again."""
    if not isinstance(source, MemorySource):
        return source
    k = source.schema.targets
    schema = replace(source.schema, features=k, precision=np.zeros(k), feature_names=None)
    return MemorySource(
        source.backend.for_block(source.rows.Y), schema, source.rows._replace(X=source.rows.Y)
    )


@dataclass(frozen=True, eq=False)
class _Selected:
    whole: Source
    schema: Schema
    select: Callable[[Rows], Iterator[Rows]]  # from a block of the whole, in one piece or several

    @property
    def backend(self) -> Backend:
        return self.whole.backend

    @property
    def size(self) -> int | None:
        return self.whole.size

    def sample(self, size: int) -> Rows:
        return next(self.select(self.whole.sample(size)))

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        select = self.select  # the function may be sent to a worker, and must not carry the source
        return self.whole.sum(lambda backend, rows: merged(reduce(backend, block) for block in select(rows)))

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        select = self.select

        def on_block(backend: Backend, rows: Rows, state: State) -> State:
            for block in select(rows):
                state = step(backend, block, state)
            return state

        return self.whole.fold(on_block, state, rng)

    def resident(self, *, random_access: bool) -> Source:
        return replace(self, whole=self.whole.resident(random_access=random_access))


def _block_rows(rows: Rows, columns: Integers) -> int:
    if isinstance(rows.X, SparseMatrix | Columns):
        return rows.size
    return max(_COPIED_VALUES // len(columns), 4 * len(columns))


def _narrowed(rows: Rows, columns: Integers) -> Iterator[Rows]:
    size = _block_rows(rows, columns)
    for block in [rows] if size >= rows.size else rows.blocks(size):
        yield block._replace(X=_columns_of(block.X, columns))


def _columns_of(X: Array, columns: Integers) -> Array:
    if isinstance(X, SparseMatrix):
        return X.columns(columns)
    if isinstance(X, Columns):
        return type(X)([X.columns[column] for column in columns])
    # `take` is the quicker, but first copies the whole of an array in any other layout.
    return X.take(columns, axis=1) if isinstance(X, np.ndarray) and X.flags.c_contiguous else X[:, columns]
