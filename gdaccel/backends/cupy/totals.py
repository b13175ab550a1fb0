"""The second stage of every fused reduction."""

from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.layout import THREADS, parts_of
from gdaccel.core.rows import Array, Floats

TALLY_SIZE = 3


class Totals:
    """Compensated sums that stay on the device, so that blocks of rows follow each other with no wait."""

    def __init__(self, card: Card, width: int, columns_per_block: int = 8) -> None:
        self._kernel = card.kernel("total", THREADS=THREADS, LANES=columns_per_block)
        self._blocks = parts_of(width, columns_per_block)
        self._sums = card.xp.zeros((2, width))
        self.width = width

    def add(self, partials: Array) -> None:
        """Adds the rows of a contiguous (count, width) array."""
        self._kernel((self._blocks,), partials, len(partials), self.width, self._sums)

    def fetch(self) -> Floats:
        """The high parts and the low parts, on the host."""
        return self._sums.get()

    def rounded(self) -> Array:
        """The high parts alone, on the device."""
        return self._sums[0]
