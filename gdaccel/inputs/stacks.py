"""A stack of problems of one shape, opened as groups of consecutive rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdaccel.backends import resolve_backend
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import spans
from gdaccel.inputs.arrays import read_argument
from gdaccel.inputs.memory import open_memory
from gdaccel.inputs.opening import kind_of
from gdaccel.sources.codes import SortedCodes
from gdaccel.sources.labelled import Labelled, LabelledInOrder

# A stack that is not contiguous, such as one design broadcast to every fit, is copied in parts of this size.
_COPIED_VALUES = 1 << 21


def open_stack(X: Any, y: Any, sample_weight: Any, backend: str | Backend) -> tuple[int, Iterator[Labelled]]:
    """The number of problems, and their rows, some problems at a time."""
    X = read_argument(X, "X").values if kind_of(X) in ("memory", "shards") else None
    if X is None or X.ndim != 3:
        raise TypeError(
            "groups is required, unless X is a stack in memory of shape (G, m, n)"
            + ("" if X is None else f"; X has shape {tuple(X.shape)}")
        )
    if y is None:
        raise TypeError("y is required")
    if 0 in X.shape:
        raise ValueError(f"X is an empty stack, of shape {tuple(X.shape)}")
    runner, (count, m, n) = resolve_backend(backend, X), X.shape
    arrays = [runner.adopt(X)]
    for argument, data in (("y", y), ("sample_weight", sample_weight))[: 1 + (sample_weight is not None)]:
        values = read_argument(data, argument).values
        if tuple(values.shape) != (count, m):
            raise ValueError(
                f"X is a stack of shape {tuple(X.shape)}, so {argument} must have shape {(count, m)}, "
                f"not {tuple(values.shape)}"
            )
        arrays.append(runner.adopt(values))
    is_contiguous = all(hasattr(array, "flags") and array.flags.c_contiguous for array in arrays)

    def parts() -> Iterator[Labelled]:
        for span in spans(0, count, count if is_contiguous else max(1, _COPIED_VALUES // (m * n))):
            with runner.scope():
                X, y, *w = (array[span].reshape(-1, *array.shape[2:]) for array in arrays)
            numbers = np.arange(span.stop - span.start + 1)
            source = open_memory(X, y, w[0] if w else None, runner)
            yield LabelledInOrder(source, SortedCodes(m * numbers), numbers[:-1], "X")

    return count, parts()
