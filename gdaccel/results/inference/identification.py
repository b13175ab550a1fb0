"""What the data determines when the features are dependent."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import lapack

from gdaccel.core.rows import Floats, Integers
from gdaccel.results.inference.statistics import Statistics
from gdaccel.solvers.moments.moments import EPS

# How far above its expected rounding a quantity must be to count as real.
MARGIN = 64
_solve = partial(linalg.solve_triangular, check_finite=False)


@dataclass(frozen=True, eq=False)
class Identification:
    """Only dependent features cost a factorisation: one LU of the inverse root, with unit rows."""

    statistics: Statistics

    @property
    def identified(self) -> NDArray[np.bool_]:
        """For [intercept, β]: whether every change that keeps the fitted values keeps that entry."""
        statistics, (n, rank) = self.statistics, self.statistics.basis.shape
        if rank == n:
            return np.ones(n + 1, dtype=bool)
        null = self.null_space
        moves_intercept = abs(statistics.mean @ null) > MARGIN * statistics.noise @ abs(null)
        is_tied = moves_intercept.any() or statistics.mean[self.constant].any()
        return np.append(not is_tied, ~(null.any(axis=1) | self.constant))

    @cached_property
    def constant(self) -> NDArray[np.bool_]:
        """The features that do not vary."""
        return self.lengths == 0

    @cached_property
    def lengths(self) -> Floats:
        """Of the inverse root's rows. Dividing by them takes the features' units away."""
        return np.sqrt(np.einsum("ij,ij->i", self.statistics.basis, self.statistics.basis))

    @cached_property
    def null_space(self) -> Floats:
        """Columns that span the changes to the varying features' β that keep the fitted values."""
        varied, rank = ~self.constant, self.statistics.basis.shape[1]
        changes = np.zeros((len(varied), np.count_nonzero(varied) - rank))
        if changes.size:
            factors, order, reciprocal_condition = self._lu
            square, rest = factors[:rank], factors[rank:]
            null = np.empty((len(order), len(rest)))
            null[order] = np.vstack(
                [_solve(square, -rest.T, "T", lower=True, unit_diagonal=True), np.eye(len(rest))]
            )
            null = np.linalg.qr(null)[0]
            null[np.linalg.norm(null, axis=1) <= min(1e-3, MARGIN * EPS / max(reciprocal_condition, EPS))] = 0
            changes[varied] = null / self.lengths[varied, None]
        return changes

    def whitened(self, beta: Floats) -> Floats:
        """φ with inverse_root · φ = β."""
        varied, rank = ~self.constant, self.statistics.basis.shape[1]
        if not rank:
            return beta[:0]
        if (
            np.count_nonzero(varied) == rank
            and not linalg.bandwidth(triangle := self.statistics.basis[varied])[0]
        ):
            return _solve(triangle, beta[varied])
        factors, order, _ = self._lu
        scaled = (beta[varied] / self.lengths[varied, None])[order[:rank]]
        return _solve(factors[:rank], _solve(factors[:rank], scaled, lower=True, unit_diagonal=True))

    @cached_property
    def _lu(self) -> tuple[Floats, Integers, float]:
        """The packed factors, the order of their rows, and the reciprocal of their condition number."""
        unit = np.divide(self.statistics.basis[~self.constant], self.lengths[~self.constant, None], order="F")
        norm, order = lapack.dlange("1", unit), np.arange(len(unit))
        factors, swaps, _ = lapack.dgetrf(unit, overwrite_a=True)
        for row, other in enumerate(swaps):
            order[row], order[other] = order[other], order[row]
        return factors, order, lapack.dgecon(factors[: len(swaps)], norm)[0]
