"""Computes a value for each row of X, and returns the values in X's own kind of container."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gdaccel.backends import backend_for
from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Array
from gdaccel.inputs.arrays import read_argument
from gdaccel.inputs.memory import as_features
from gdaccel.inputs.opening import kind_of
from gdaccel.inputs.sparse import original
from gdaccel.sources.tables.scan import Scan

# From a backend and a block of features, to an array with a row for each of the block's.
RowFunction: TypeAlias = Callable[[Backend, Array], Array]


def map_rows(function: RowFunction, X: Any, trailing: tuple[int, ...], names: Sequence[str] = ()) -> Any:
    """Blocks and shards stay where they are. `trailing` is the shape of a row's result; `names` label it."""
    kind, on_block = kind_of(X), partial(_map_memory, function, names)
    if kind == "memory":
        return on_block(X)
    if kind == "scan":
        return np.concatenate(list(map_scan(function, X)) or [np.empty((0, *trailing))])
    if kind == "dask":
        from gdaccel.sources.dask import mapping

        return mapping.map_rows(on_block, X, trailing)
    from gdaccel.backends.jax import shards
    from gdaccel.backends.jax.settings import off_mesh

    with off_mesh():
        return shards.map_rows(on_block, X)


def map_scan(function: RowFunction, scan: Scan) -> Iterator[Array]:
    """A block at a time, for every row of the files; a row with a missing value is NaN."""
    # Reading takes far longer than the function, so loading Numba would never be repaid.
    backend = NumpyBackend(compiled=False)
    for X, complete in scan.feature_blocks():
        values = function(backend.for_block(X), X)
        if complete is not None:
            given, values = values, np.full((len(complete), *values.shape[1:]), np.nan, values.dtype)
            values[complete] = given
        yield values


def _map_memory(function: RowFunction, names: Sequence[str], X: Any) -> Any:
    values = read_argument(X, "X").values
    backend = backend_for(values)
    return _in_library_of(original(X), function(backend, as_features(backend, values)), names)


def _in_library_of(X: Any, result: Any, names: Sequence[str]) -> Any:
    library = type(X).__module__.partition(".")[0]
    if isinstance(X, np.ndarray | list | tuple) or library in ("cupy", "jax", "jaxlib"):
        return result
    if (torch := sys.modules.get("torch")) is not None and isinstance(X, torch.Tensor):
        return torch.from_dlpack(result)
    if hasattr(X, "__array_namespace__"):
        return X.__array_namespace__().from_dlpack(result)
    from gdaccel.inputs.frames import like_frame

    return result if (series := like_frame(result, X, names)) is None else series
