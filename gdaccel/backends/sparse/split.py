"""Subtracts a shift from sparse rows without filling them in, and without losing digits.

(x − shift)·β = x·β − shift·β cancels when a column's mean is far larger than its spread. A column that is
zero in a share q of the rows, by weight, has mean² ≤ variance / q, so only nearly full columns can cancel.
Those are copied out and shifted value by value. The shift of the others is applied to the sums.
"""

from typing import Any, NamedTuple

import numpy as np

from gdaccel.core.rows import Array, Floats, Integers
from gdaccel.core.sparse import SparseMatrix

# A column that fills 95% of the rows is missed once in 10¹³ draws.
_SAMPLED_ROWS = 128
_FULL_SHARE = 0.75


class Split(NamedTuple):
    """x − shift, as some dense columns and the rest of a sparse block. All arrays are in one place."""

    X: SparseMatrix  # its entries in the dense columns are to be ignored
    columns: Array  # the dense ones: (d,)
    values: Array  # of the dense columns, not yet shifted: (m, d)
    dense_shift: Array  # (d,)
    sparse_shift: Array  # (n,), with zeros for the dense columns

    def take(self, span: slice) -> "Split":
        return self._replace(X=self.X[span], values=self.values[span])

    def shifted_values(self) -> Array:
        return self.values - self.dense_shift

    def separate(self, beta: Array) -> tuple[Array, Array]:
        """β with zeros for the dense columns, and the rows of β that belong to those."""
        sparse = beta.copy()
        sparse[self.columns] = 0
        return sparse, beta[self.columns]

    def assemble(self, xp: Any, total: Array, sparse: Array, dense: Array) -> Array:
        """Σ zᵀv, (n + 1, k), from Σ v, Σ xᵀv and the shifted dense columns' own sums."""
        products = xp.concatenate([total[None], sparse - self.sparse_shift[:, None] * total])
        products[self.columns + 1] = dense
        return products


def sampled_rows(m: int, weights: Floats | None) -> Integers:
    """Rows drawn in proportion to their weights, the same ones each time."""
    draws = np.random.default_rng(0).random(_SAMPLED_ROWS)
    if weights is None:
        return (draws * m).astype(np.int64) if m > _SAMPLED_ROWS else np.arange(m)
    totals = np.cumsum(weights, dtype=np.float64)
    # Bad weights draw any rows, and show in the pass's sums.
    return np.minimum(np.searchsorted(totals, draws * totals[-1], side="right"), m - 1)


def full_columns(sample: SparseMatrix) -> Integers:
    """Those that are non-zero in most rows of this block on the host."""
    columns, counts = np.unique(sample.indices[sample.data != 0], return_counts=True)
    return columns[counts >= _FULL_SHARE * len(sample)].astype(np.int64)
