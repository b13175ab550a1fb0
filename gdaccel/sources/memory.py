"""Rows that are all in memory, on the host or on one device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gdaccel.core.protocols import Backend, Schema, State
from gdaccel.core.rows import Rows
from gdaccel.core.sums import S


@dataclass(frozen=True, eq=False)
class MemorySource:
    backend: Backend
    schema: Schema
    rows: Rows

    @property
    def size(self) -> int:
        return self.rows.size

    def sample(self, size: int) -> Rows:
        # An odd stride does not fall in step with data that repeats every 2ⁿ rows.
        stride, stop = (self.size // size) | 1, None
        if 8 * stride > size:  # exactly `size` rows then leave little of the end unseen
            stride = max(0, self.size // size - 1) | 1
            stop = size * stride
        return self.rows.take(slice(0, stop, stride)).map(self.backend.to_host)

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        with self.backend.scope():
            return reduce(self.backend, self.rows)

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        with self.backend.scope():
            return step(self.backend, self.rows, state)

    def resident(self, *, random_access: bool) -> "MemorySource":
        return replace(self, rows=self.backend.resident(self.rows, random_access=random_access))


def require_same_rows(rows: int, argument: str, own: int) -> None:
    if own != rows:
        raise ValueError(f"X has {rows:,} rows but {argument} has {own:,}")
