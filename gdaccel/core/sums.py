"""What the passes return. Each merges with its like, so threads, blocks and workers combine the same way.

Below, z = [1, x − shift] is a shifted row, and r = z·θ − y its residual. All arrays are float64.
Every `tally` is [Σ w, the count of positive weights, the count of negative ones].
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple, Protocol, Self, TypeVar

from gdaccel.core.doubled import two_sum
from gdaccel.core.rows import Array


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


S = TypeVar("S", bound=Mergeable)


def merged(parts: Iterable[S]) -> S:
    return reduce(lambda total, part: total.merge(part), parts)


def _larger(a: Array, b: Array) -> Array:
    return a + (b > a) * (b - a)


class ColumnSums(NamedTuple):
    tally: Array
    sums: Array  # Σ w ([x, y] − shift): (n + k,)
    squares: Array  # Σ w ([x, y] − shift)²: (n + k,)
    longest: Array  # the largest w ‖[1, x]‖², unshifted

    def merge(self, other: "ColumnSums") -> "ColumnSums":
        return ColumnSums(
            self.tally + other.tally,
            self.sums + other.sums,
            self.squares + other.squares,
            _larger(self.longest, other.longest),
        )


class Gram(NamedTuple):
    tally: Array
    products: Array  # Σ w zᵀ [z, y − shift]: (n + 1, n + 1 + k)
    target_squares: Array  # Σ w (y − shift)²: (k,)
    rounding: Array  # the relative error to expect in the products; float32's is FLOAT32_ROUNDING or more

    def merge(self, other: "Gram") -> "Gram":
        return Gram(
            self.tally + other.tally,
            self.products + other.products,
            self.target_squares + other.target_squares,
            _larger(self.rounding, other.rounding),
        )


class CompensatedGram(Gram):
    """Its blocks were added up in doubled precision, so `rounding` holds for any number of rows."""


# Within a block of rows. Passes keep their running sums short, so that these hold even on sorted or
# repeated rows, where every addition rounds the same way.
FLOAT64_ROUNDING = 1e-14
FLOAT32_ROUNDING = 2e-6


class Projection(NamedTuple):
    """Cross-products of e = z · directions, which is formed row by row and so does not cancel."""

    outer: Array  # Σ w zᵀ e: (n + 1, d)
    inner: Array  # Σ w eᵀ e: (d, d)

    def merge(self, other: "Projection") -> "Projection":
        return Projection(self.outer + other.outer, self.inner + other.inner)


class Scatter(NamedTuple):
    """The middle of a robust covariance, in the coordinates u = z · basis. A row's leverage h is w ‖u‖²."""

    tally: Array
    squares: Array  # Σ w r²: (k,)
    outer: Array  # Σ (w r)² uᵀu / (1 − h)^power: (k, d, d)
    saturated: Array  # how many rows had a leverage of 1, and so were left out of `outer`

    def merge(self, other: "Scatter") -> "Scatter":
        return Scatter(*(own + others for own, others in zip(self, other, strict=True)))


class ClusterSums(NamedTuple):
    tally: Array
    squares: Array  # Σ w r²: (k,)
    scores: Array  # for each target, Σ w r z of each cluster: (clusters, n + 1); SciPy's CSR for sparse rows

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        scores = [own + others for own, others in zip(self.scores, other.scores, strict=True)]
        return ClusterSums(self.tally + other.tally, self.squares + other.squares, scores)

    def add_at(self, members: slice | Array, part: "ClusterSums") -> None:
        """In place, for dense sums on the host. `part` has only these clusters."""
        self.tally[:] += part.tally
        self.squares[:] += part.squares
        for total, scores in zip(self.scores, part.scores, strict=True):
            total[members] += scores


# A leverage this near 1 is 1, and dividing by 1 − h would only magnify the residual's rounding.
SATURATED = 1e-8


class HeldOut(NamedTuple):
    squares: Array  # Σ w e², where e is a row's residual under the fit to all the others: (penalties, k)

    def merge(self, other: "HeldOut") -> "HeldOut":
        return HeldOut(self.squares + other.squares)


class Slope(NamedTuple):
    tally: Array
    squares: Array  # Σ w r²: (k,)
    products: Array  # Σ w zᵀ r: (n + 1, k)
    low: Array  # what rounding took from `products`; rounding block by block would spoil refinement

    def merge(self, other: "Slope") -> "Slope":
        products, lost = two_sum(self.products, other.products)
        return Slope(
            self.tally + other.tally, self.squares + other.squares, products, self.low + other.low + lost
        )
