"""Finds Dask arguments whose rows may not line up, because each came from its own run of a shuffle."""

import re
from collections.abc import Iterable
from typing import Any

from dask.base import get_scheduler
from dask.core import get_dependencies
from dask.task_spec import Alias, Task

from gdaccel.sources.dask.blocks import Blocks, Graph, lower

# Dask's names for the tasks of its peer-to-peer and on-disk shuffles, which keep rows as they arrive.
_UNORDERED_SHUFFLE = re.compile(r"(?:shuffle-transfer|hash-join-transfer|zpartd)-([0-9a-f]{32})")
# A persisted block is named after the steps that made it. After a shuffle, those start by taking columns.
_MAYBE_SHUFFLED = re.compile(r"^getitem-")
_OF_A_FRAME = re.compile(r"\bvalues\b")
_SHUFFLE_STEP = re.compile(r"^getitem-.*\b(?:blockwisemerge|operation|fused)\b")


def has_own_order(collection: Any) -> bool:
    """Whether these rows come from a run of a shuffle that no argument in memory is likely to share."""
    graph, arguments = lower({"X": collection})
    return bool(separately_shuffled(graph, arguments, ["in memory"]))


def separately_shuffled(graph: Graph, arguments: dict[str, Blocks], in_memory: list[str]) -> list[str]:
    """The arguments that do not share X's runs of its shuffles, or of what was persisted after one."""
    live, stored = {}, {}
    for name, part in arguments.items():
        keys = _upstream(graph, part)
        live[name] = _shuffles(keys)
        stored[name] = {key for key in keys if not isinstance(graph.tasks.get(key), Task | Alias)}

    def is_persisted_apart(name: str, other: str) -> bool:
        own = stored[name] - stored[other]
        return _follows_a_shuffle(graph, own, _MAYBE_SHUFFLED, arguments[name].is_frame)

    doubtful = [
        name
        for name, own in live.items()
        if bool(own) != bool(live["X"])
        or all(live[a] - live[b] or is_persisted_apart(a, b) for a, b in (("X", name), (name, "X")))
    ]
    if not in_memory:
        return doubtful
    # Columns that were merely taken from a persisted frame are in the order of all its others.
    whole = _as_persisted(graph, arguments["X"])
    is_apart = live["X"] or _follows_a_shuffle(graph, whole, _SHUFFLE_STEP, arguments["X"].is_frame)
    return doubtful + in_memory if is_apart else doubtful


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


def _follows_a_shuffle(graph: Graph, stored: set[Any], sign: re.Pattern[str], is_frame: bool) -> bool:
    """A cluster's scheduler remembers what made a persisted block. Elsewhere, its name is the only sign."""
    client = getattr(get_scheduler(collections=graph.collections[:1]), "__self__", None)
    if stored and hasattr(client, "run_on_scheduler"):
        from dask.distributed import futures_of

        # `persist` returns before the scheduler has heard of the tasks. Dask's `wait` needs a default client.
        for future in futures_of(list(graph.collections)):
            future.exception()
        return bool(_shuffles(_ancestors(client, stored)))
    return any(sign.search(name) and (is_frame or _OF_A_FRAME.search(name)) for name in _names(stored))


def _ancestors(client: Any, keys: set[Any]) -> Any:
    # Nested, so that it is sent whole and the scheduler needs no gdaccel.
    def prefixes(wanted: list[Any], dask_scheduler: Any) -> list[str]:
        found, pending = set(), [dask_scheduler.tasks.get(key) for key in wanted]
        while pending:
            if (task := pending.pop()) is not None and task not in found:
                found.add(task)
                pending += task.dependencies
        return list({task.group.name for task in found})

    return client.run_on_scheduler(prefixes, list(keys))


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
    return {str(key[0] if isinstance(key, tuple) else key) for key in keys}
