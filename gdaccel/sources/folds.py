"""Divides a source's rows into folds, without copying more than a block of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np
from scipy import sparse

from gdaccel.core.protocols import Backend, Schema, Source, State
from gdaccel.core.rows import Integers, Rows, is_native_float, spans
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import S, merged
from gdaccel.sources.labelled import Labelled
from gdaccel.sources.memory import MemorySource

_GATHERED_VALUES = 1 << 19
# With fewer rows than this, a piece's n × n sums would cost more to merge than to make.
_GATHERED_ROWS_PER_COLUMN = 4

Visit: TypeAlias = Callable[[int, Source, State], State]


class Folds(Protocol):
    @property
    def source(self) -> Source: ...

    @property
    def count(self) -> int: ...

    def visit(self, step: Visit[State], state: State) -> State:
        """One read: threads `state` through step(fold, piece, state), each piece within one fold."""


@dataclass(frozen=True, eq=False)
class ContiguousFolds:
    """The longer ones come first."""

    source: Source
    rows: int
    count: int

    def visit(self, step: Visit[State], state: State) -> State:
        schema, numbers = replace(self.source.schema, partial=True), np.arange(self.count + 1)
        bounds = numbers * (self.rows // self.count) + np.minimum(numbers, self.rows % self.count)

        def on_block(backend: Backend, rows: Rows, carried: tuple[int, State]) -> tuple[int, State]:
            first, state = carried
            for fold, (start, stop) in enumerate(pairwise(np.clip(bounds - first, 0, rows.size).tolist())):
                if start < stop:
                    state = step(fold, MemorySource(backend, schema, rows.take(slice(start, stop))), state)
            return first + rows.size, state

        return self.source.fold(on_block, (0, state))[1]


@dataclass(frozen=True, eq=False)
class LabelledFolds:
    """One for each label."""

    rows: Labelled

    @property
    def source(self) -> Source:
        return self.rows.source

    @property
    def count(self) -> int:
        return len(self.rows.labels)

    def visit(self, step: Visit[State], state: State) -> State:
        schema, count = replace(self.source.schema, partial=True), self.count

        def on_block(backend: Backend, rows: Rows, codes: Integers, state: State) -> State:
            for fold, which in _pieces(codes, count, rows.width):
                state = step(fold, MemorySource(backend, schema, rows.take(which)), state)
            return state

        return self.rows.fold(on_block, state)


@dataclass(frozen=True, eq=False)
class JoinedPieces:
    """Pieces of folds, as one source."""

    pieces: Sequence[Source]

    @property
    def backend(self) -> Backend:
        return self.pieces[0].backend

    @property
    def schema(self) -> Schema:
        return self.pieces[0].schema

    @property
    def size(self) -> int:
        return sum(map(count_rows, self.pieces))

    def sample(self, size: int) -> Rows:
        return self.pieces[0].sample(size)

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        return merged(piece.sum(reduce) for piece in self.pieces)

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        for piece in self.pieces:
            state = piece.fold(step, state)
        return state

    def resident(self, *, random_access: bool) -> Source:
        """Sparse pieces on the host are copied into one, since each pass has a cost for every column."""
        held = [piece.rows for piece in self.pieces if isinstance(piece, MemorySource) and piece.rows.on_host]
        if not self.schema.sparse or len(held) < len(self.pieces) or not is_native_float(held[0].Y):
            return self
        X = SparseMatrix.from_scipy(sparse.vstack([rows.X.to_scipy() for rows in held], format="csr"))
        w = np.concatenate([rows.w for rows in held]) if self.schema.weighted else None
        return MemorySource(self.backend, self.schema, Rows(X, np.concatenate([rows.Y for rows in held]), w))


def _pieces(codes: Integers, count: int, width: int) -> Iterator[tuple[int, slice | Integers]]:
    # NumPy sorts narrow integers by radix.
    narrow = codes.astype(np.min_scalar_type(count))
    order, stops = np.argsort(narrow, kind="stable"), np.bincount(narrow).cumsum().tolist()
    size = max(_GATHERED_VALUES // width, _GATHERED_ROWS_PER_COLUMN * width)
    for fold, (start, stop) in enumerate(pairwise([0, *stops])):
        if start < stop and order[stop - 1] - order[start] == stop - 1 - start:
            yield fold, slice(int(order[start]), int(order[stop - 1]) + 1)
        else:
            yield from ((fold, order[span]) for span in spans(start, stop, size))


def count_rows(source: Source) -> int:
    return source.size or source.fold(lambda _, rows, count: count + rows.size, 0)
