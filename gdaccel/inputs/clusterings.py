"""`groups` as one clustering of the rows, or as two that cross."""

from collections.abc import Sized
from dataclasses import replace
from typing import Any

from gdaccel.core.protocols import Backend
from gdaccel.inputs.labels import number_labels
from gdaccel.inputs.opening import kind_of, labelled_in_order, open_labelled, open_source
from gdaccel.sources.labelled import Labelled


def open_clusterings(
    X: Any, y: Any, sample_weight: Any, backend: str | Backend, groups: Any
) -> list[Labelled]:
    """One clustering; or two, and then the one by both labels. They share a source."""
    ways = _ways(X, groups)
    if len(ways) == 1:
        return [open_labelled(X, y, sample_weight, backend, ways[0], "groups")]
    if len(ways) > 2:
        raise ValueError(
            f"errors can be clustered one way or two, but groups holds {len(ways)} sets of labels"
        )
    named = {f"groups[{position}]": labels for position, labels in enumerate(ways)}
    if kind_of(X) == "dask" and y is not None and not any(isinstance(labels, str) for labels in ways):
        from gdaccel.inputs.dask import open_crossed_dask

        return open_crossed_dask(X, y, sample_weight, backend, named)
    source = open_source(X, y, sample_weight, backend)
    first, second = (labelled_in_order(source, X, y, labels, name) for name, labels in named.items())
    if len(first.codes) != len(second.codes):
        raise ValueError(f"groups[0] has {len(first.codes):,} labels but groups[1] has {len(second.codes):,}")
    codes, pairs = number_labels(first.codes[:] * len(second.labels) + second.codes[:], "groups")
    return [first, second, replace(first, codes=codes, labels=pairs)]


def _ways(X: Any, groups: Any) -> list[Any]:
    """A tuple or a list is one label for each row, unless it holds arrays or a scan's column names."""

    def is_way(item: Any) -> bool:
        if isinstance(item, str):
            return kind_of(X) == "scan" and (len(groups) <= 2 or X.find_column(item) is not None)
        if isinstance(item, bytes) or not isinstance(item, Sized) or getattr(item, "shape", None) == ():
            return False
        return kind_of(item) == "dask" or len(item) > 1

    is_several = isinstance(groups, tuple | list) and len(groups) and all(map(is_way, groups))
    return list(groups) if is_several else [groups]
