"""Ridge on wide data in its dual form: β = Rᵀ (R Rᵀ + l2)⁻¹ y, for the centred rows R. It needs no rank."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.cholesky import LARGEST_INVERSE_ERROR
from gdaccel.solvers.moments.factorisation import factorise_if_clear
from gdaccel.solvers.moments.inverse_hessian import InverseHessian
from gdaccel.solvers.moments.moments import Moments

# A refining step then shrinks the error by eps · condition^1.5, which is 2e-4.
_MOST_CONDITION = 1e8
# Refining m × n values for k targets takes as long as an eigendecomposition, when m² is this many times n k.
_REFINING_COST = 10


def lifts(moments: Moments, row_products: Floats, l2: float) -> bool:
    """Whether this penalty outweighs the rounding of the rows' products, and that of the columns."""
    is_clear = moments.noise[moments.varied_columns].max(initial=0) < LARGEST_INVERSE_ERROR * l2**0.5
    return bool(is_clear and _largest_eigenvalue(row_products) < _MOST_CONDITION * l2)


def dual_inverse(moments: Moments, l2: Floats) -> "DualInverse | None":
    """None unless the data is wide, and the least of these penalties `lifts` it."""
    if moments.is_wide and l2.all() and lifts(moments, moments.row_products, float(l2.min())):
        return DualInverse(moments, l2, _RowSystem(moments, l2))
    return None


def dual_if_quicker(moments: Moments, l2: Floats) -> "DualInverse | None":
    """For fits that must be exact. It needs refining, which clearly independent rows' axes do not."""
    if not moments.is_wide:
        return None
    refining = _REFINING_COST * moments.cross.size * (len(l2) if l2.ndim > 1 else 1)
    is_spared = moments.rows**2 > refining or factorise_if_clear(moments) is None
    return dual_inverse(moments, l2) if is_spared else None


@dataclass(frozen=True, eq=False)
class _RowSystem:
    """R Rᵀ + l2, for any of these penalties."""

    moments: Moments
    penalties: Floats

    def solve(self, vectors: Floats, l2: Floats) -> Floats:
        if np.ptp(self.penalties):
            values, axes = self.moments.row_spectrum
            return dense.product(axes, dense.product(axes.T, vectors) / (values[:, None] + l2[..., None, :]))
        solved = dense.product(self._inverse_root, dense.product(self._inverse_root.T, vectors))
        return solved * np.ones_like(l2[..., None, :])

    @cached_property
    def _inverse_root(self) -> Floats:
        """LAPACK's own solve would wake a second set of BLAS threads, SciPy's."""
        lifted = self.moments.row_products.copy()
        lifted.flat[:: len(lifted) + 1] += self.penalties.min()
        return dense.inverse(dense.cholesky(lifted)[0])


@dataclass(frozen=True, eq=False)
class DualInverse(InverseHessian):
    """For a path, `l2` is (penalties, 1)."""

    _system: _RowSystem

    @property
    def condition(self) -> Floats:
        """An error in the rows' weights reaches β magnified by up to 1 / √l2."""
        reach = self.moments.deviation[: self.moments.features].max() / np.sqrt(self.l2)
        return np.asarray(
            (1 + _largest_eigenvalue(self.moments.row_products) / self.l2) * np.maximum(reach, 1)
        )

    def slopes(self) -> Floats:
        return self._from_rows(self.moments.target_root)

    def solve(self, vectors: Floats) -> Floats:
        """By Woodbury's identity."""
        fitted = dense.product(self.moments.varied_root, vectors[..., self.moments.varied, :])
        return (vectors * self.moments.varied[:, None] - self._from_rows(fitted)) / self.l2[..., None, :]

    def _from_rows(self, values: Floats) -> Floats:
        part = dense.product(self.moments.varied_root.T, self._system.solve(values, self.l2))
        beta = np.zeros((*part.shape[:-2], self.moments.features, part.shape[-1]))
        beta[..., self.moments.varied, :] = part
        return beta


def _largest_eigenvalue(products: Floats) -> float:
    """A bound on it."""
    return float(np.einsum("ij,ij", products, products) ** 0.5)
