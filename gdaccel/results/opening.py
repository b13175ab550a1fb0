"""Joins what the user passed with a backend, as a source of rows."""

from typing import Any

import numpy as np

from gdaccel.backends import resolve_backend
from gdaccel.core.protocols import Backend, Source
from gdaccel.results.partitioned import is_dask, is_sharded, open_dask, open_shards
from gdaccel.sources.inputs import read_argument
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.tables.scan import Scan


def open_source(X: Any, y: Any, sample_weight: Any, backend: str | Backend) -> Source:
    if isinstance(X, Scan):
        if y is not None or sample_weight is not None:
            raise TypeError(
                "a scan names its own target and weights, so it takes no y or sample_weight; "
                'name a solver by keyword, as in solver="sgd"'
            )
        return X.open(resolve_backend(backend, np.empty(0)))
    if y is None:
        raise TypeError("y is required")
    if is_dask(X):
        return open_dask(X, y, sample_weight, backend)
    # With X in memory, a vector of its length fits there too.
    y, sample_weight = (data.compute() if is_dask(data) else data for data in (y, sample_weight))
    features = read_argument(X, "X")
    weights = None if sample_weight is None else read_argument(sample_weight, "sample_weight")
    chosen, targets = resolve_backend(backend, features.values), read_argument(y, "y")
    if is_sharded(X):
        return open_shards(features, targets, weights, chosen)
    return MemorySource.of(chosen, features, targets, weights)
