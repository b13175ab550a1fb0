"""The one factorisation of the features' covariance, by the cheapest method that is accurate for it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense, rank
from gdaccel.solvers.moments.accurate_root import accurate_root
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import Moments

# The largest error, as rounding × condition number, at which a Gram matrix is trusted. A rough
# one only has to make refinement converge; a float64 one also gives the standard errors.
_ROUGH_ERROR = 0.02
_FLOAT64_ERROR = 1e-6


class Whitening(NamedTuple):
    """Coordinates φ, with β = basis · φ, in which covariance + l2 is the identity.

    1-D arrays stand for diagonal matrices, which only standardise.
    """

    basis: Floats  # (n, rank): times its transpose, the pseudo-inverse of covariance + l2
    root: Floats  # (rank, n): the inverse of `basis`
    condition: float  # of the standardised Hessian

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
    """Of the covariance in the directions that the rank rule keeps. It serves any penalty."""

    moments: Moments
    columns: Integers  # the features that are not constant
    rank: int

    @cached_property
    def unpenalised(self) -> Whitening:
        return self._widened(self._whitening(0.0))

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
        basis, root = np.zeros((n, self.rank)), np.zeros((self.rank, n))
        basis[self.columns], root[:, self.columns] = whitening.basis, whitening.root
        return Whitening(basis, root, whitening.condition)


class RowsNeededError(Exception):
    """A Gram matrix alone is not accurate enough here, and there are no rows to read."""


def factorise(source: Source | None, moments: Moments) -> Factorisation:
    """Reads the rows again only if the features are nearly dependent, and `moments` is no R factor."""
    found = _factorise(source, moments)
    while found.rank < moments.features and (finer := _with_real_variation(source, found)) is not None:
        found = finer
    return found


def factorise_if_clear(moments: Moments, most_condition: float = np.inf) -> Factorisation | None:
    """None unless the Gram matrix alone shows the columns, or wide data's rows, to be safely independent."""
    columns = np.flatnonzero(moments.varied)
    if not len(columns):
        return _PrincipalAxes(moments, columns, 0, np.zeros(0), np.zeros((0, 0)), 1.0)
    limit = _ROUGH_ERROR if moments.is_rough else _FLOAT64_ERROR
    most_condition = min(most_condition, limit / moments.rounding)
    return (_by_row_products if moments.is_wide else _by_cholesky)(moments, columns, most_condition)


def _factorise(source: Source | None, moments: Moments) -> Factorisation:
    if (found := factorise_if_clear(moments)) is not None:
        return found
    columns = np.flatnonzero(moments.varied)
    scale = moments.deviation[columns]
    if moments.root is not None:
        root = moments.root[:, columns] / scale
    elif source is None:
        raise RowsNeededError
    elif moments.is_rough:
        exact = measure_moments(source, moments.centred)
        return _factorise(source, replace(exact, precision=moments.precision))
    else:
        root = accurate_root(source, moments, columns)
    space = rank.row_space(root, scale, moments.noise[columns])
    reduced = root * scale if space is None else (root * scale) @ space
    return _RankRevealing(moments, columns, reduced.shape[1], reduced, space, float(np.linalg.norm(root)))


def _with_real_variation(source: Source | None, coarse: Factorisation) -> Factorisation | None:
    """With the dropped directions that turn out to explain y; None if there are none."""
    moments = coarse.moments
    if moments.rows <= coarse.rank + moments.centred + 1:
        return None
    beta, unrounded = _least_squares(coarse), rank.as_if_exact(moments, np.ones(moments.features, dtype=bool))
    if not rank.leaves_a_gradient(unrounded, beta):
        return None
    fine = _factorise(source, unrounded)
    exact = rank.exact_columns(moments, beta, _least_squares(fine), fine.rank - coarse.rank, fine.rank)
    found = _factorise(source, rank.as_if_exact(moments, exact)) if exact.any() else coarse
    return found if found.rank > coarse.rank else None


