"""Rows that are all in memory, on the host or on one device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gdaccel.core.protocols import Backend, Schema, State
from gdaccel.core.rows import Array, Rows, is_on_host
from gdaccel.core.sums import S
from gdaccel.sources.inputs import Matrix, storage_precision


@dataclass(frozen=True, eq=False)
class MemorySource:
    backend: Backend
    schema: Schema
    rows: Rows

    @classmethod
    def of(cls, backend: Backend, X: Matrix, y: Matrix, weights: Matrix | None) -> "MemorySource":
        """Checks the shapes, and brings y and the weights to where X is."""
        features = as_features(backend, X.values)
        if features.shape[0] == 0:
            raise ValueError("X has no rows")
        y = Matrix(backend.adopt(y.values), y.names)
        weights = None if weights is None else Matrix(backend.adopt(weights.values))
        schema = schema_of(Matrix(features, X.names), y, weights)

        def beside_features(argument: str, array: Array) -> Array:
            require_same_rows(features.shape[0], argument, array.shape[0])
            if is_on_host(array) == is_on_host(features):
                return array
            return backend.to_host(array) if is_on_host(features) else backend.to_device(array[:])

        targets = beside_features("y", y.values)
        w = None if weights is None else beside_features("sample_weight", weights.values)
        return cls(
            backend, schema, Rows(features, backend.as_column(targets) if schema.flat_target else targets, w)
        )

    @property
    def size(self) -> int:
        return self.rows.size

    def sample(self, size: int) -> Rows:
        # An odd stride does not fall in step with data that repeats every 2ⁿ rows.
        return self.rows.take(slice(0, None, (self.size // size) | 1)).map(self.backend.to_host)

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        with self.backend.scope():
            return reduce(self.backend, self.rows)

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        with self.backend.scope():
            return step(self.backend, self.rows, state)

    def resident(self, *, random_access: bool) -> "MemorySource":
        return replace(self, rows=self.backend.resident(self.rows, random_access=random_access))


def as_features(backend: Backend, X: Array) -> Array:
    """X as a matrix that this backend reads; a vector is one feature."""
    X = backend.adopt(X)
    _require_shape("X", X, "(m, n) or (m,)", X.ndim in (1, 2))
    return backend.as_column(X) if X.ndim == 1 else X


def schema_of(X: Matrix, y: Matrix, weights: Matrix | None) -> Schema:
    """Checks every axis but the rows', of which there may be none."""
    features, targets = X.values, y.values
    _require_shape("X", features, "(m, n) or (m,)", features.ndim in (1, 2))
    if 0 in features.shape[1:]:
        raise ValueError("X has no columns")
    _require_shape("y", targets, "(m,) or (m, k)", targets.ndim in (1, 2) and 0 not in targets.shape[1:])
    if weights is not None:
        _require_shape("sample_weight", weights.values, "(m,)", weights.values.ndim == 1)
    precision, flat = storage_precision(features), targets.ndim == 1
    k, weighted = 1 if flat else targets.shape[1], weights is not None
    return Schema(
        len(precision), k, flat, weighted, precision, X.names, target_names=y.names if k > 1 else None
    )


def require_same_rows(rows: int, argument: str, own: int) -> None:
    if own != rows:
        raise ValueError(f"X has {rows:,} rows but {argument} has {own:,}")


def _require_shape(argument: str, array: Array, wanted: str, has_it: bool) -> None:
    if not has_it:
        raise ValueError(f"{argument} must have shape {wanted}, not {tuple(array.shape)}")
