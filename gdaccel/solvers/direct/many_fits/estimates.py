"""The arrays into which many fits are written."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import EXACT, Schema
from gdaccel.core.rows import Floats, Integers


class Status(IntEnum):
    SETTLED = 0
    DOUBTFUL = 1  # to be solved again from its rows
    FAILED = 2  # its rows hold a value that cannot be fitted
    NEGATIVE_WEIGHT = 3


class Estimates(NamedTuple):
    """The first axis counts the fits. Without an intercept, θ keeps its first column, at zero."""

    theta: Floats
    std_error: Floats
    r_squared: Floats
    loss: Floats
    rank: Integers
    rows: Integers
    status: NDArray[np.int8]
    intercept_low: Floats  # what rounding took from the intercepts; empty unless X has 64-bit integers

    @classmethod
    def allocate(cls, count: int, schema: Schema) -> "Estimates":
        shape = count, schema.features + 1
        require_bytes(16 * count * (schema.features + 4), f"the results of {count:,} fits")
        return cls(
            theta=np.empty(shape),
            std_error=np.empty(shape),
            r_squared=np.empty(count),
            loss=np.empty(count),
            rank=np.zeros(count, np.int64),
            rows=np.zeros(count, np.int64),
            status=np.zeros(count, np.int8),
            intercept_low=np.zeros(count if (schema.precision == EXACT).any() else 0),
        )

    def part(self, fits: slice) -> "Estimates":
        """A view."""
        return Estimates._make(values[fits] for values in self)

    def blank(self, fits: slice | Integers | int) -> None:
        for values in self[:4]:
            values[fits] = np.nan
        self.rank[fits] = 0
