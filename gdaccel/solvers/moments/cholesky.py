"""Factors the covariance of clearly independent columns, or of any that a penalty lifts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.accurate_root import combined_covariances
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.whitening import Factorisation, Whitening

# The largest relative error in its inverse at which a rough or lifted Gram matrix is kept, and refined.
LARGEST_INVERSE_ERROR = 0.02
_INVERSE_ITERATIONS = 3


class Triangle(NamedTuple):
    """The Cholesky factor of covariance + l2, once `lengths` have scaled that to a unit diagonal."""

    factor: Floats
    lengths: Floats
    shares: Floats  # each column's standard deviation over its length
    noisiest: float  # the largest rounding of a column over its length
    inverse_norm: float  # infinite if there is no factor
    condition: float

    @classmethod
    def of(cls, moments: Moments, columns: Integers, l2: float) -> "Triangle":
        lengths = np.hypot(deviation := moments.deviation[columns], l2**0.5)
        unit = moments.covariance_of(columns) / lengths
        unit /= lengths[:, None]
        unit.flat[:: len(unit) + 1] = 1.0
        norm = lapack.dlange("1", unit.T)
        factor, failed = dense.cholesky(unit)
        inverse_norm = np.inf if failed else 1 / max(lapack.dpocon(factor, 1.0)[0], 1e-300)
        noisiest = (moments.noise[columns] / lengths).max()
        return cls(factor, lengths, deviation / lengths, noisiest, inverse_norm, norm * inverse_norm)

    def is_clear(self, most_condition: float) -> bool:
        return self.condition < most_condition and self.condition * self.noisiest**2 < 1

    def whitening(self) -> Whitening:
        inverse = dense.inverse(self.factor)
        # Entries' errors are independent, so they act through the Frobenius norm of the inverse.
        trace = self.shares**2 @ np.einsum("ij,ij->i", inverse, inverse)
        condition = min(self.condition, float(self.shares.max() * np.sqrt(self.inverse_norm * trace)))
        inverse /= self.lengths[:, None]
        return Whitening(inverse, self.factor * self.lengths, condition)


@dataclass(frozen=True, eq=False)
class Cholesky(Factorisation):
    """Of the correlation matrix, for clearly independent columns."""

    plain: Triangle
    measured_error: float = np.inf

    @property
    def inverse_error(self) -> float:
        bound = self.moments.rounding * (self.plain.inverse_norm if self.moments.is_rough else 1)
        return max(self.moments.rounding, min(bound, self.measured_error))

    def _whitening(self, l2: float) -> Whitening:
        return (Triangle.of(self.moments, self.columns, l2) if l2 else self.plain).whitening()


def by_rough_cholesky(source: Source, moments: Moments, columns: Integers) -> Factorisation | None:
    """Float32 products are far better than their bound. Where that is in doubt, one pass measures them."""
    plain = Triangle.of(moments, columns, 0.0)
    if not (plain.inverse_norm * moments.rounding < 1 and plain.inverse_norm * plain.noisiest**2 < 0.1):
        return None
    found = Cholesky(moments, columns, len(columns), plain)
    if found.inverse_error > LARGEST_INVERSE_ERROR:
        found = replace(found, measured_error=_weakest_direction_error(source, found))
    return found if found.inverse_error <= LARGEST_INVERSE_ERROR else None


def _weakest_direction_error(source: Source, found: Cholesky) -> float:
    """Of the factor against the rows, relatively. It is 1 if that direction is nothing but rounding."""
    factor, lengths = np.asfortranarray(found.plain.factor), found.plain.lengths
    direction = np.random.default_rng(0).standard_normal(len(factor))
    for _ in range(_INVERSE_ITERATIONS):
        white = blas.dtrsv(factor, direction, trans=True)
        white /= np.linalg.norm(white)
        direction = blas.dtrsv(factor, white)
    measured = combined_covariances(source, found.moments, found.columns, (direction / lengths)[:, None])[0]
    return float(np.linalg.norm(blas.dtrsv(factor, measured[:, 0] / lengths, trans=True) - white))


@dataclass(frozen=True, eq=False)
class _Penalised(Factorisation):
    """Of covariance + l2, from a `least_l2` that lifts every eigenvalue above the rounding."""

    lifted: Triangle

    def _whitening(self, l2: float) -> Whitening:
        assert l2 >= self.least_l2
        triangle = self.lifted if l2 == self.least_l2 else Triangle.of(self.moments, self.columns, l2)
        return triangle.whitening()


def by_penalty(moments: Moments, columns: Integers, l2: float) -> Factorisation | None:
    if not l2 or moments.is_wide:
        return None
    lifted = Triangle.of(moments, columns, l2)
    # Keeping a direction that is only the columns' rounding must not move the solution.
    is_lifted = lifted.inverse_norm * max(moments.rounding, lifted.noisiest) < LARGEST_INVERSE_ERROR
    return _Penalised(moments, columns, len(columns), lifted, least_l2=l2) if is_lifted else None
