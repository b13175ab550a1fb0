"""Applies a fitted θ to new rows."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gdaccel.backends import backend_for
from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.results.layout import Layout
from gdaccel.results.opening import open_source
from gdaccel.results.partitioned import is_dask, is_sharded, map_rows
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.survey import Spread, measure_spread
from gdaccel.sources.inputs import read_argument
from gdaccel.sources.memory import MemorySource, as_features
from gdaccel.sources.tables.scan import Scan


def predict(X: Any, theta: Floats, names: tuple[str, ...] | None, layout: Layout) -> Any:
    if is_dask(X) or is_sharded(X):
        on_part = partial(predict, theta=theta, names=names, layout=layout)
        return map_rows(on_part, matched_by_name(X, names), () if layout.flat_target else theta.shape[1:])
    if isinstance(X, Scan):
        blocks = [np.empty((0, theta.shape[1])), *predict_scan(X, theta)]
        return np.concatenate(blocks)[:, 0] if layout.flat_target else np.concatenate(blocks)
    values = read_argument(matched_by_name(X, names), "X").values
    backend = backend_for(values)
    features = as_features(backend, values)
    require_features(features.shape[1], theta)
    with np.errstate(all="ignore"):
        result = backend.predict(features, theta)
    return _in_library_of(X, result[:, 0] if layout.flat_target else result)


def predict_scan(scan: Scan, theta: Floats) -> Iterator[Floats]:
    """Blocks of (rows, k), for every row of some files; NaN where a feature is missing."""
    # Reading takes far longer than predicting, so loading Numba would never be repaid.
    backend = NumpyBackend(compiled=False)
    for X in scan.feature_blocks():
        require_features(X.shape[1], theta)
        with np.errstate(all="ignore"):
            result = backend.predict(X, theta)
        yield result


def r_squared(X: Any, y: Any, sample_weight: Any, theta: Floats, names: tuple[str, ...] | None) -> Floats:
    source = open_source(matched_by_name(X, names), y, sample_weight, "auto")
    n, k = source.schema.features, source.schema.targets
    require_features(n, theta)
    if k != theta.shape[1]:
        raise ValueError(f"y has {k} columns, but the model was fitted to {theta.shape[1]}")
    with np.errstate(all="ignore"):
        unexplained = 2 * Problem(source, True, np.zeros(k)).checked(theta, np.zeros(n), loss_only=True).loss
        return explained_share(measure_spread(_targets_only(source), centred=True), unexplained)


def _targets_only(source: Source) -> Source:
    """With y standing in for X too, where that spares reading X again."""
    if not isinstance(source, MemorySource):
        return source
    k = source.schema.targets
    schema = replace(source.schema, features=k, precision=np.zeros(k), feature_names=None)
    return MemorySource(source.backend, schema, source.rows._replace(X=source.rows.Y))


def explained_share(spread: Spread, unexplained: Floats) -> Floats:
    """R², from each target's mean squared residual."""
    k = unexplained.shape[-1]
    variance, rounding = spread.variance[-k:], (4 * spread.noise[-k:]) ** 2
    # A constant y has no R²; like scikit-learn, give 1 for a perfect fit and 0 for any other.
    return np.where(variance > rounding, 1 - unexplained / variance, unexplained <= rounding)


def matched_by_name(X: Any, names: tuple[str, ...] | None, argument: str = "X") -> Any:
    if names is None or isinstance(X, np.ndarray):
        return X
    from gdaccel.sources.frames import select_columns

    if is_dask(X):
        return X[list(select_columns(X._meta, names, argument).columns)] if hasattr(X._meta, "columns") else X
    return select_columns(X, names, argument)


def require_features(count: int, theta: Floats) -> None:
    if count != len(theta) - 1:
        hint = "; a single row is written [[x0, x1, ...]]" if count == 1 else ""
        raise ValueError(f"X has {count} columns, but the model was fitted to {len(theta) - 1}{hint}")


def _in_library_of(X: Any, result: Any) -> Any:
    library = type(X).__module__.partition(".")[0]
    if isinstance(X, np.ndarray | list | tuple) or library in ("cupy", "jax", "jaxlib"):
        return result
    if (torch := sys.modules.get("torch")) is not None and isinstance(X, torch.Tensor):
        return torch.from_dlpack(result)
    if hasattr(X, "__array_namespace__"):
        return X.__array_namespace__().from_dlpack(result)
    from gdaccel.sources.frames import like_frame

    return result if (series := like_frame(result, X)) is None else series
