"""Rows are paired by position. Where the arguments' indexes show that to be a mistake, it is refused."""

from typing import Any

import numpy as np

from gdaccel.inputs.sparse import original


def require_same_order(arguments: dict[str, Any]) -> None:
    """Raises ValueError if two pandas arguments hold the same row labels in different orders."""
    indexed = indexes_of(arguments)
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if _is_reordered(first, index):
            raise ValueError(
                f"{first_name} and {name} have the same index labels in different orders, so it is unclear "
                f"which rows belong together. To pair them by label, pass {name}.loc[{first_name}.index]; "
                f"to pair them by position, pass {name}.to_numpy()"
            )


def indexes_of(arguments: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(name, index) for name, data in arguments.items() if (index := index_of(data)) is not None]


def index_of(data: Any) -> Any:
    """The index of a pandas-like frame or series in memory, or None."""
    data = original(data)
    return data.index if hasattr(type(data), "iloc") and not hasattr(type(data), "__dask_graph__") else None


def is_same_index(first: Any, second: Any) -> bool:
    """Whether the labels agree row by row. `equals` also asks for the same dtype and time zone."""
    return bool(first.equals(second)) or np.array_equal(*_numbered(first, second))


def _is_reordered(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.equals(second):
        return False
    # Hashing every label takes far longer than a fit.
    if first.dtype == second.dtype == np.int64 and np.sum(first.values) != np.sum(second.values):
        return False
    own, others = _numbered(first, second)
    return not np.array_equal(own, others) and np.array_equal(np.bincount(own), np.bincount(others))


def _numbered(first: Any, second: Any) -> tuple[Any, Any]:
    """The labels of both, as codes that they share. Levels are matched by name, as pandas matches them."""
    if 1 < first.nlevels == second.nlevels == len(set(first.names) & set(second.names)):
        second = second.reorder_levels(first.names)
    codes = first.to_flat_index().append(second.to_flat_index()).factorize(use_na_sentinel=False)[0]
    return codes[: len(first)], codes[len(first) :]
