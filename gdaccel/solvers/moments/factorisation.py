"""The one factorisation of the features' covariance, by the cheapest method that is accurate for it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, qr

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense, rank
from gdaccel.solvers.moments.accurate_root import accurate_root, combined_covariances
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import Moments

# The largest relative error in its inverse at which a Gram matrix is trusted. A rough one is refined.
_ROUGH_ERROR = 0.02
_FLOAT64_ERROR = 1e-6
_INVERSE_ITERATIONS = 3
# From here, finding the rank of dependent columns takes longer than the rest of a ridge fit.
_FEWEST_UNRANKED_FEATURES = 512
_FEWEST_UNRANKED_ENTRIES = 1 << 16  # of sparse rows, whose Gram pass is quick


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
    """Of the covariance in the directions that the rank rule keeps. It serves any penalty."""

    moments: Moments
    columns: Integers  # the features that are not constant
    rank: int
    is_ranked: ClassVar[bool] = True  # if not, `rank` counts dependent columns too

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


class RowsNeededError(Exception):
    """A Gram matrix alone is not accurate enough here, and there are no rows to read."""


def factorise(source: Source | None, moments: Moments, only_l2: float = 0.0) -> Factorisation:
    """Reads the rows again only if the features are nearly dependent, and `moments` is no R factor.

    With `only_l2`, no other penalty will be asked for, and the rank is wanted only where it comes cheaply.
    """
    entries = moments.rows * (0 if source is None else source.schema.row_length or 0)
    is_costly = moments.features >= _FEWEST_UNRANKED_FEATURES or entries >= _FEWEST_UNRANKED_ENTRIES
    found = _factorise(source, moments, only_l2 if is_costly else 0.0)
    while (finer := _with_real_variation(source, found)) is not None:
        found = finer
    return found


def factorise_if_clear(moments: Moments, most_condition: float = np.inf) -> Factorisation | None:
    """None unless the Gram matrix alone shows the columns, or wide data's rows, to be safely independent."""
    columns = moments.varied_columns
    if not len(columns):
        return PrincipalAxes(moments, columns, 0, np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)), 1.0)
    most_condition = min(most_condition, _FLOAT64_ERROR / moments.rounding)
    if moments.is_wide:
        return _by_row_products(moments, columns, most_condition)
    plain = _Triangle.of(moments, columns, 0.0)
    return _Cholesky(moments, columns, len(columns), plain) if plain.is_clear(most_condition) else None


def _factorise(source: Source | None, moments: Moments, only_l2: float = 0.0) -> Factorisation:
    columns = moments.varied_columns
    if moments.is_rough and len(columns) and source is not None:
        found = _by_rough_cholesky(source, moments, columns) or _by_penalty(moments, columns, only_l2)
        if found is not None:
            return found
        moments = replace(measure_moments(source, moments.centred), precision=moments.precision)
        columns = moments.varied_columns
    if (found := factorise_if_clear(moments) or _by_penalty(moments, columns, only_l2)) is not None:
        return found
    noise, order = moments.noise[columns], None
    if moments.root is not None:
        root = moments.root[:, columns] / noise
    elif source is None:
        raise RowsNeededError
    else:
        root, order = accurate_root(source, moments, columns)
        root *= moments.deviation[columns] / noise
    triangle, order = rank.reveal(root, order)
    return _RankRevealing(moments, columns, len(triangle), triangle, order)


def drops_variation(found: Factorisation) -> bool:
    """Whether a dropped direction is more than an exact dependence, so that y might yet follow it."""
    moments = found.moments
    if not found.is_ranked or found.rank == moments.features or moments.rows <= found.rank + moments.centred:
        return False
    return rank.leaves_a_gradient(rank.as_if_exact(moments, True), found.any_unpenalised.solve(moments.cross))


def _with_real_variation(source: Source | None, coarse: Factorisation) -> Factorisation | None:
    """With the dropped directions that turn out to explain y; None if there are none."""
    moments = coarse.moments
    if not drops_variation(coarse):
        return None
    beta = _least_squares(coarse)
    fine = _factorise(source, rank.as_if_exact(moments, True))
    exact = rank.exact_columns(moments, beta, _least_squares(fine), fine.rank - coarse.rank, fine.rank)
    found = _factorise(source, rank.as_if_exact(moments, exact)) if exact.any() else coarse
    return found if found.rank > coarse.rank else None


def _least_squares(factorisation: Factorisation) -> Floats:
    return factorisation.unpenalised.solve(factorisation.moments.cross)


class _Triangle(NamedTuple):
    """The Cholesky factor of covariance + l2, once `lengths` have scaled that to a unit diagonal."""

    factor: Floats
    lengths: Floats
    shares: Floats  # each column's standard deviation over its length
    noisiest: float  # the largest rounding of a column over its length
    inverse_norm: float  # infinite if there is no factor
    condition: float

    @classmethod
    def of(cls, moments: Moments, columns: Integers, l2: float) -> "_Triangle":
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
class _Cholesky(Factorisation):
    """Of the correlation matrix, for clearly independent columns."""

    plain: _Triangle
    measured_error: float = np.inf

    @property
    def inverse_error(self) -> float:
        bound = self.moments.rounding * (self.plain.inverse_norm if self.moments.is_rough else 1)
        return max(self.moments.rounding, min(bound, self.measured_error))

    def _whitening(self, l2: float) -> Whitening:
        return (_Triangle.of(self.moments, self.columns, l2) if l2 else self.plain).whitening()


