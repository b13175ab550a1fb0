"""A complete backend made of the portable passes, run a bounded block of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.batched.passes import PortablePasses
from gdaccel.backends.clusters import compacted, sum_by_code
from gdaccel.core.batched import BatchedPasses
from gdaccel.core.buckets import Buckets
from gdaccel.core.protocols import Algebra
from gdaccel.core.rows import Array, Floats, Integers, Rows, is_on_host, spans
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import ClusterSums, ColumnSums, Gram, HeldOut, Projection, S, Scatter, Slope, merged
from gdaccel.core.updates import Epochs, Updates

# The doubled pass holds about this many temporaries for each value and target.
_DOUBLED_TEMPORARIES = 8
# Fewer rows than this starve a matrix product, and its n × n result is the larger array anyway.
_FEWEST_GRAM_ROWS = 1024
# A smaller block spends its time on setting up SciPy's product.
_CLUSTERED_VALUES = 1 << 18
CHAINED_ROWS = 128


class BlockwiseBackend(ABC):
    """Subclasses say how arrays move, and override a pass where a fused version measures faster."""

    name: str
    autodiff = False
    on_cpu = True
    algebra: Algebra | None = None
    takes_sparse = False  # a subclass that does has its own `sparse`
    block_values: int  # how many values of [1, X, Y] make a block

    @property
    @abstractmethod
    def xp(self) -> Any: ...

    @abstractmethod
    def adopt(self, array: Array) -> Array: ...

    @abstractmethod
    def to_host(self, array: Array) -> Array: ...

    @abstractmethod
    def to_device(self, array: Array) -> Array: ...

    @abstractmethod
    def resident(self, rows: Rows, *, random_access: bool) -> Rows: ...

    @abstractmethod
    def solve_unit_lower(self, matrix: Array, vector: Array) -> Array: ...

    def scope(self) -> AbstractContextManager[None]:
        return nullcontext()

    def for_block(self, X: Array) -> Any:
        return self.sparse if isinstance(X, SparseMatrix) else self

    @property
    def sparse(self) -> "BlockwiseBackend":
        """The passes over sparse blocks."""
        raise TypeError(
            f'X is sparse, which the {self.name} backend does not take; use backend="numpy" or "cupy"'
        )

    def as_column(self, vector: Array) -> Array:
        return vector[:, None]

    def batched(self, features: int) -> BatchedPasses:
        return PortablePasses(self.xp, self.to_device, self.to_host, features)

    def moments(self, rows: Rows, shift: Floats) -> ColumnSums:
        return self.reduce(portable.moments, rows, self.block_rows(rows), shift)

    def gram(self, rows: Rows, shift: Floats, *, rough: bool = False) -> Gram:
        return self.reduce(portable.gram, rows, max(self.block_rows(rows), _FEWEST_GRAM_ROWS), shift)

    def sketch(self, rows: Rows, shift: Floats, depth: int, *, rough: bool = False) -> Gram:
        buckets, n = Buckets.deal(rows.size, depth), rows.X.shape[1]
        size = min(buckets.size, max(1, self.block_rows(rows) // len(buckets.turns)))
        together = size * -(-max(_FEWEST_GRAM_ROWS, 2 * n) // size)

        def of_buckets(span: slice) -> Gram:
            # Each part has the same shape, so that it is compiled only once.
            members = (
                buckets.members(first + np.arange(size)) for first in range(span.start, span.stop, size)
            )
            sums = self.xp.concatenate([self.bucket_sums(rows, placed, *each) for each in members])
            own = Rows(sums[:, : n + 1], sums[:, n + 1 :])
            return self.gram(own, np.zeros(len(shift) + 1), rough=rough)

        with self.scope():
            placed = self.to_device(shift)
            return merged(map(of_buckets, spans(0, buckets.size, together)))

    def bucket_sums(self, rows: Rows, shift: Array, members: Integers, signs: Array) -> Array:
        block = rows.take(members.ravel() if rows.on_host else self.to_device(members.ravel()))
        return portable.bucket_sums(self.xp, block.map(self.to_device), shift, self.to_device(signs))

    def project(self, rows: Rows, shift: Floats, directions: Floats) -> Projection:
        size = max(self.block_rows(rows), min(directions.shape[1], _FEWEST_GRAM_ROWS))
        return self.reduce(portable.project, rows, size, shift, directions)

    def gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        return self.reduce(portable.gradient, rows, self.block_rows(rows), shift, theta)

    def gradients(self, rows: Rows, shift: Floats, thetas: Floats, *, loss_only: bool = False) -> Slope:
        if thetas.shape[1] == rows.Y.shape[1]:
            return self.gradient(rows, shift, thetas)
        separate = np.split(thetas, thetas.shape[1] // rows.Y.shape[1], axis=1)
        tallies, *sums = zip(*(self.gradient(rows, shift, theta) for theta in separate), strict=True)
        return Slope(tallies[0], *(np.concatenate(parts, axis=-1) for parts in sums))

    def extended_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        return self.doubled_gradient(rows, shift, theta)

    def doubled_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        size = max(1, self.block_values // (theta.size * _DOUBLED_TEMPORARIES))
        return self.reduce(portable.doubled_gradient, rows, size, shift, theta)

    def scatter(
        self, rows: Rows, shift: Floats, theta: Floats, basis: Floats, power: int, stand_in: float = 0.0
    ) -> Scatter:
        size = max(self.block_rows(rows), min(basis.shape[1], _FEWEST_GRAM_ROWS))
        settings = np.full(1, float(power)), np.full(1, stand_in)
        return self.reduce(portable.scatter, rows, size, shift, theta, basis, *settings)

    def cluster_sums(
        self, rows: Rows, shift: Floats, theta: Floats, codes: Integers, count: int
    ) -> ClusterSums:
        k = theta.shape[1]
        total = ClusterSums(np.zeros(3), np.zeros(k), np.zeros((k, count, len(theta))))
        with self.scope():
            for span in spans(0, rows.size, max(1, max(self.block_values, _CLUSTERED_VALUES) // rows.width)):
                members, own, size = compacted(codes[span], count)
                total.add_at(members, self.block_cluster_sums(rows.take(span), shift, theta, own, size))
        return total

    def block_cluster_sums(
        self, rows: Rows, shift: Floats, theta: Floats, codes: Integers, count: int
    ) -> ClusterSums:
        """By default on the host, since array libraries share no way to add at an index."""
        return portable.cluster_sums(
            np, rows.map(self.to_host), shift, theta, partial(sum_by_code, codes, count)
        )

    def leave_one_out(
        self, rows: Rows, shift: Floats, basis: Floats, fitted: Floats, shrinkage: Floats
    ) -> HeldOut:
        width = rows.width + shrinkage.shape[1] * fitted.shape[1]
        size = max(self.block_values // width, min(basis.shape[1], _FEWEST_GRAM_ROWS))
        return self.reduce(portable.leave_one_out, rows, size, shift, basis, fitted, shrinkage)

    def predict(self, X: Array, theta: Floats) -> Array:
        on_host, theta = is_on_host(X), self.to_device(theta)
        result = (np if on_host else self.xp).empty((X.shape[0], theta.shape[1]))
        for span in spans(0, X.shape[0], max(1, self.block_values // sum(theta.shape))):
            part = portable.predict(self.xp, self.to_device(X[span]), theta)
            result[span] = self.to_host(part) if on_host else part
        return result

    def predict_float32(self, X: Array, theta: Floats) -> Array:
        result = self.predict(X, theta)
        with self.scope():
            return result.astype(np.float32)

    def sweep_rows(self, rows: Rows) -> int:
        return 16 * self.block_rows(rows)

    def sweep(self, rows: Rows, updates: Updates, theta: Floats) -> Floats:
        block, batch = self.block_rows(rows), updates.batch_size
        updates, theta = self.placed(updates), self.to_device(theta)
        for span in spans(updates.span.start, updates.span.stop, max(batch, block - block % batch)):
            apply = self.sweep_block if batch <= block else self._update_in_blocks
            theta = apply(rows, updates.part(span), theta)
        return self.to_host(theta)

    def sweep_epochs(self, rows: Rows, epochs: Epochs, theta: Floats) -> Floats:
        return np.array([theta := self.sweep(rows, updates, theta) for updates in epochs.each()])

    def block_rows(self, rows: Rows) -> int:
        return max(1, self.block_values // rows.width)

    def reduce(self, run: Callable[..., S], rows: Rows, block_rows: int, *arguments: Floats) -> S:
        """The merged results of a portable pass over blocks of rows, on the host."""
        placed = [self.to_device(argument) for argument in arguments]
        total: Any = merged(
            run(self.xp, block.map(self.to_device), *placed) for block in rows.blocks(block_rows)
        )
        return total._make(map(self.to_host, total))

    def placed(self, updates: Updates) -> Updates:
        """The updates with their shift and basis on the device."""
        if updates.basis is None:
            return updates
        deflation = None if updates.deflation is None else self.to_device(updates.deflation)
        shift, basis = self.to_device(updates.shift), self.to_device(updates.basis)
        return updates._replace(shift=shift, basis=basis, deflation=deflation)

    def gather(self, rows: Rows, updates: Updates, span: slice) -> Rows:
        """The rows at these positions of the epoch, on the device."""
        which = (
            span
            if updates.order.sampling == "cyclic"
            else updates.order.rows(np if rows.on_host else self.xp, span)
        )
        return rows.take(which).map(self.to_device)

    def sweep_block(self, rows: Rows, updates: Updates, theta: Array) -> Array:
        """θ, on the device, after updates whose rows fit in one block."""
        xp, batch = self.xp, updates.batch_size
        Z, Y, shares = self._terms(rows, updates, updates.span)
        rates, decay = self.to_device(updates.rates), self.to_device(updates.decay)
        if not can_chain(updates):
            for rate, span in zip(rates, spans(0, updates.size, batch), strict=True):
                theta = theta - rate * (
                    portable.batch_gradient(Z[span], Y[span], shares[span], theta) + decay * theta
                )
            return theta
        theta = theta.copy()
        for span in spans(0, updates.size, CHAINED_ROWS - CHAINED_ROWS % batch):
            batches = xp.arange(span.stop - span.start) // batch
            own_rates = rates[span.start // batch : -(-span.stop // batch)]
            for j in range(theta.shape[1]):
                theta[:, j] = portable.chained_updates(
                    xp, self.solve_unit_lower, Z[span], Y[span, j], shares[span],
                    batches, own_rates, decay[:, j], theta[:, j],
                )  # fmt: skip
        return theta

    def span_gradient(self, rows: Rows, updates: Updates, span: slice, theta: Array) -> Array:
        """The part of a batch's gradient that comes from these positions, on the device."""
        return portable.batch_gradient(*self._terms(rows, updates, span), theta)

    def _update_in_blocks(self, rows: Rows, updates: Updates, theta: Array) -> Array:
        parts = spans(updates.span.start, updates.span.stop, self.block_rows(rows))
        gradient = sum(self.span_gradient(rows, updates, span, theta) for span in parts)
        return theta - float(updates.rates[0]) * (gradient + self.to_device(updates.decay) * theta)

    def _terms(self, rows: Rows, updates: Updates, span: slice) -> tuple[Array, Array, Array]:
        block = self.gather(rows, updates, span)
        Z = portable.design(
            self.xp, block.X, updates.constant, updates.shift, updates.basis, updates.deflation
        )
        shares = self.to_device(row_shares(updates, span))
        return Z, block.Y, shares if block.w is None else shares * block.w


def row_shares(updates: Updates, span: slice) -> Floats:
    """weight_scale / |B| for the rows at these positions."""
    shares = np.full(span.stop - span.start, updates.weight_scale / updates.batch_size)
    if short := updates.size % updates.batch_size:
        shares[max(0, updates.span.stop - short - span.start) :] = updates.weight_scale / short
    return shares


def can_chain(updates: Updates) -> bool:
    """Whether `portable.chained_updates` is safe here, and faster than a step for each batch."""
    return updates.batch_size <= CHAINED_ROWS // 8 and float(updates.rates.max() * updates.decay.max()) < 0.9
