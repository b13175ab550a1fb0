"""Dask arrays and frames as one task graph, whose blocks of X, y and weights hold the same rows."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

import numpy as np
from dask.base import collections_to_expr, get_scheduler
from dask.core import flatten
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef
from scipy.sparse import csr_array, issparse, vstack

from gdaccel.core.rows import Array
from gdaccel.sources.memory import require_same_rows

Key: TypeAlias = Any


class Graph:
    """Tasks to run on top of the users' own, on whichever scheduler Dask is set to use."""

    def __init__(self, tasks: dict[Key, Any], collections: Sequence[Any]) -> None:
        # Holding the collections keeps their persisted blocks alive.
        self.tasks, self.collections = tasks, collections

    def branch(self) -> "Graph":
        return Graph(dict(self.tasks), self.collections)

    def call(self, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = f"gdaccel{function.__name__.replace('_', '-')}-{uuid4().hex}"
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def constant(self, value: Any) -> TaskRef:
        """A value that is sent once, however many tasks use it."""
        key = f"gdaccel-constant-{uuid4().hex}"
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def compute(self, results: Iterable[TaskRef]) -> list[Any]:
        keys = [result.key for result in results]
        return list(get_scheduler(collections=self.collections[:1])(cull(self.tasks, keys)[0], keys))


class Blocks(NamedTuple):
    """One argument, cut into runs of rows."""

    argument: str
    blocks: list[TaskRef]
    sizes: list[int] | None
    is_frame: bool = False

    def counted(self, graph: Graph) -> "Blocks":
        if self.sizes is not None:
            return self
        graph = graph.branch()
        return self._replace(sizes=graph.compute([graph.call(_count, block) for block in self.blocks]))

    def cut_like(self, graph: Graph, features: "Blocks") -> "Blocks":
        """The same rows in blocks as long as X's. Both must have been counted."""
        assert self.sizes is not None
        assert features.sizes is not None
        require_same_rows(sum(features.sizes), self.argument, sum(self.sizes))
        if self.sizes == features.sizes:
            return self
        starts, blocks = [0, *accumulate(self.sizes)], []
        for start, stop in pairwise([0, *accumulate(features.sizes)]):
            first = min(bisect_right(starts, start), len(self.sizes)) - 1
            pieces = [
                graph.call(_cut, self.blocks[i], max(start - starts[i], 0), stop - starts[i])
                for i in range(first, max(bisect_right(starts, stop - 1), first + 1))
            ]
            blocks.append(pieces[0] if len(pieces) == 1 else graph.call(_join, List(*pieces)))
        return Blocks(self.argument, blocks, features.sizes)


def is_array(collection: Any) -> bool:
    return hasattr(collection, "numblocks")


def whole_rows(collection: Any) -> Any:
    """The collection with no row split between blocks."""
    if not is_array(collection) or collection.ndim != 2:
        return collection
    if math.isnan(collection.shape[1]):
        collection = collection.copy().compute_chunk_sizes()
    return collection.rechunk({1: -1}) if collection.numblocks[1] > 1 else collection


def template(collection: Any) -> Any:
    """A block with no rows."""
    if not is_array(collection):
        return collection._meta
    meta = collection._meta
    if issparse(meta):
        return csr_array((0, *collection.shape[1:]), dtype=meta.dtype)
    if collection.ndim == 0 or not hasattr(meta, "__dlpack__"):
        return meta
    return meta.reshape((0, *collection.shape[1:]))


def lower(collections: dict[str, Any]) -> tuple[Graph, dict[str, Blocks]]:
    """Optimised together, so that shared work is done once and a shuffle orders every argument alike."""
    graph, lowered = Graph({}, list(collections.values())), {}
    for arrays in (True, False):
        names = [name for name, collection in collections.items() if is_array(collection) == arrays]
        if not names:
            continue
        plan = collections_to_expr([collections[name] for name in names]).optimize()
        graph.tasks.update(plan.__dask_graph__())
        for name, keys in zip(names, plan.__dask_keys__(), strict=True):
            sizes: list[Any] = list(collections[name].chunks[0]) if arrays else [math.nan]
            known = not any(map(math.isnan, sizes))
            lowered[name] = Blocks(name, [*map(TaskRef, flatten(keys))], sizes if known else None, not arrays)
    return graph, lowered


def scattered(graph: Graph, argument: str, values: Array, features: Blocks) -> Blocks:
    """An array in memory, in blocks as long as X's, which must have been counted."""
    assert features.sizes is not None
    require_same_rows(sum(features.sizes), argument, values.shape[0])
    bounds = pairwise([0, *accumulate(features.sizes)])
    return Blocks(
        argument, [graph.constant(_cut(values, start, stop)) for start, stop in bounds], features.sizes
    )


def _count(block: Any) -> int:
    return int(block.shape[0])


def _cut(block: Any, start: int, stop: int) -> Array:
    return getattr(block, "iloc", block)[start:stop]


def _join(pieces: list[Array]) -> Array:
    if issparse(pieces[0]):
        return vstack(pieces, format="csr")
    if not hasattr(pieces[0], "iloc"):
        return np.concatenate(pieces)
    from dask.dataframe.dispatch import concat

    return concat(pieces)
