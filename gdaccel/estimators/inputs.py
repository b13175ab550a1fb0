"""Reads what scikit-learn's estimators accept, with no pass over the values and no copy."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from gdaccel.api.arguments import host_array, is_numeric_frame


def is_device_array(data: Any) -> bool:
    """Whether this is an array of CuPy, JAX, PyTorch or their like, on whatever device."""
    return hasattr(data, "__dlpack__") and hasattr(data, "ndim") and not isinstance(data, np.ndarray)


def features(X: Any, estimator: Any) -> Any:
    if issparse(X):
        raise TypeError(
            "X is sparse, and gdaccel takes dense data. In a pipeline, use "
            "OneHotEncoder(sparse_output=False) or ColumnTransformer(sparse_threshold=0); "
            "otherwise convert it with .toarray()"
        )
    if is_device_array(X):
        if X.ndim != 2:
            raise ValueError(f"X must have shape (m, n), not {tuple(X.shape)}. Reshape your data.")
        return X
    return X if _is_numeric_frame(X) else _checked(X, "X", estimator, ensure_2d=True)


def targets(y: Any, estimator: Any) -> Any:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    return y if is_device_array(y) else _checked(y, "y", estimator, ensure_2d=False)


def weights(sample_weight: Any, rows: int) -> Any:
    if isinstance(sample_weight, Real):
        return np.broadcast_to(float(sample_weight), rows)
    if sample_weight is None or is_device_array(sample_weight):
        return sample_weight
    return _checked(sample_weight, "sample_weight", None, ensure_2d=False)


def total_weight(sample_weight: Any, rows: int) -> float:
    """Bad weights are left for the solver, which says where they are."""
    total = rows if sample_weight is None else host_array(sample_weight, "sample_weight").sum()
    return float(total) if 0 < total < np.inf else 1.0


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
    return check_array(data, ensure_2d=ensure_2d, **options)