def _by_rough_cholesky(source: Source, moments: Moments, columns: Integers) -> Factorisation | None:
    """Float32 products are far better than their bound. Where that is in doubt, one pass measures them."""
    plain = _Triangle.of(moments, columns, 0.0)
    if not (plain.inverse_norm * moments.rounding < 1 and plain.inverse_norm * plain.noisiest**2 < 0.1):
        return None
    found = _Cholesky(moments, columns, len(columns), plain)
    if found.inverse_error > _ROUGH_ERROR:
        found = replace(found, measured_error=_weakest_direction_error(source, found))
    return found if found.inverse_error <= _ROUGH_ERROR else None


def _weakest_direction_error(source: Source, found: _Cholesky) -> float:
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
    """Of covariance + l2, for one `l2` that lifts every eigenvalue above the rounding. It needs no rank."""

    l2: float
    lifted: _Triangle
    is_ranked = False

    def _whitening(self, l2: float) -> Whitening:
        assert l2 == self.l2
        return self.lifted.whitening()


def _by_penalty(moments: Moments, columns: Integers, l2: float) -> Factorisation | None:
    if not l2 or moments.is_wide:
        return None
    lifted = _Triangle.of(moments, columns, l2)
    # Keeping a direction that is only the columns' rounding must not move the solution.
    is_lifted = lifted.inverse_norm * max(moments.rounding, lifted.noisiest) < _ROUGH_ERROR
    return _Penalised(moments, columns, len(columns), l2, lifted) if is_lifted else None


@dataclass(frozen=True, eq=False)
class PrincipalAxes(Factorisation):
    """From the m × m products of wide data, for clearly independent rows."""

    variances: Floats  # (rank,)
    rows: Floats  # the root's part in `columns`
    mixtures: Floats  # (rows, rank): each axis as a combination of the rows
    condition: float

    @cached_property
    def axes(self) -> Floats:
        """(columns, rank), orthonormal. They cost twice the m × m products, so a single fit does without."""
        return self.rows.T @ self.mixtures

    def _whitening(self, l2: float) -> Whitening:
        lengths = np.sqrt(self.variances + l2)
        return Whitening(self.axes / lengths, (self.axes * lengths).T, self.condition)


def _by_row_products(moments: Moments, columns: Integers, most_condition: float) -> Factorisation | None:
    rows, count = moments.feature_root, moments.rows - moments.centred
    if not 0 < count <= min(len(columns), len(rows)):
        return None
    rows = rows if len(columns) == rows.shape[1] else rows[:, columns]
    variances, mixtures = dense.principal_mixtures(rows, count)
    # The smallest ‖β‖ is found in the user's units, so unequal columns count against it.
    scale = moments.deviation[columns]
    condition = float(variances[-1] / max(variances[0], 1e-300) * scale.max() / scale.min())
    is_clear = condition < most_condition and variances[0] > moments.noise[columns].max() ** 2
    return PrincipalAxes(moments, columns, count, variances, rows, mixtures, condition) if is_clear else None


@dataclass(frozen=True, eq=False)
class _RankRevealing(Factorisation):
    """By QR of an accurate root, for everything else."""

    triangle: Floats  # the root's kept rows, with each column over its rounding
    order: Integers  # of the triangle's columns

    @cached_property
    def any_unpenalised(self) -> Whitening:
        """It leaves the dependent columns at zero, which spares finding the smallest solution."""
        if self.moments.is_wide:  # whose summary is to hold no trace of a single row
            return self.unpenalised
        basis, leading = np.zeros(self._root.shape[::-1]), self.order[: self.rank]
        basis[leading] = dense.inverse(self.triangle[:, : self.rank]) / self._noise[leading, None]
        return self._widened(Whitening(basis, self._root, np.inf))

    def _whitening(self, l2: float) -> Whitening:
        if (lifted := _by_penalty(self.moments, self.columns, l2)) is not None:
            return lifted._whitening(l2)
        space = self._space
        stacked = self._root if space is None else self._root @ space
        stacked = np.concatenate([stacked, l2**0.5 * np.eye(self.rank)]) if l2 else stacked
        lengths = np.linalg.norm(stacked, axis=0)
        triangle = qr(stacked / lengths, mode="r", check_finite=False)[0][: self.rank]
        basis, root = dense.inverse(triangle) / lengths[:, None], triangle * lengths
        if space is not None:
            basis, root = space @ basis, root @ space.T
        scale = self.moments.deviation[self.columns, None]
        return Whitening(basis, root, float(np.linalg.norm(basis * scale) ** 2 * len(scale)))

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
