"""A run of sequential descent updates, described by arrays so that a backend needs no policy."""

from collections.abc import Iterator
from typing import NamedTuple

from gdaccel.core.order import RowOrder
from gdaccel.core.rows import Floats, Integers


class Updates(NamedTuple):
    """For each batch B of consecutive positions in `span` (the last may be short):

        θ ← θ − rate · (weight_scale · Σ_B w zᵀ(z·θ − y) / |B| + decay ∘ θ)

    where z = [constant, x]. With a `shift`, z = [constant, (x − shift) · basis] instead; a 1-D basis
    stands for a diagonal one. With a `deflation` V as well, whose columns are orthogonal, that product is
    multiplied by I − V Vᵀ.
    """

    order: RowOrder
    span: slice
    batch_size: int
    rates: Floats  # one for each batch; a constant rate has stride 0
    decay: Floats  # shaped as θ
    constant: float  # 1 with an intercept, 0 without
    weight_scale: float
    shift: Floats | None = None
    basis: Floats | None = None
    deflation: Floats | None = None

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)

    def part(self, span: slice) -> "Updates":
        """The updates at these positions, which must start at a batch's first."""
        first = (span.start - self.span.start) // self.batch_size
        count = -((span.start - span.stop) // self.batch_size)
        return self._replace(span=span, rates=self.rates[first : first + count])


class Epochs(NamedTuple):
    """Several whole epochs over few rows. Each is `first`, with its own row of `orders` and of `rates`."""

    first: Updates  # with no `basis`
    orders: Integers  # (epochs, m)
    rates: Floats  # (epochs, batches)

    def each(self) -> Iterator[Updates]:
        for listed, rates in zip(self.orders, self.rates, strict=True):
            yield self.first._replace(order=self.first.order._replace(listed=listed), rates=rates)
