"""Numbers the labels that put rows into clusters, folds or groups."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Integers
from gdaccel.inputs.arrays import to_host


def read_labels(groups: Any, argument: str) -> tuple[Integers, NDArray[Any]]:
    """Each row's code, and the labels that the codes index. Those are sorted, if they can be compared."""
    if type(groups).__module__.partition(".")[0] in ("cupy", "torch"):
        groups = to_host(groups)
    # NumPy would turn a list's NaN into the text "nan".
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1 or not len(labels):
        raise ValueError(f"{argument} must have one label for each row, shape (m,), not {labels.shape}")
    if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < len(labels):
        codes = labels.astype(np.int64, copy=False)
        used = np.bincount(codes) > 0
        return codes if used.all() else (used.cumsum() - 1)[codes], np.flatnonzero(used)
    values, codes = (
        _by_hashing(labels) if labels.dtype.kind in "OUST" else np.unique(labels, return_inverse=True)
    )
    missing = (
        np.array([_is_missing(label) for label in values]) if values.dtype == object else values != values
    )
    if missing.any():
        row = missing[codes].argmax()
        raise ValueError(f"{argument} has a missing value in row {row} (counting from 0)")
    return codes, values


def _by_hashing(labels: NDArray[Any]) -> tuple[NDArray[Any], Integers]:
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()])
    values, order = np.fromiter(numbers, dtype=object), np.arange(len(numbers))
    with suppress(TypeError):
        order = np.argsort(values)
    return values[order], np.argsort(order)[codes]


def _is_missing(label: Any) -> bool:
    # pandas' NA compares as neither true nor false.
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same