def _least_squares(factorisation: Factorisation) -> Floats:
    return factorisation.unpenalised.solve(factorisation.moments.cross)


@dataclass(frozen=True, eq=False)
class _Cholesky(Factorisation):
    """Of the correlation matrix, for clearly independent columns."""

    plain: tuple[Floats, Floats, float]

    def _whitening(self, l2: float) -> Whitening:
        triangle, lengths, condition = _cholesky(self.moments, self.columns, l2) if l2 else self.plain
        return Whitening(*_basis_and_root(triangle, lengths), condition)


def _by_cholesky(moments: Moments, columns: Integers, most_condition: float) -> Factorisation | None:
    plain = _cholesky(moments, columns, 0.0)
    noisiest = (moments.noise[columns] / moments.deviation[columns]).max()
    is_clear = plain[2] < most_condition and plain[2] * noisiest**2 < 1
    return _Cholesky(moments, columns, len(columns), plain) if is_clear else None


def _cholesky(moments: Moments, columns: Integers, l2: float) -> tuple[Floats, Floats, float]:
    """The factor of covariance + l2 at a unit diagonal, the lengths divided out, and its condition number."""
    matrix, lengths = moments.covariance, np.hypot(moments.deviation[columns], l2**0.5)
    unit = (matrix if len(columns) == len(matrix) else matrix[np.ix_(columns, columns)]) / lengths
    unit /= lengths[:, None]
    np.fill_diagonal(unit, 1.0)
    norm = lapack.dlange("1", unit.T)
    triangle, failed = dense.cholesky(unit)
    return triangle, lengths, np.inf if failed else 1 / max(lapack.dpocon(triangle, norm)[0], 1e-300)


@dataclass(frozen=True, eq=False)
class _PrincipalAxes(Factorisation):
    """From the m × m products of wide data, for clearly independent rows."""

    variances: Floats  # (rank,)
    axes: Floats  # (columns, rank), orthonormal
    condition: float

    def _whitening(self, l2: float) -> Whitening:
        lengths = np.sqrt(self.variances + l2)
        return Whitening(self.axes / lengths, (self.axes * lengths).T, self.condition)


def _by_row_products(moments: Moments, columns: Integers, most_condition: float) -> Factorisation | None:
    rows, count = moments.feature_root, moments.rows - moments.centred
    if not 0 < count <= min(len(columns), len(rows)):
        return None
    variances, axes = dense.principal_axes(rows if len(columns) == rows.shape[1] else rows[:, columns], count)
    # The smallest ‖β‖ is found in the user's units, so unequal columns count against it.
    scale = moments.deviation[columns]
    condition = float(variances[-1] / max(variances[0], 1e-300) * scale.max() / scale.min())
    is_clear = condition < most_condition and variances[0] > moments.noise[columns].max() ** 2
    return _PrincipalAxes(moments, columns, count, variances, axes, condition) if is_clear else None


@dataclass(frozen=True, eq=False)
class _RankRevealing(Factorisation):
    """By QR of an accurate root, for everything else."""

    reduced: Floats  # a root of the covariance, in the coordinates of `space`
    space: Floats | None  # an orthonormal basis of the kept directions; None for all of them
    norm: float  # of the correlation matrix's root

    def _whitening(self, l2: float) -> Whitening:
        stacked = np.concatenate([self.reduced, l2**0.5 * np.eye(self.rank)]) if l2 else self.reduced
        lengths = np.linalg.norm(stacked, axis=0)
        basis, root = _basis_and_root(qr(stacked / lengths, mode="r")[0][: self.rank], lengths)
        if self.space is not None:
            basis, root = self.space @ basis, root @ self.space.T
        scale = self.moments.deviation[self.columns, None]
        return Whitening(basis, root, float(np.linalg.norm(basis * scale) * self.norm) ** 2)


def _basis_and_root(triangle: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    return dense.inverse(triangle) / lengths[:, None], triangle * lengths
