"""Arrays, lists and frames in memory: their shapes are checked, and they become a source."""

from typing import Any

import numpy as np

from gdaccel.backends import resolve_backend
from gdaccel.backends.integers import LongColumns, kept_exact, reader_of
from gdaccel.core.protocols import Backend, Schema
from gdaccel.core.rows import Array, Rows, is_float32, is_on_host
from gdaccel.core.sparse import SparseMatrix
from gdaccel.inputs.arrays import Matrix, read_argument, storage_precision
from gdaccel.inputs.pairing import require_same_order
from gdaccel.inputs.sparse import EncodedFrame, refuse_blurred_integers
from gdaccel.sources.memory import MemorySource, require_same_rows


def read_arguments(X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Matrix, Matrix | None]:
    """With no y, the targets are zeros."""
    if not isinstance(y, np.ndarray) or sample_weight is not None:
        require_same_order({"X": X, "y": y, "sample_weight": sample_weight})
    features = read_argument(X, "X")
    weights = None if sample_weight is None else read_argument(sample_weight, "sample_weight")
    if y is None:
        return features, Matrix(np.broadcast_to(np.float32(0), features.values.shape[:1])), weights
    return features, read_argument(y, "y"), weights


def open_memory(X: Any, y: Any, sample_weight: Any, backend: str | Backend) -> MemorySource:
    features, targets, weights = read_arguments(X, y, sample_weight)
    if isinstance(X, EncodedFrame) and not resolve_backend(backend, np.empty(0)).takes_sparse:
        features = Matrix(X.features.toarray(), X.names)
    return memory_source(resolve_backend(backend, features.values), features, targets, weights)


def memory_source(backend: Backend, X: Matrix, y: Matrix, weights: Matrix | None) -> MemorySource:
    """Checks the shapes, and brings y and the weights to where X is."""
    if isinstance(X.values, SparseMatrix):
        refuse_blurred_integers(X.values)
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

    targets = y.values
    if schema.flat_target:
        targets = targets[:, None] if is_on_host(targets) else backend.as_column(targets)
    targets = kept_exact(backend, targets)
    if isinstance(targets, LongColumns) and not is_on_host(features):
        features = backend.to_host(features)  # since only the host shifts integers exactly
    targets = beside_features("y", targets)
    rows = Rows(
        features, targets, None if weights is None else beside_features("sample_weight", weights.values)
    )
    return MemorySource(reader_of(backend, rows), schema, rows)


def as_features(backend: Backend, X: Array) -> Array:
    """X as a matrix that this backend reads; a vector is one feature."""
    X = backend.adopt(X)
    _require_shape("X", X, "(m, n) or (m,)", X.ndim in (1, 2))
    return kept_exact(backend, backend.as_column(X) if X.ndim == 1 else X)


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
    names, length = (
        y.names if k > 1 else None,
        features.row_length if isinstance(features, SparseMatrix) else None,
    )
    return Schema(
        len(precision), k, flat, weighted, precision, X.names,
        target_names=names, row_length=length, float32_target=is_float32(targets),
    )  # fmt: skip


def _require_shape(argument: str, array: Array, wanted: str, has_it: bool) -> None:
    if not has_it:
        raise ValueError(f"{argument} must have shape {wanted}, not {tuple(array.shape)}")
