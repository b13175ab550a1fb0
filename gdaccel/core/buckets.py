"""Which rows a sketch adds together, and with which signs. It is the same on every backend."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Integers

# In fewer buckets, a short block's rare values would too often share one.
_FEWEST_BUCKETS = 64


class Buckets(NamedTuple):
    """The rows are cut into stripes of `size`. Bucket b takes row (b + turn) mod size of each stripe.

    Two rows share a bucket with a chance of at most 1 / size, as under a hash, yet every pass reads long
    runs of rows and no two threads write to one bucket.
    """

    rows: int
    size: int
    turns: Integers  # one for each stripe
    signs: NDArray[np.int8]  # one for each row

    @classmethod
    def deal(cls, rows: int, depth: int) -> "Buckets":
        size, rng = max(-(-rows // depth), min(rows, _FEWEST_BUCKETS)), np.random.default_rng(rows)
        bits = np.unpackbits(np.frombuffer(rng.bytes(-(-rows // 8)), dtype=np.uint8), count=rows)
        return cls(rows, size, rng.integers(size, size=-(-rows // size)), 1 - 2 * bits.view(np.int8))

    def members(self, buckets: Integers) -> tuple[Integers, NDArray[np.int8]]:
        """Row numbers and their signs, (buckets, stripes). Past the last row or bucket, the sign is 0."""
        rows = (buckets[:, None] + self.turns) % self.size + np.arange(0, self.rows, self.size)
        present = (rows < self.rows) & (buckets[:, None] < self.size)
        rows *= present
        return rows, self.signs[rows] * present
