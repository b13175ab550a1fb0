"""Every pass over a sparse block, in terms of its products with dense matrices."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.blockwise import BlockwiseBackend
from gdaccel.backends.clusters import sparse_cluster_sums
from gdaccel.backends.portable import weigh
from gdaccel.backends.sparse.split import Split, full_columns, sampled_rows
from gdaccel.core.rows import Array, Floats, Integers, Rows, spans
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import (
    FLOAT64_ROUNDING,
    ClusterSums,
    ColumnSums,
    Gram,
    HeldOut,
    Projection,
    S,
    Scatter,
    Slope,
    merged,
)
from gdaccel.core.updates import Updates

# A block's sums have n rows, so it needs several times n entries to repay them.
_FEWEST_ENTRIES_PER_COLUMN = 8
# From this many directions, robust errors try a Gram matrix before products with every direction.
_FEWEST_SANDWICHED = 128
_CLUSTERED_ENTRIES = 1 << 22
_LARGEST_SANDWICH_ERROR = 1e-9


class SparseBackend(BlockwiseBackend):
    """`dense` is the same device's backend for dense blocks. A subclass multiplies, and moves blocks.

    A pass that is not defined here runs in its dense form, on a bounded number of rows at a time.
    """

    takes_sparse = True

    def __init__(self, dense: Any) -> None:
        self.dense, self.name, self.block_values = dense, dense.name, dense.block_values
        self.on_cpu, self.algebra = dense.on_cpu, dense.algebra

    def __repr__(self) -> str:
        return repr(self.dense)

    @property
    def xp(self) -> Any:
        return self.dense.xp

    @abstractmethod
    def multiply(self, X: SparseMatrix, dense: Array, *, transposed: bool = False) -> Array:
        """X · dense or Xᵀ · dense, in float64. Both are on the device, as is the result."""

    def for_block(self, X: Array) -> Any:
        return self if isinstance(X, SparseMatrix) else self.dense

    def describe(self) -> str:
        return str(self.dense.describe())

    def solve_unit_lower(self, matrix: Array, vector: Array) -> Array:
        return self.dense.solve_unit_lower(matrix, vector)

    def reduce(self, run: Callable[..., S], rows: Rows, block_rows: int, *arguments: Floats) -> S:
        def densified(xp: Any, block: Rows, *placed: Array) -> S:
            return run(xp, block._replace(X=block.X.toarray()), *placed)

        with self.scope():
            return super().reduce(densified, rows, block_rows, *arguments)

    def gather(self, rows: Rows, updates: Updates, span: slice) -> Rows:
        block = super().gather(rows, updates, span)
        return block._replace(X=block.X.toarray())

    def moments(self, rows: Rows, shift: Floats) -> ColumnSums:
        n, k = rows.X.shape[1], rows.Y.shape[1]
        with self.scope():
            split = self.split(rows, shift[:n])
        d, lazy, (_, sums, squares, longest) = (
            len(split.columns),
            split.sparse_shift,
            self.unshifted_sums(rows),
        )
        # The dense pass needs at least one column.
        values, dense_shift = (split.values, split.dense_shift) if d else (rows.Y, shift[n:])
        dense = self.dense.moments(rows._replace(X=values), np.append(dense_shift, shift[n:]))
        weight = dense.tally[0]
        squares = np.append(squares - lazy * (2 * sums - weight * lazy), dense.squares[-k:])
        sums = np.append(sums - weight * lazy, dense.sums[-k:])
        sums[split.columns], squares[split.columns] = dense.sums[:d], dense.squares[:d]
        return ColumnSums(dense.tally, sums, squares, longest)

    def unshifted_sums(self, rows: Rows) -> ColumnSums:
        """Of X alone, and with no tally."""
        xp, n = self.xp, rows.X.shape[1]

        def run(_: Split, block: Rows) -> ColumnSums:
            X, weights = block.X, weigh(block, xp.ones((block.size, 1)))
            squared = X.with_data(X.data.astype("float64") ** 2)
            sums, squares = (self.multiply(each, weights, transposed=True)[:, 0] for each in (X, squared))
            lengths = weights * (1 + self.multiply(squared, xp.ones((n, 1))))
            return ColumnSums(xp.zeros(3), sums, squares, lengths.max())

        return self.sum_blocks(run, rows, np.zeros(n), 1)

    def gram(self, rows: Rows, shift: Floats, *, rough: bool = False) -> Gram:
        xp, n = self.xp, rows.X.shape[1]

        def run(split: Split, block: Rows, shift: Array) -> Gram:
            Y = block.Y - shift[n:]
            V = xp.concatenate([xp.ones((block.size, 1)), block.X.toarray("float64") - shift[:n], Y], axis=1)
            products = self.transposed_times(split, weigh(block, V))
            squares = (weigh(block, Y) * Y).sum(axis=0)
            return Gram(portable.tally(xp, block), products, squares, xp.asarray(FLOAT64_ROUNDING))

        gram = self.sum_blocks(run, rows, shift[:n], rows.width, shift)
        square = gram.products[:, : n + 1]
        square[:] = (square + square.T) / 2
        return gram

    def project(self, rows: Rows, shift: Floats, directions: Floats) -> Projection:
        def run(split: Split, block: Rows, directions: Array) -> Projection:
            projected = self.times(split, directions[1:]) + directions[0]
            weighted = weigh(block, projected)
            return Projection(self.transposed_times(split, weighted), projected.T @ weighted)

        return self.sum_blocks(run, rows, shift, directions.shape[1], directions)

    def gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        return self.gradients(rows, shift, theta)

    def gradients(self, rows: Rows, shift: Floats, thetas: Floats, *, loss_only: bool = False) -> Slope:
        xp = self.xp

        def run(split: Split, block: Rows, thetas: Array) -> Slope:
            residual = self.residuals(split, block.Y, thetas)
            weighted, zeros = weigh(block, residual), xp.zeros(thetas.shape)
            products = zeros if loss_only else self.transposed_times(split, weighted)
            return Slope(portable.tally(xp, block), (weighted * residual).sum(axis=0), products, zeros)

        return self.sum_blocks(run, rows, shift, thetas.shape[1], thetas)

    def scatter(
        self, rows: Rows, shift: Floats, theta: Floats, basis: Floats, power: int, stand_in: float = 0.0
    ) -> Scatter:
        xp, weights = self.xp, np.empty((theta.shape[1], rows.size))
        tally, squares, saturated = np.zeros(3), np.zeros(theta.shape[1]), 0
        lengths = self.squared_lengths(rows, shift, basis) if power else np.zeros(rows.size)
        with self.scope():
            placed = self.to_device(theta)
            for span, split, block in self.blocks(rows, shift, theta.shape[1]):
                residual = self.residuals(split, block.Y, placed)
                weighted, own = weigh(block, residual), self.to_device(lengths[span, None])
                factors, full = portable.score_factors(xp, block, weighted, own, power, stand_in)
                weights[:, span] = self.to_host(factors**2).T
                tally += self.to_host(portable.tally(xp, block))
                squares += self.to_host((weighted * residual).sum(axis=0))
                saturated += int(full.sum())
        reweighted = (rows._replace(w=each if rows.on_host else self.to_device(each)) for each in weights)
        return Scatter(
            tally, squares, np.array([self._sandwich(each, shift, basis) for each in reweighted]), saturated
        )

    def cluster_sums(
        self, rows: Rows, shift: Floats, theta: Floats, codes: Integers, count: int
    ) -> ClusterSums:
        length = 1 + rows.X.row_length + np.count_nonzero(shift) + theta.shape[1]
        return merged(
            sparse_cluster_sums(rows.take(span).map(self.to_host), shift, theta, codes[span], count)
            for span in spans(0, rows.size, max(1, int(_CLUSTERED_ENTRIES / length)))
        )

    def squared_lengths(self, rows: Rows, shift: Floats, basis: Floats) -> Floats:
        """‖z · basis‖² of each row."""
        lengths = np.empty(rows.size)
        with self.scope():
            basis = self.to_device(np.ascontiguousarray(basis))
            for span, split, _ in self.blocks(rows, shift, basis.shape[1]):
                U = self.times(split, basis[1:])
                U += basis[0]
                U *= U
                lengths[span] = self.to_host(U.sum(axis=1))
        return lengths

    def _sandwich(self, rows: Rows, shift: Floats, basis: Floats) -> Floats:
        """Σ w uᵀu, where u = z · basis."""
        if basis.shape[1] >= _FEWEST_SANDWICHED:
            products = self.gram(rows._replace(Y=rows.Y[:][:, :1]), np.append(shift, 0.0)).products[:, :-1]
            outer = basis.T @ products @ basis
            # The basis may cancel what the Gram matrix has already rounded.
            error = FLOAT64_ROUNDING * products.diagonal() @ basis**2
            if (error <= _LARGEST_SANDWICH_ERROR * outer.diagonal().mean()).all():
                return np.asarray(outer)
        return np.asarray(self.project(rows, shift, basis).inner)

    def leave_one_out(
        self, rows: Rows, shift: Floats, basis: Floats, fitted: Floats, shrinkage: Floats
    ) -> HeldOut:
        def run(split: Split, block: Rows, basis: Array, *rest: Array) -> HeldOut:
            return portable.held_out((self.times(split, basis[1:]) + basis[0]).T, block, *rest)

        n, width = rows.X.shape[1], basis.shape[1] + shrinkage.shape[1] * fitted.shape[1]
        return self.sum_blocks(run, rows, shift[:n], width, basis, shift[n:], fitted, shrinkage)

    def predict(self, X: Array, theta: Floats) -> Array:
        with self.scope():
            result, placed = (
                (np if X.on_host else self.xp).empty((len(X), theta.shape[1])),
                self.to_device(theta),
            )
            for span in spans(0, len(X), self.sparse_block_rows(X, theta.shape[1])):
                part = self.multiply(self.to_device(X[span]), placed[1:]) + placed[0]
                result[span] = self.to_host(part) if X.on_host else part
        return result

    def times(self, split: Split, beta: Array) -> Array:
        """(x − shift) · β for each row."""
        sparse, dense = split.separate(beta)
        fitted = self.multiply(split.X, sparse)
        fitted -= split.sparse_shift @ sparse
        if len(dense):
            fitted += split.shifted_values() @ dense
        return fitted

    def transposed_times(self, split: Split, V: Array) -> Array:
        """Σ zᵀv, where z = [1, x − shift]."""
        sparse = self.multiply(split.X, V, transposed=True)
        dense = split.shifted_values().T @ V if len(split.columns) else sparse[:0]
        return split.assemble(self.xp, V.sum(axis=0), sparse, dense)

    def residuals(self, split: Split, Y: Array, thetas: Array) -> Array:
        """Column j of `thetas` goes with target j mod k."""
        if Y.shape[1] not in (1, thetas.shape[1]):
            Y = self.xp.tile(Y, thetas.shape[1] // Y.shape[1])
        # The intercept meets y first: when both are large, they cancel exactly.
        return self.times(split, thetas[1:]) + (thetas[0] - Y)

    def split(self, rows: Rows, shift: Floats) -> Split:
        """Where the rows are. The dense columns are found and copied once for a block and its weights."""
        X = rows.X

        def dense_part() -> tuple[Integers, Array]:
            sample = X[sampled_rows(len(X), None if rows.w is None else self.to_host(rows.w))]
            columns = full_columns(self.to_host(sample))
            return columns, self.dense_columns(X, columns) if len(columns) else X.xp.empty((len(X), 0))

        columns, values = (
            X.derived("dense columns", dense_part, key=rows.w)
            if shift.any()
            else (np.arange(0), X.xp.empty((len(X), 0)))
        )
        sparse_shift = shift.copy()
        sparse_shift[columns] = 0
        return Split(X, columns, values, shift[columns], sparse_shift)

    def dense_columns(self, X: SparseMatrix, columns: Integers) -> Array:
        return X.columns(columns).toarray("float64")

    def sparse_block_rows(self, X: SparseMatrix, width: int) -> int:
        """For a pass that holds `width` values for each row, and as many for each column."""
        values = max(self.block_values, X.shape[1] * max(width, _FEWEST_ENTRIES_PER_COLUMN))
        return max(1, int(values / (X.row_length + width)))

    def blocks(self, rows: Rows, shift: Floats, width: int) -> Iterator[tuple[slice, Split, Rows]]:
        """On the device."""
        whole = self.split(rows, shift)
        small = {
            name: self.to_device(getattr(whole, name)) for name in ("columns", "dense_shift", "sparse_shift")
        }
        for span in spans(0, rows.size, self.sparse_block_rows(rows.X, width + len(whole.columns))):
            block = rows.take(span).map(self.to_device)
            yield span, Split(X=block.X, values=self.to_device(whole.values[span]), **small), block

    def sum_blocks(
        self, run: Callable[..., S], rows: Rows, shift: Floats, width: int, *arguments: Floats
    ) -> S:
        """The merged results of run(split, block, *arguments), on the host."""
        with self.scope():
            placed = [self.to_device(np.ascontiguousarray(argument)) for argument in arguments]
            total: Any = merged(
                run(split, block, *placed) for _, split, block in self.blocks(rows, shift, width)
            )
            return total._make(map(self.to_host, total))
