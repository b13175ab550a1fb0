"""Rows that are too many to keep, and are read again for each pass."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from gdaccel.core.protocols import Backend, Schema, State
from gdaccel.core.rows import Rows
from gdaccel.core.sums import S, merged
from gdaccel.sources.spool import Spool


class StreamedSource:
    """`read` starts a pass over host blocks of one size. `started` is a pass that has not been used yet."""

    def __init__(
        self,
        backend: Backend,
        schema: Schema,
        read: Callable[[], Iterator[Rows]],
        count: Callable[[], int | None],
        started: Iterator[Rows],
    ) -> None:
        self.backend, self.schema, self._read, self._count = backend, schema, read, count
        self._first_block = next(started)
        self._started: Iterator[Rows] | None = chain([self._first_block], started)
        self._spool: Spool | None = None

    @property
    def size(self) -> int | None:
        return self._count()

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

    def resident(self, *, random_access: bool) -> "StreamedSource":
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
        return started or self._read()
