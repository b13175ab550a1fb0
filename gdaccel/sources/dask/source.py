"""Rows in Dask arrays or frames. Each pass runs where the blocks are, and only its sums travel."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from dask.task_spec import List, Task, TaskRef

from gdaccel.core.protocols import Backend, Schema, State
from gdaccel.core.rows import Integers, Rows, spans
from gdaccel.core.sums import S, merged
from gdaccel.sources.dask.blocks import Blocks, Graph, scattered
from gdaccel.sources.memory import MemorySource

_MERGED_AT_ONCE = 8
# A scheduler loads blocks far ahead of a chain of tasks, so a chain is submitted this many at a time.
_CHAINED_AT_ONCE = 8
# From here, knowing that data is wide is worth a pass, since it spares an n × n matrix.
_FEATURES_WORTH_COUNTING = 1024
# One for unequal blocks, and one for unequal indexes.
_MOST_REMEDIES = 2


class _UnequalBlocksError(Exception):
    """Blocks of unknown length were paired in order, and their lengths differ."""


class UnequalIndexesError(Exception):
    """A block's arguments have different row labels. Only all the blocks together show if that matters."""


class BlockReader(Protocol):
    def open(self, number: int, block: dict[str, Any]) -> MemorySource:
        """`block` has each argument's part, by name. It is not empty."""

    def compare_indexes(self, number: int, block: dict[str, Any]) -> Any: ...

    def by_position(self, comparisons: list[Any]) -> "BlockReader":
        """A reader that ignores the indexes. Raises ValueError if all blocks' comparisons forbid that."""

    def codes(self, labels: Any, argument: str) -> Integers: ...


class _Partial(NamedTuple):
    rows: int
    sums: Any


class DaskSource:
    def __init__(
        self,
        backend: Backend,
        schema: Schema,
        reader: BlockReader,
        graph: Graph,
        arguments: dict[str, Blocks],
        in_memory: dict[str, Any],
    ) -> None:
        self.backend, self.schema, self._graph, self._arguments = backend, schema, graph, arguments
        self._reader = reader
        self._size: int | None = None
        self._sample: Rows | None = None
        parts = self._arguments.values()
        if (
            in_memory
            or self.schema.features >= _FEATURES_WORTH_COUNTING
            or len({len(part.blocks) for part in parts}) > 1
            or all(part.sizes is not None for part in parts)
        ):
            self._align()
        for name, values in in_memory.items():
            self._arguments[name] = scattered(self._graph, name, values, self._arguments["X"])

    @property
    def size(self) -> int | None:
        return self._size

    def sample(self, size: int) -> Rows:
        """From the first block that has rows."""
        start, count = 0, 1
        while self._sample is None:
            if start >= self._blocks:
                raise ValueError("X has no rows")
            numbers = range(start, min(start + count, self._blocks))
            samples = self._run(_sample_tasks, numbers, size)
            self._sample = next((rows for rows in samples if rows is not None), None)
            start, count = start + count, 4 * count
        return self._sample

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        total = self._run(_sum_tasks, range(self._blocks), reduce)[0]
        if total is None:
            raise ValueError("X has no rows")
        self._size = total.rows
        result: S = total.sums
        return result

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        return self.chain(partial(_step, step), state, rng)

    def chain(
        self, task: Callable[..., State], state: State, rng: np.random.Generator | None = None
    ) -> State:
        """Threads `state` through task(state, reader, number, block), where each block is."""
        order = np.arange(self._blocks) if rng is None else rng.permutation(self._blocks)
        for span in spans(0, len(order), _CHAINED_AT_ONCE):
            state = self._run(_chain_tasks, order[span].tolist(), task, state)[0]
        return state

    def resident(self, *, random_access: bool) -> "DaskSource":
        # Whether the rows fit in the cluster's memory is for the user to say, with `persist`.
        return self

    @property
    def _blocks(self) -> int:
        return len(self._arguments["X"].blocks)

    def _align(self) -> None:
        """Counts the rows of each block, where Dask does not know them, and cuts all arguments like X."""
        features = self._arguments["X"].counted(self._graph)
        self._size = sum(features.sizes or ())
        if not self._size:
            raise ValueError("X has no rows")
        self._arguments["X"] = features
        for name, part in self._arguments.items():
            self._arguments[name] = part.counted(self._graph).cut_like(self._graph, features)

    def _run(self, plan: Callable[..., list[TaskRef]], numbers: Any, *constants: Any) -> list[Any]:
        """Computes the tasks that `plan` builds on these blocks."""
        for _ in range(_MOST_REMEDIES):
            try:
                return self._attempt(plan, numbers, *constants)
            except _UnequalBlocksError:
                self._align()
            except UnequalIndexesError:
                self._align()
                self._reader = self._reader.by_position(self._attempt(_index_tasks, range(self._blocks)))
        return self._attempt(plan, numbers, *constants)

    def _attempt(self, plan: Callable[..., list[TaskRef]], numbers: Any, *constants: Any) -> list[Any]:
        graph = self._graph.branch()
        reader, names, parts = graph.constant(self._reader), list(self._arguments), self._arguments.values()
        blocks = [
            (reader, number, Task(None, _named, names, *(part.blocks[number] for part in parts)))
            for number in numbers
        ]
        return graph.compute(plan(graph, blocks, *map(graph.constant, constants)))


