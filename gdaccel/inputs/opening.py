"""Tells the kinds of input apart, and opens each as a source of rows."""

import sys
from typing import Any, Literal

import numpy as np

from gdaccel.backends import resolve_backend
from gdaccel.core.protocols import Backend, Source
from gdaccel.inputs.labels import number_labels
from gdaccel.inputs.memory import open_memory
from gdaccel.inputs.pairing import require_same_order
from gdaccel.inputs.shards import open_shards
from gdaccel.sources.labelled import Labelled, LabelledInOrder
from gdaccel.sources.tables.scan import Scan


def kind_of(data: Any) -> Literal["memory", "scan", "dask", "shards"]:
    """It imports no library to find out."""
    if isinstance(data, np.ndarray):
        return "memory"
    if isinstance(data, Scan):
        return "scan"
    if "dask" in sys.modules and hasattr(type(data), "__dask_graph__") and hasattr(data, "_meta"):
        return "dask"
    sharding = getattr(data, "sharding", None) if hasattr(type(data), "addressable_shards") else None
    is_sharded = sharding is not None and (hasattr(sharding, "mesh") or len(sharding.device_set) > 1)
    return "shards" if is_sharded else "memory"


def open_source(
    X: Any, y: Any, sample_weight: Any, backend: str | Backend, *, needs_target: bool = True
) -> Source:
    """Without `needs_target`, a missing y counts as zeros."""
    kind = kind_of(X)
    if kind == "scan":
        if y is not None or sample_weight is not None:
            raise TypeError(
                "a scan names its own target and weights, so it takes no y or sample_weight; "
                'name a solver by keyword, as in solver="sgd"'
            )
        source: Source = X.open(resolve_backend(backend, np.empty(0)), target_required=needs_target)
        return source
    if y is None and needs_target:
        raise TypeError("y is required")
    if kind == "dask":
        from gdaccel.inputs.dask import open_dask

        return open_dask(X, y, sample_weight, backend)
    y, sample_weight = _in_memory(y, "y", X), _in_memory(sample_weight, "sample_weight", X)
    return (open_shards if kind == "shards" else open_memory)(X, y, sample_weight, backend)


def open_labelled(
    X: Any, y: Any, sample_weight: Any, backend: str | Backend, labels: Any, argument: str
) -> Labelled:
    """The rows, each with its label: a cluster, a fold or a group. For a scan, `labels` may name a column."""
    kind = kind_of(X)
    if kind == "dask" and y is not None and not isinstance(labels, str):
        from gdaccel.inputs.dask import open_labelled_dask

        return open_labelled_dask(X, y, sample_weight, backend, labels, argument)
    return labelled_in_order(open_source(X, y, sample_weight, backend), X, y, labels, argument)


def labelled_in_order(source: Source, X: Any, y: Any, labels: Any, argument: str) -> LabelledInOrder:
    """For the source that X and y were opened as."""
    if not isinstance(labels, str):
        labels = _in_memory(labels, argument, X)
        require_same_order({"X": X, "y": y, argument: labels})
        return LabelledInOrder(source, *number_labels(labels, argument), argument)
    if kind_of(X) != "scan":
        raise TypeError(f"{argument}={labels!r} names a column, which only a scan has; pass each row's label")
    codes, values = X.group_codes(labels)
    return LabelledInOrder(source, codes, np.asarray(values), argument)


def _in_memory(data: Any, argument: str, X: Any) -> Any:
    """With X in memory, a vector of its length fits there too."""
    if data is None or kind_of(data) != "dask":
        return data
    from gdaccel.inputs.dask import computed

    return computed(data, argument, X)
