"""Finds Dask arguments whose rows may not line up, because each came from its own run of a shuffle."""

import re
from collections.abc import Iterable
from typing import Any

from dask.core import get_dependencies
from dask.task_spec import Alias, Task

from gdaccel.sources.dask.blocks import Blocks, Graph, lower

# Dask's names for the tasks of its peer-to-peer and on-disk shuffles, which keep rows as they arrive.
_UNORDERED_SHUFFLE = re.compile(r"(?:shuffle-transfer|hash-join-transfer|zpartd)-([0-9a-f]{32})")
# A persisted block is named after the steps that made it. After a shuffle, those start by taking columns.
_MAYBE_SHUFFLED = re.compile(r"merge|join|shuffle|^getitem-")
_OF_A_FRAME = re.compile(r"\bvalues\b")


def has_unordered_shuffle(collection: Any) -> bool:
    return bool(_shuffles(lower({"data": collection})[0].tasks))


def separately_shuffled(graph: Graph, arguments: dict[str, Blocks], in_memory: list[str]) -> list[str]:
    """The arguments that do not share X's runs of its shuffles, or of what was persisted after one."""
    live, persisted = {name: set[str]() for name in in_memory}, {name: set[str]() for name in in_memory}
    for name, part in arguments.items():
        keys = _upstream(graph, part)
        stored = _names(key for key in keys if not isinstance(graph.tasks.get(key), Task | Alias))
        live[name] = _shuffles(keys)
        persisted[name] = {
            each
            for each in stored
            if _MAYBE_SHUFFLED.search(each) and (part.is_frame or _OF_A_FRAME.search(each))
        }
    origins = {name: live[name] | persisted[name] for name in live}
    return [
        name
        for name, own in origins.items()
        if bool(live[name]) != bool(live["X"]) or (own - origins["X"] and origins["X"] - own)
    ]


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
