"""Rows in memory on several devices. Each device reduces its own, all at once."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gdaccel.core.pool import ThreadPool
from gdaccel.core.protocols import Backend, State
from gdaccel.core.rows import Rows
from gdaccel.core.sums import S, merged
from gdaccel.sources.memory import MemorySource


class ShardedSource:
    def __init__(
        self, shards: Sequence[MemorySource], scope: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        """`scope` is entered around work on the calling thread, whose settings other threads do not share."""
        self.shards, self.scope = shards, scope
        self.backend, self.schema = shards[0].backend, shards[0].schema

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    def sample(self, size: int) -> Rows:
        with self.scope():
            samples = [shard.sample(-(-size // len(self.shards))) for shard in self.shards]
        X, Y, w = zip(*samples, strict=True)
        return Rows(np.concatenate(X), np.concatenate(Y), None if w[0] is None else np.concatenate(w))

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        # A pass waits for its device, so each needs a thread.
        with ThreadPool(len(self.shards)) as pool:
            futures = [pool.submit(shard.sum, reduce) for shard in self.shards]
            return merged(future.result() for future in futures)

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        for number in range(len(self.shards)) if rng is None else rng.permutation(len(self.shards)):
            with self.scope():
                state = self.shards[number].fold(step, state)
        return state

    def resident(self, *, random_access: bool) -> "ShardedSource":
        return ShardedSource(
            [shard.resident(random_access=random_access) for shard in self.shards], self.scope
        )
