"""The seams: backends own passes over rows, sources own where rows come from, solvers own every decision."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from gdaccel.core.batched import BatchedPasses
from gdaccel.core.encoding import Encoding
from gdaccel.core.pickling import tagged
from gdaccel.core.rows import Array, Floats, Integers, Rows
from gdaccel.core.sums import ClusterSums, ColumnSums, Gram, HeldOut, Projection, S, Scatter, Slope
from gdaccel.core.updates import Epochs, Updates

State = TypeVar("State")
# The `precision` of a column that is stored without rounding. Not zero, so that a constant stays one.
EXACT = 2.0**-70


class Algebra(Protocol):
    """Takes and returns matrices on the host, and works on a card."""

    smallest: int  # the order from which that pays

    def cholesky(self, symmetric: Floats) -> Floats | None:
        """The upper factor; None if there is none."""

    def inverse(self, triangle: Floats) -> Floats:
        """Of an upper triangle."""


class Backend(Protocol):
    """Passes take rows on the host or on this backend's device, and return host float64.

    θ is (n + 1, k), with the intercept's row first. A `shift` covers [x, y] for `moments`, `gram`
    and `leave_one_out`, and x alone for the other passes. It is subtracted before anything is multiplied.
    """

    name: str
    autodiff: bool
    on_cpu: bool  # whether passes run on the host's own cores
    algebra: Algebra | None
    takes_sparse: bool

    def describe(self) -> str:
        """The library's version and the device, for people."""

    def scope(self) -> AbstractContextManager[None]:
        """The library's settings under which to index or compute on this backend's arrays."""

    def for_block(self, X: Array) -> "Backend":
        """The backend, on this same device, whose passes read a dense X or a `SparseMatrix`, as X is."""

    def adopt(self, array: Array) -> Array:
        """Another library's array as one that this backend reads, with no copy where the devices agree."""

    def to_host(self, array: Array) -> Array:
        """A NumPy array with the same values."""

    def to_device(self, array: Array) -> Array:
        """This backend's own array with the same values."""

    def as_column(self, vector: Array) -> Array:
        """(m, 1), with no copy where the library allows."""

    def resident(self, rows: Rows, *, random_access: bool) -> Rows:
        """The rows as they are best kept for many passes: moved or reordered once, where that fits."""

    def batched(self, features: int) -> BatchedPasses:
        """The passes for many small fits."""

    def moments(self, rows: Rows, shift: Floats) -> ColumnSums: ...

    def gram(self, rows: Rows, shift: Floats, *, rough: bool = False) -> Gram:
        """`rough` allows float32 or fixed-point products, where they save more than a pass takes."""

    def sketch(self, rows: Rows, shift: Floats, depth: int, *, rough: bool = False) -> Gram:
        """The `gram` of buckets that each add about `depth` of the rows ±√w [x − shift, 1, y − shift].

        So the constant is one more feature, the last. `core.buckets` deals the rows.
        """

    def project(self, rows: Rows, shift: Floats, directions: Floats) -> Projection: ...

    def gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        """In float64 arithmetic, whatever the rows' dtype."""

    def gradients(self, rows: Rows, shift: Floats, thetas: Floats, *, loss_only: bool = False) -> Slope:
        """At several θ, side by side: column j of `thetas` goes with target j mod k.

        `loss_only` allows zeros for the products with x.
        """

    def extended_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        """`gradient` in at least the precision of NumPy's long double."""

    def doubled_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        """`gradient` in doubled precision."""

    def scatter(
        self, rows: Rows, shift: Floats, theta: Floats, basis: Floats, power: int, stand_in: float = 0.0
    ) -> Scatter:
        """`basis` is (n + 1, d). If `power` is not 0, a saturated row adds stand_in · w uᵀu instead."""

    def cluster_sums(
        self, rows: Rows, shift: Floats, theta: Floats, codes: Integers, count: int
    ) -> ClusterSums:
        """`codes`, on the host, gives each row's cluster, of `count`. A shift fills in a sparse column."""

    def leave_one_out(
        self, rows: Rows, shift: Floats, basis: Floats, fitted: Floats, shrinkage: Floats
    ) -> HeldOut:
        """u = z · basis has Σ w uᵀu = I, and u · fitted is the unpenalised fit of y − shift.

        Each column of `shrinkage` (d, penalties) is the share of `fitted` that one penalty takes away.
        """

    def sweep_rows(self, rows: Rows) -> int:
        """How many rows to give one `sweep`, so that its rates stay small and Ctrl-C is heard."""

    def sweep(self, rows: Rows, updates: Updates, theta: Floats) -> Floats:
        """θ after the updates."""

    def sweep_epochs(self, rows: Rows, epochs: Epochs, theta: Floats) -> Floats:
        """θ after each epoch: (epochs, n + 1, k)."""

    def predict(self, X: Array, theta: Floats) -> Array:
        """Xβ + b, (m, k), on the host if X is and on the device otherwise."""

    def predict_float32(self, X: Array, theta: Floats) -> Array:
        """`predict`, with each value rounded to float32."""


@tagged
@dataclass(frozen=True, eq=False)
class Schema:
    """What is known of a source's columns before its rows are read."""

    features: int
    targets: int
    flat_target: bool  # y was 1-D, so results drop their target axis
    weighted: bool
    precision: Floats  # each feature's storage epsilon
    feature_names: tuple[str, ...] | None = None
    encoding: Encoding | None = None  # how a file's columns became the features
    target_names: tuple[str, ...] | None = None  # of a frame of several targets
    partial: bool = False  # these are only some of the rows, so a column may be tiny here and not overall
    row_length: float | None = None  # the mean number of entries in a row, if X is sparse
    float32_target: bool = False

    @property
    def sparse(self) -> bool:
        return self.row_length is not None


class Source(Protocol):
    """Rows that can be read any number of times, a block at a time. No block is empty."""

    @property
    def backend(self) -> Backend: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def size(self) -> int | None:
        """The number of rows; None until a first pass has counted them."""

    def sample(self, size: int) -> Rows:
        """About this many rows on the host, cheaply. They need not be typical."""

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        """The merged result of `reduce` over all blocks."""

    def fold(
        self,
        step: Callable[[Backend, Rows, State], State],
        state: State,
        rng: np.random.Generator | None = None,
    ) -> State:
        """Threads `state` through the blocks: in their own order, or in one drawn from `rng`."""

    def resident(self, *, random_access: bool) -> "Source":
        """The same rows, prepared for many passes."""
