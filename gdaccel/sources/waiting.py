"""Small chunks of rows, copied side by side until together they repay a pass and its n × n algebra."""

import numpy as np

from gdaccel.backends.integers import LongColumns
from gdaccel.core.protocols import Schema
from gdaccel.core.rows import Integers, Rows

_USUAL_VALUES = 1 << 20
_MOST_VALUES = 1 << 23
_ROWS_PER_FEATURE = 8
# A chunk this many times smaller than the room is quicker to copy than to factor.
_FEWEST_CHUNKS = 4
# With values and weights up to this, no sum over the rows can overflow.
_LARGEST = 1e90


def capacity(schema: Schema) -> int:
    width = schema.features + schema.targets + 1
    return max(_USUAL_VALUES // width, min(_ROWS_PER_FEATURE * schema.features, _MOST_VALUES // width))


def is_small(schema: Schema, size: int) -> bool:
    return size * _FEWEST_CHUNKS <= capacity(schema)


class WaitingRows:
    def __init__(self, schema: Schema) -> None:
        size = capacity(schema)
        self._room = Rows(np.empty((size, schema.features)), np.empty((size, schema.targets)), np.empty(size))
        self.size = 0

    @property
    def rows(self) -> Rows:
        return self._room.take(slice(self.size))

    def has_room(self, size: int) -> bool:
        return self.size + size <= self._room.size

    def add(self, rows: Rows, columns: Integers | None) -> bool:
        """Copies host rows, with [x, y] in this order. Declines them if a value needs a closer look."""
        if isinstance(rows.X, LongColumns) or isinstance(rows.Y, LongColumns):
            return False
        X, Y, w = self._room.take(slice(self.size, self.size + rows.size))
        assert w is not None
        n, rows = X.shape[1], rows._replace(X=np.asarray(rows.X))
        X[:], Y[:] = rows[:2] if columns is None else (rows.X[:, columns[:n]], rows.Y[:, columns[n:] - n])
        w[:] = 1 if rows.w is None else rows.w
        # NaN fails every comparison.
        ordinary = all(values.min() >= -_LARGEST and values.max() <= _LARGEST for values in (X, Y))
        if ordinary and (rows.w is None or (w.min() >= 0 and 0 < w.max() <= _LARGEST)):
            self.size += rows.size
            return True
        return False
