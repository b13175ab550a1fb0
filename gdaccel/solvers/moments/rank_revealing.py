"""Factors the covariance of dependent or nearly dependent columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense, rank
from gdaccel.solvers.moments.cholesky import by_penalty
from gdaccel.solvers.moments.whitening import Factorisation, Whitening

_FEWEST_PROJECTED = 64
_MOST_MAGNIFIED = 1e8
_MOST_LIFTED_ROOT_CONDITION = 1e5


@dataclass(frozen=True, eq=False)
class RankRevealing(Factorisation):
    """By QR of an accurate root, for everything else."""

    triangle: Floats  # the root's kept rows, with each column over its rounding
    order: Integers  # of the triangle's columns

    @cached_property
    def any_unpenalised(self) -> Whitening:
        """It leaves the dependent columns at zero, which spares finding the smallest solution."""
        return self._widened(Whitening(self._basic_basis, self._root, np.inf))

    def _whitening(self, l2: float) -> Whitening:
        if (lifted := by_penalty(self.moments, self.columns, l2)) is not None:
            # An R factor's own rounding breaks exact dependences, and it may have no rows to refine against.
            whitening = lifted._whitening(l2)
            if self.moments.root is None or whitening.condition < _MOST_LIFTED_ROOT_CONDITION:
                return whitening
        if not l2 and (projected := self._by_projection()) is not None:
            return projected
        space = self._space
        stacked = self._root if space is None else self._root @ space
        stacked = np.concatenate([stacked, l2**0.5 * np.eye(self.rank)]) if l2 else stacked
        lengths = np.linalg.norm(stacked, axis=0)
        triangle = qr(stacked / lengths, mode="r", check_finite=False)[0][: self.rank]
        basis, root = dense.inverse(triangle) / lengths[:, None], triangle * lengths
        if space is not None:
            basis, root = space @ basis, root @ space.T
        return self._with_condition(basis, root)

    def _by_projection(self) -> Whitening | None:
        """Takes the null directions out of any solution. With few of those, that is far quicker than a QR."""
        n, scale = len(self.columns), self.moments.deviation[self.columns]
        if n < _FEWEST_PROJECTED or not 0 < 8 * (n - self.rank) < n or self.moments.is_wide:
            return None
        basis, leading, dependent = self._basic_basis, self.order[: self.rank], self.order[self.rank :]
        relations = basis[leading] @ self._root[:, dependent]
        null = np.zeros((n, len(dependent)))
        null[leading], null[dependent] = -relations, np.eye(len(dependent))
        # The projection mixes the columns' rounding, so they must be of like size and well determined.
        mixing = max(scale.max() / scale.min(), (scale[dependent].max() / scale.min()) ** 2)
        if np.linalg.norm(basis * scale[:, None]) * mixing > _MOST_MAGNIFIED:
            return None
        null = qr(null, mode="economic", check_finite=False)[0]
        return self._with_condition(basis - null @ (null.T @ basis), self._root)

    def _with_condition(self, basis: Floats, root: Floats) -> Whitening:
        scale = self.moments.deviation[self.columns, None]
        return Whitening(basis, root, float(np.linalg.norm(basis * scale) ** 2 * len(scale)))

    @cached_property
    def _basic_basis(self) -> Floats:
        basis, leading = np.zeros(self._root.shape[::-1]), self.order[: self.rank]
        basis[leading] = dense.inverse(self.triangle[:, : self.rank]) / self._noise[leading, None]
        return basis

    @cached_property
    def _noise(self) -> Floats:
        return self.moments.noise[self.columns]

    @cached_property
    def _root(self) -> Floats:
        """Of the covariance."""
        return self.triangle[:, np.argsort(self.order)] * self._noise

    @cached_property
    def _space(self) -> Floats | None:
        """An orthonormal basis of the kept directions; None for all of them."""
        return (
            None if self.rank == len(self.columns) else rank.row_space(self.triangle, self.order, self._noise)
        )
