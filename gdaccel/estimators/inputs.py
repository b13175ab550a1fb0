"""Reads what scikit-learn's estimators accept, with no pass over the values and no copy."""

import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import _safe_indexing, check_array

from gdaccel.api.arguments import host_array, is_numeric_frame, is_sparse, sparse_frame_matrix
from gdaccel.core.rows import Integers

# Up to these sizes, an R factor of the rows costs little beside a fit.
_MOST_SUMMARISED_FEATURES, _MOST_SUMMARISED_SPARSE_FEATURES = 4096, 256
_MOST_SUMMARISED_VALUES = 1 << 20
# A sparse matrix with no more cells than this is quicker to fit as a dense one.
_MOST_DENSIFIED_VALUES = 1 << 12


class Data(NamedTuple):
    X: Any
    y: Any
    weights: Any

    @property
    def rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def targets(self) -> int:
        return 1 if self.y.ndim == 1 else int(self.y.shape[1])

    @property
    def total_weight(self) -> float:
        """Bad weights are left for the solver, which says where they are."""
        total = self.rows if self.weights is None else host_array(self.weights, "sample_weight").sum()
        return float(total) if 0 < total < np.inf else 1.0

    @property
    def is_narrow(self) -> bool:
        """Whether any number of such rows has a cheap summary."""
        most = _MOST_SUMMARISED_SPARSE_FEATURES if is_sparse(self.X) else _MOST_SUMMARISED_FEATURES
        return bool(self.X.shape[1] <= most)

    @property
    def has_cheap_summary(self) -> bool:
        is_small = not is_sparse(self.X) and self.rows * self.X.shape[1] <= _MOST_SUMMARISED_VALUES
        return is_small or self.is_narrow

    def take(self, rows: Integers) -> "Data":
        for argument, part in (("y", self.y), ("sample_weight", self.weights)):
            if part is not None and part.shape[0] != self.rows:
                raise ValueError(f"X has {self.rows:,} rows, but {argument} has {part.shape[0]:,}")
        return Data(*(None if part is None else _take(part, rows) for part in self))


def is_device_array(data: Any) -> bool:
    """Whether this is an array of CuPy, JAX, PyTorch or their like, on whatever device."""
    return hasattr(data, "__dlpack__") and hasattr(data, "ndim") and not isinstance(data, np.ndarray)


def is_on_device(X: Any) -> bool:
    return is_device_array(getattr(X, "data", None) if is_sparse(X) else X)


def on_host(values: Any, argument: str) -> Any:
    """With its own dtype."""
    if not is_device_array(values):
        return values
    return host_array(values, argument).astype(str(values.dtype).rpartition(".")[2])


def features(X: Any, estimator: Any) -> Any:
    if is_device_array(X) or is_sparse(X):
        if X.ndim != 2:
            raise ValueError(f"X must have shape (m, n), not {tuple(X.shape)}. Reshape your data.")
        return X
    if hasattr(X, "columns") and 0 not in X.shape and (matrix := sparse_frame_matrix(X)) is not None:
        return matrix
    return X if _is_numeric_frame(X) else _checked(X, "X", estimator, ensure_2d=True)


def dense_if_tiny(X: Any) -> Any:
    is_tiny = issparse(X) and X.dtype.kind == "f" and X.shape[0] * X.shape[1] <= _MOST_DENSIFIED_VALUES
    # Unlike `toarray`, this checks the indices first.
    return host_array(X, "X").astype(X.dtype, copy=False) if is_tiny else X


def targets(y: Any, estimator: Any) -> Any:
    require_target(y, estimator)
    if is_sparse(y):
        return y.toarray()
    return y if is_device_array(y) else _checked(y, "y", estimator, ensure_2d=False)


def require_target(y: Any, estimator: Any) -> None:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")


def single_target(y: Any, remedy: str) -> Any:
    if tuple(y.shape[1:]) == (1,):
        message = "A column-vector y was passed when a 1d array was expected; use y.ravel()"
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        return y[:, 0]
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array, not of shape {tuple(y.shape)}; {remedy}")
    return y


def weights(sample_weight: Any, rows: int) -> Any:
    if isinstance(sample_weight, Real):
        return np.broadcast_to(float(sample_weight), rows)
    if sample_weight is None or is_device_array(sample_weight):
        return sample_weight
    return _checked(sample_weight, "sample_weight", None, ensure_2d=False)


def _take(part: Any, rows: Integers) -> Any:
    if is_sparse(part):
        return part.tocsr()[rows]
    return _safe_indexing(part, rows) if hasattr(part, "columns") else part[rows]


def _is_numeric_frame(X: Any) -> bool:
    if isinstance(X, np.ndarray) or not hasattr(X, "columns"):
        return False
    # scikit-learn also reads numbers that are stored as objects or categories.
    return is_numeric_frame(X) and 0 not in X.shape


def _checked(data: Any, argument: str, estimator: Any, *, ensure_2d: bool) -> Any:
    if isinstance(data, np.ma.MaskedArray):
        return data  # for gdaccel to refuse; scikit-learn would drop the mask
    if type(data) is np.ndarray and data.dtype.kind == "f" and data.size and 1 + ensure_2d <= data.ndim <= 2:
        return data  # as `check_array` would, though it takes as long as a small fit
    options = {"ensure_all_finite": False, "estimator": estimator, "input_name": argument}
    checked = check_array(data, accept_sparse=ensure_2d, ensure_2d=ensure_2d, **options)
    is_converted = isinstance(data, list | tuple) or getattr(data, "dtype", None) == np.dtype(object)
    if is_converted and checked.dtype == np.float64 and abs(checked).max() >= 2**53:
        return np.asarray(data, dtype=object)  # so that no integer is rounded
    return checked
