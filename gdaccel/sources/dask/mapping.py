"""A value for each row of a Dask array or frame, computed lazily."""

from collections.abc import Callable
from typing import Any

from gdaccel.sources.dask.blocks import template, whole_rows


def map_rows(function: Callable[[Any], Any], X: Any, trailing: tuple[int, ...]) -> Any:
    """A lazy collection like X, of `function` on each block. A row's result has the shape `trailing`."""
    X = whole_rows(X)
    meta = function(template(X))
    if not hasattr(X, "numblocks"):
        return X.map_partitions(function, meta=meta)
    from dask.array import blockwise

    return blockwise(
        _on_whole_rows, "ikl"[: 1 + len(trailing)], function, None, X, "ij"[: X.ndim],
        new_axes=dict(zip("kl", trailing, strict=False)), meta=meta, token="predict",
    )  # fmt: skip


def _on_whole_rows(function: Callable[[Any], Any], block: Any) -> Any:
    # Dask hands over the axis that is summed away as a list, here of one block.
    return function(block[0] if isinstance(block, list) else block)
