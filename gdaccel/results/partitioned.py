"""Joins Dask's blocks, or JAX's shards, with the backends that read them in place."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from gdaccel.backends import resolve_backend
from gdaccel.core.protocols import Backend, Source
from gdaccel.sources.inputs import Matrix
from gdaccel.sources.memory import MemorySource, require_same_rows, schema_of
from gdaccel.sources.shards import ShardedSource


def is_dask(data: Any) -> bool:
    return "dask" in sys.modules and hasattr(type(data), "__dask_graph__") and hasattr(data, "_meta")


def is_sharded(data: Any) -> bool:
    sharding = getattr(data, "sharding", None) if hasattr(type(data), "addressable_shards") else None
    return sharding is not None and (hasattr(sharding, "mesh") or len(sharding.device_set) > 1)


def open_dask(X: Any, y: Any, sample_weight: Any, backend: str | Backend) -> Source:
    from gdaccel.sources.dask import DaskSource

    return DaskSource(partial(resolve_backend, backend), X, y, sample_weight)


def open_shards(X: Matrix, y: Matrix, weights: Matrix | None, backend: Backend) -> Source:
    from gdaccel.backends.jax.settings import off_mesh
    from gdaccel.backends.jax.shards import shares

    schema_of(X, y, weights)
    for argument, given in (("y", y), ("sample_weight", weights)):
        if given is not None:
            require_same_rows(X.values.shape[0], argument, given.values.shape[0])
    if not X.values.shape[0]:
        raise ValueError("X has no rows")
    with off_mesh():
        shards = [
            MemorySource.of(
                share.backend if backend.name == "jax" else backend,
                Matrix(share.of(X.values)),
                Matrix(share.of(y.values)),
                weights and Matrix(share.of(weights.values)),
            )
            for share in shares(X.values, backend.autodiff)
        ]
    return ShardedSource(shards, off_mesh)


def map_rows(function: Callable[[Any], Any], X: Any, trailing: tuple[int, ...]) -> Any:
    """`function` of each block or shard, left in place. A row's result has the shape `trailing`."""
    if is_dask(X):
        from gdaccel.sources import dask

        return dask.map_rows(function, X, trailing)
    from gdaccel.backends.jax import settings, shards

    with settings.off_mesh():
        return shards.map_rows(function, X)
