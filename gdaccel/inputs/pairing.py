"""Rows are paired by position. Where the arguments' indexes show that to be a mistake, it is refused."""

from typing import Any

from gdaccel.inputs.sparse import original


def require_same_order(arguments: dict[str, Any]) -> None:
    """Raises ValueError if two pandas arguments hold the same row labels in different orders."""
    indexed = [(name, index) for name, data in arguments.items() if (index := index_of(data)) is not None]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) == len(first) and not index.equals(first) and _same_labels(first, index):
            raise ValueError(
                f"{first_name} and {name} have the same index labels in different orders, so it is unclear "
                f"which rows belong together. To pair them by label, pass {name}.loc[{first_name}.index]; "
                f"to pair them by position, pass {name}.to_numpy()"
            )


def index_of(data: Any) -> Any:
    """The index of a pandas-like frame or series in memory, or None."""
    data = original(data)
    return data.index if hasattr(type(data), "iloc") and not hasattr(type(data), "__dask_graph__") else None


def _same_labels(first: Any, second: Any) -> bool:
    return bool(first.nlevels == second.nlevels and first.isin(second).all() and second.isin(first).all())