def _named(names: list[str], *parts: Any) -> dict[str, Any]:
    return dict(zip(names, parts, strict=True))


def _sample_tasks(graph: Graph, blocks: list[Any], size: TaskRef) -> list[TaskRef]:
    return [graph.call(_sample, size, *block) for block in blocks]


def _index_tasks(graph: Graph, blocks: list[Any]) -> list[TaskRef]:
    return [graph.call(_compare_indexes, *block) for block in blocks]


def _sum_tasks(graph: Graph, blocks: list[Any], reduce: TaskRef) -> list[TaskRef]:
    """The tree is fixed, so the result's bits do not depend on which worker finishes first."""
    level = [graph.call(_reduce, reduce, *block) for block in blocks]
    while len(level) > 1:
        level = [graph.call(_merge, List(*level[span])) for span in spans(0, len(level), _MERGED_AT_ONCE)]
    return level


def _chain_tasks(graph: Graph, blocks: list[Any], task: TaskRef, state: TaskRef) -> list[TaskRef]:
    for block in blocks:
        state = graph.call(_link, task, state, *block)
    return [state]


def _sample(size: int, reader: BlockReader, number: int, block: Any) -> Rows | None:
    # A view would keep, or send, its whole block.
    return None if _is_empty(block) else reader.open(number, block).sample(size).map(np.array)


def _compare_indexes(reader: BlockReader, number: int, block: Any) -> Any:
    return reader.compare_indexes(number, block)


def _reduce(
    reduce: Callable[[Backend, Rows], Any], reader: BlockReader, number: int, block: Any
) -> _Partial | None:
    if _is_empty(block):
        return None
    source = reader.open(number, block)
    with np.errstate(all="ignore"):
        return _Partial(source.size, source.sum(reduce))


def _merge(partials: list[_Partial | None]) -> _Partial | None:
    if not (present := [each for each in partials if each is not None]):
        return None
    with np.errstate(all="ignore"):
        return _Partial(sum(each.rows for each in present), merged(each.sums for each in present))


def _link(task: Callable[..., State], state: State, reader: BlockReader, number: int, block: Any) -> State:
    if _is_empty(block):
        return state
    with np.errstate(all="ignore"):
        # A task may be run again after a worker is lost, so it must not advance its input's generator.
        return task(deepcopy(state), reader, number, block)


def _step(
    step: Callable[[Backend, Rows, State], State], state: State, reader: BlockReader, *block: Any
) -> State:
    return reader.open(*block).fold(step, state)


def _is_empty(block: dict[str, Any]) -> bool:
    if len({part.shape[0] for part in block.values()}) > 1:
        raise _UnequalBlocksError
    return not block["X"].shape[0]
