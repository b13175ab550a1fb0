"""Finds Dask arguments whose rows may not line up, because a shuffle, merge or sort moved them."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from dask.base import get_scheduler
from dask.core import get_dependencies
from dask.task_spec import Alias, DataNode, Task

from gdaccel.sources.dask.blocks import Blocks, Graph

# Dask's names for the tasks of its peer-to-peer and on-disk shuffles, which keep rows as they arrive.
_UNORDERED_SHUFFLE = re.compile(r"(?:shuffle-transfer|hash-join-transfer|zpartd)-([0-9a-f]{32})")
_REORDERING_STEP = re.compile(r"shuffle|hash-?join|blockwisemerge|sort_index")
# A persisted block is named after the steps that made it. After a shuffle, those start by taking columns.
_MAYBE_SHUFFLED = re.compile(r"^getitem-")
_AS_READ = re.compile(r"^(?:frompandas|read)")
_OF_A_FRAME = re.compile(r"\bvalues\b")
_SHUFFLE_STEP = re.compile(r"^getitem-.*\b(?:blockwisemerge|operation|reset_index|fused)\b")


class Doubts(NamedTuple):
    """The arguments, by name, that cannot simply be paired with X by position."""

    # From another run of a shuffle than X. Only unique row labels can show that the rows agree.
    shuffled: list[str]
    # Where either of the two was reordered without the other, so that unequal indexes mean unequal rows.
    reordered: list[str]


def doubts(graph: Graph, arguments: dict[str, Blocks], in_memory: list[str]) -> Doubts:
    """X is one of the `arguments`, which are lazy."""
    keys = {name: _upstream(graph, part) for name, part in arguments.items()}
    live = {name: _shuffles(own) for name, own in keys.items()}

    def has_own_run(name: str, other: str) -> bool:
        return bool(live[name] - live[other]) or _follows_a_shuffle(
            graph, _stored(graph, keys[name] - keys[other]), arguments[name].is_frame, beside_another=True
        )

    shuffled = [
        name
        for name in arguments
        if bool(live[name]) != bool(live["X"]) or (has_own_run("X", name) and has_own_run(name, "X"))
    ]
    reordered = [name for name, own in keys.items() if _reorders(graph, own ^ keys["X"])]
    if in_memory:
        # Columns that were merely taken from a persisted frame are in the order of all its others.
        whole = _as_persisted(graph, arguments["X"])
        if live["X"] or _follows_a_shuffle(graph, whole, arguments["X"].is_frame, beside_another=False):
            shuffled += in_memory
        if _reorders(graph, keys["X"]):
            reordered += in_memory
    return Doubts(shuffled, reordered)


def _follows_a_shuffle(graph: Graph, stored: set[Any], is_frame: bool, *, beside_another: bool) -> bool:
    """Off a cluster, the only signs are the blocks' names and indexes. Two faint signs count as one clear."""
    if (steps := _steps_on_cluster(graph, stored)) is not None:
        return bool(_shuffles(steps))
    indexes = _indexes(graph, stored)
    if beside_another or not all(index.is_monotonic_increasing for index in indexes):
        sign = _MAYBE_SHUFFLED
    elif _are_as_read(indexes):
        return False
    else:
        sign = _SHUFFLE_STEP
    return any(sign.search(name) and (is_frame or _OF_A_FRAME.search(name)) for name in _names(stored))


def _reorders(graph: Graph, keys: set[Any]) -> bool:
    """Whether these steps may move rows. A persisted block's index may show a step that its name has lost."""
    stored = _stored(graph, keys)
    steps = _names(keys) | set(_steps_on_cluster(graph, stored) or ())
    indexes = _indexes(graph, stored)
    return (
        any(map(_REORDERING_STEP.search, steps))
        or any(index.name is not None or not index.is_monotonic_increasing for index in indexes)
        or (any(map(_SHUFFLE_STEP.search, _names(stored))) and not _are_as_read(indexes))
    )


def _are_as_read(indexes: list[Any]) -> bool:
    """Of sorted indexes. `set_index` would have named them, and a shuffle or merge makes them overlap."""
    ends = sorted((index[0], index[-1]) for index in indexes if len(index) and index.name is None)
    return len(ends) > 1 and all(last < first for (_, last), (first, _) in pairwise(ends))


def _indexes(graph: Graph, stored: set[Any]) -> list[Any]:
    """Of the blocks that Dask computed and then persisted in this process."""
    tasks = (graph.tasks.get(key) for key in stored if not _AS_READ.search(_name(key)))
    blocks: Iterable[Any] = (task.value if isinstance(task, DataNode) else task for task in tasks)
    return [block.index for block in blocks if hasattr(block, "iloc")]


def _stored(graph: Graph, keys: set[Any]) -> set[Any]:
    return {key for key in keys if not isinstance(graph.tasks.get(key), Task | Alias)}


def _as_persisted(graph: Graph, part: Blocks) -> set[Any]:
    """The keys of those blocks that are stored just as they are."""
    keys = set()
    for block in part.blocks:
        key = block.key
        while isinstance(task := graph.tasks.get(key), Alias) and task.target != key:
            key = task.target
        if not isinstance(task, Task):
            keys.add(key)
    return keys


def _steps_on_cluster(graph: Graph, stored: set[Any]) -> list[str] | None:
    """The names of all that made these blocks, which only a cluster's scheduler remembers."""
    client = getattr(get_scheduler(collections=graph.collections[:1]), "__self__", None)
    if not (stored and hasattr(client, "run_on_scheduler")):
        return None
    from dask.distributed import futures_of

    # `persist` returns before the scheduler has heard of the tasks. Dask's `wait` needs a default client.
    for future in futures_of(list(graph.collections)):
        future.exception()

    # Nested, so that it is sent whole and the scheduler needs no gdaccel.
    def ancestors(wanted: list[Any], dask_scheduler: Any) -> list[str]:
        found, pending = set(), [dask_scheduler.tasks.get(key) for key in wanted]
        while pending:
            if (task := pending.pop()) is not None and task not in found:
                found.add(task)
                pending += task.dependencies
        return list({task.group.name for task in found})

    return list(client.run_on_scheduler(ancestors, list(stored)))  # type: ignore[union-attr]


def _upstream(graph: Graph, part: Blocks) -> set[Any]:
    """The keys that these blocks need. Those that are persisted on a cluster are not in the graph."""
    found, pending = set(), [block.key for block in part.blocks]
    while pending:
        if (key := pending.pop()) not in found:
            found.add(key)
            if (task := graph.tasks.get(key)) is not None:
                pending += (
                    task.dependencies
                    if isinstance(task, Task | Alias)
                    else get_dependencies(graph.tasks, key)
                )
    return found


def _shuffles(keys: Iterable[Any]) -> set[str]:
    return {match[1] for name in _names(keys) if (match := _UNORDERED_SHUFFLE.search(name))}


def _names(keys: Iterable[Any]) -> set[str]:
    return set(map(_name, keys))


def _name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)
