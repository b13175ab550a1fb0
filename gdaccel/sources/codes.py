"""The number of each row's label, worked out a slice at a time so that no array of them need be kept."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Integers, spans

BLOCK_ROWS = 1 << 16


class Codes(Protocol):
    """A plain array of integers is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Integers: ...


@dataclass(frozen=True, eq=False)
class SortedCodes:
    """The rows from bounds[c] up to bounds[c + 1] have the code c."""

    bounds: Integers

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __getitem__(self, rows: slice) -> Integers:
        start, stop, _ = rows.indices(len(self))
        first, last = np.searchsorted(self.bounds, start, "right") - 1, np.searchsorted(self.bounds, stop)
        return np.repeat(np.arange(first, last), np.diff(self.bounds[first : last + 1].clip(start, stop)))


@dataclass(frozen=True, eq=False)
class MappedCodes:
    """A row's code is lookup[key − least], or with no `lookup`, key − least."""

    keys: NDArray[np.integer[Any]]
    least: int
    lookup: Integers | None

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice) -> Integers:
        keys = self.keys[rows].astype(np.int64, copy=False)
        keys = keys - self.least if self.least else keys
        return keys if self.lookup is None else self.lookup.take(keys)


def ascending_bounds(values: Codes | NDArray[Any]) -> Integers | None:
    """Where each run of equal values starts, and the last one ends; None unless the runs ascend."""
    if isinstance(values, SortedCodes):
        return values.bounds
    bounds = [np.zeros(1, dtype=np.int64)]
    for span in spans(1, len(values), BLOCK_ROWS):
        block = values[span.start - 1 : span.stop]
        changes = np.flatnonzero(block[1:] != block[:-1])
        if not (block[changes + 1] > block[changes]).all():
            return None
        bounds.append(span.start + changes)
    return np.append(np.concatenate(bounds), len(values))
