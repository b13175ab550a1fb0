"""What the data determines when the features are dependent."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.linalg import lapack

from gdaccel.core.rows import Floats
from gdaccel.results.inference.statistics import Statistics
from gdaccel.solvers.moments.moments import EPS

# How far above its expected rounding a quantity must be to count as real.
MARGIN = 64
_WORKSPACE_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class Identification:
    """Only dependent features cost a factorisation: one QR of the inverse root, with unit rows."""

    statistics: Statistics

    @property
    def identified(self) -> NDArray[np.bool_]:
        """For [intercept, β]: whether every change that keeps the fitted values keeps that entry."""
        statistics, null = self.statistics, self.null_space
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
            null = self._times_q(np.eye(rank + changes.shape[1], changes.shape[1], -rank), "N")
            rounding = MARGIN * EPS / max(lapack.dtrcon(self._qr[1])[0], EPS)
            null[np.linalg.norm(null, axis=1) <= min(1e-3, rounding)] = 0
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
            return linalg.solve_triangular(triangle, beta[varied], check_finite=False)
        rotated = self._times_q(beta[varied] / self.lengths[varied, None], "T")
        return linalg.solve_triangular(self._qr[1], rotated[:rank], check_finite=False)

    @cached_property
    def _qr(self) -> tuple[tuple[Floats, Floats], Floats]:
        unit = np.divide(self.statistics.basis[~self.constant], self.lengths[~self.constant, None], order="F")
        return linalg.qr(unit, overwrite_a=True, mode="raw", check_finite=False)

    def _times_q(self, vectors: Floats, transposed: str) -> Floats:
        workspace = _WORKSPACE_COLUMNS * (vectors.shape[1] + 2 * _WORKSPACE_COLUMNS)
        return lapack.dormqr("L", transposed, *self._qr[0], vectors, workspace)[0]
