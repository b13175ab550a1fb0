"""What every factorisation of the covariance offers: a whitening for any penalty."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.moments import Moments


class Whitening(NamedTuple):
    """Coordinates φ, with β = basis · φ, in which covariance + l2 is the identity.

    1-D arrays stand for diagonal matrices, which only standardise.
    """

    basis: Floats  # (n, rank): times its transpose, the pseudo-inverse of covariance + l2
    root: Floats  # (rank, n): the inverse of `basis`
    condition: float  # how much the standardised slopes magnify the covariance's rounding

    def to_white(self, beta: Floats) -> Floats:
        return _times(self.root, beta)

    def from_white(self, phi: Floats) -> Floats:
        return _times(self.basis, phi)

    def white_gradient(self, gradient: Floats) -> Floats:
        return _times(self.basis.T, gradient)

    def solve(self, vectors: Floats) -> Floats:
        """The inverse Hessian times these."""
        return self.from_white(self.white_gradient(vectors))


def _times(matrix: Floats, vectors: Floats) -> Floats:
    return matrix[:, None] * vectors if matrix.ndim == 1 else dense.product(matrix, vectors)


@dataclass(frozen=True, eq=False)
class Factorisation(ABC):
    """Of the covariance in the directions that the rank rule keeps."""

    moments: Moments
    columns: Integers  # the features that are not constant
    rank: int
    least_l2: float = field(default=0.0, kw_only=True)  # that it serves

    @property
    def is_ranked(self) -> bool:
        """If not, only the penalty makes the problem well posed, and `rank` counts dependent columns too."""
        return not self.least_l2

    @cached_property
    def unpenalised(self) -> Whitening:
        return self._widened(self._whitening(0.0))

    @property
    def any_unpenalised(self) -> Whitening:
        """For a caller who needs some least-squares solution, and not the smallest."""
        return self.unpenalised

    @property
    def inverse_error(self) -> float:
        """The relative error to expect in the inverse, beyond what ill-conditioning costs any method."""
        return self.moments.rounding

    def whitening(self, l2: float) -> Whitening:
        return self._widened(self._whitening(l2)) if l2 else self.unpenalised

    @abstractmethod
    def _whitening(self, l2: float) -> Whitening:
        """Of `columns` alone."""

    def _widened(self, whitening: Whitening) -> Whitening:
        """With zeros for the constant columns."""
        n = self.moments.features
        if len(self.columns) == n:
            return whitening
        basis, root = np.zeros((n, len(whitening.root))), np.zeros((len(whitening.root), n))
        basis[self.columns], root[:, self.columns] = whitening.basis, whitening.root
        return Whitening(basis, root, whitening.condition)
