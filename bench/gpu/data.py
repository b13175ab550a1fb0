"""Gigabytes of realistic rows on the card, made in a moment by repeating a small table."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gdaccel.cli.formulas import Reference
from gdaccel.cli.workloads import Job, Table, make_table

_DISTINCT_VALUES = 1 << 21
_DISTINCT_ROWS_PER_FEATURE = 8
# The float64 one allows for the reference's own rounding.
_LARGEST_ERROR = {"f4": 1e-6, "f8": 1e-9}


class Shape(NamedTuple):
    rows: int
    features: int
    dtype: str
    order: str = "C"
    condition: float | None = None  # None for `make_table`'s own, and 1 for independent columns

    def __str__(self) -> str:
        columns = "" if self.condition is None else f" k={self.condition:g}"
        return f"{self.rows:.3g}x{self.features} f{8 * int(self.dtype[1])} {self.order}{columns}"

    @property
    def copies(self) -> int:
        distinct = max(_DISTINCT_VALUES // self.features, _DISTINCT_ROWS_PER_FEATURE * self.features)
        return -(-self.rows // distinct)

    def on_card(self, xp: Any) -> Table:
        """Whole copies, so that the small table's least-squares fit is this one's too."""
        small = _distinct(self)[0]
        size, rows = len(small.y), len(small.y) * self.copies
        X, y = xp.empty((rows, self.features), self.dtype, order=self.order), xp.empty(rows, self.dtype)
        for whole, part in ((X, xp.asarray(small.X)), (y, xp.asarray(small.y))):
            for start in range(0, rows, size):
                whole[start : start + size] = part
        return Table(X, y, small.theta)

    def on_host(self) -> Table:
        X, y, theta = _distinct(self)[0]
        return Table(np.tile(X, (self.copies, 1)), np.tile(y, self.copies), theta)

    def checked_error(self, job: Job, answer: Any) -> float:
        """Against a float64 reference. A time means nothing if the answer is wrong."""
        error = _distinct(self)[1].error(job, answer)
        if error is None or not error < _LARGEST_ERROR[self.dtype]:
            raise AssertionError(f"the answer's relative error is {error}")
        return error


@lru_cache(maxsize=1)
def _distinct(shape: Shape) -> tuple[Table, Reference]:
    columns = {"independent": True} if shape.condition == 1 else {"condition": shape.condition}
    table = make_table(shape.rows // shape.copies, shape.features, shape.dtype, shape.order, **columns)
    return table, Reference(table)
