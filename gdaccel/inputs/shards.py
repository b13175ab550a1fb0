"""A JAX array on several devices, as a source for each."""

from typing import Any

from gdaccel.backends import resolve_backend
from gdaccel.core.protocols import Backend
from gdaccel.inputs.arrays import Matrix
from gdaccel.inputs.memory import memory_source, read_arguments, schema_of
from gdaccel.sources.memory import require_same_rows
from gdaccel.sources.shards import ShardedSource


def open_shards(X: Any, y: Any, sample_weight: Any, backend: str | Backend) -> ShardedSource:
    from gdaccel.backends.jax.settings import off_mesh
    from gdaccel.backends.jax.shards import shares

    features, targets, weights = read_arguments(X, y, sample_weight)
    chosen, rows = resolve_backend(backend, features.values), features.values.shape[0]
    schema_of(features, targets, weights)
    for argument, given in (("y", targets), ("sample_weight", weights)):
        if given is not None:
            require_same_rows(rows, argument, given.values.shape[0])
    if not rows:
        raise ValueError("X has no rows")
    with off_mesh():
        shards = [
            memory_source(
                share.backend if chosen.name == "jax" else chosen,
                Matrix(share.of(features.values)),
                Matrix(share.of(targets.values)),
                weights and Matrix(share.of(weights.values)),
            )
            for share in shares(features.values, chosen.autodiff)
        ]
    return ShardedSource(shards, off_mesh)
