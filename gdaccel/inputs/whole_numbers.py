"""Integers past 2⁵³ in containers that convert to floats: lists, objects, decimals and 128-bit columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdaccel.backends.integers import LARGEST_EXACT, is_blurred
from gdaccel.core.rows import Array, Columns, Floats


def unrounded(floats: Floats, given: Any, argument: str) -> Array:
    """`floats`, converted from `given`; but with int64 for the columns whose integers that has rounded."""
    if floats.ndim not in (1, 2) or not _is_large(floats):
        return floats
    objects = np.asarray(given, dtype=object)
    if floats.ndim == 1:
        return unrounded_column(floats, objects.tolist, argument)
    columns = [
        unrounded_column(floats[:, j], objects[:, j].tolist, f"{argument}, column {j},")
        for j in range(floats.shape[1])
    ]
    if all(column.dtype == floats.dtype for column in columns):
        return floats
    return Columns(columns) if len(columns) > 1 else columns[0][:, None]


def unrounded_column(floats: Floats, read: Callable[[], Sequence[Any]], label: str) -> NDArray[Any]:
    """`read` gives the numbers that `floats` came from."""
    if not (_is_large(floats) and np.isfinite(floats).all()):
        return floats
    whole = [int(value) for value in read()]
    if whole == floats.tolist():
        return floats
    for dtype in (np.int64, np.uint64) if (floats % 1 == 0).all() else ():
        with suppress(OverflowError):
            return np.array(whole, dtype)
    if min(whole) != max(whole) and is_blurred(floats.min(), floats.max()):
        raise ValueError(
            f"{label} holds integers past 2⁶⁴ whose differences float64 would blur; subtract a constant"
        )
    return floats


def _is_large(floats: Floats) -> bool:
    return floats.dtype == np.float64 and bool(abs(floats).max(initial=0) >= LARGEST_EXACT)
