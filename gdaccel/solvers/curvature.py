"""The inverse of J's Hessian, in factored form. It solves, refines, whitens and judges nearness."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers import dense
from gdaccel.solvers.rank import row_space
from gdaccel.solvers.root import accurate_root
from gdaccel.solvers.survey import Covariance, Spread, measure_covariance

# The largest error, as rounding × condition number, at which a Cholesky factor is kept. A rough
# factor only has to make refinement converge; a float64 one also gives the standard errors.
_ROUGH_ERROR = 0.02
_FLOAT64_ERROR = 1e-6


class Whitening(NamedTuple):
    """β = basis · φ gives the penalised problem an identity Hessian in φ, for the targets with one `l2`.

    1-D arrays stand for diagonal matrices, which only standardise.
    """

    targets: Integers
    l2: float
    basis: Floats  # (n, rank)
    inverse: Floats  # (rank, n)
    condition: float  # of the standardised Hessian

    def to_white(self, beta: Floats) -> Floats:
        return _times(self.inverse, beta)

    def from_white(self, phi: Floats) -> Floats:
        return _times(self.basis, phi)

    def white_gradient(self, gradient: Floats) -> Floats:
        return _times(self.basis.T, gradient)


def _times(matrix: Floats, vectors: Floats) -> Floats:
    return matrix[:, None] * vectors if matrix.ndim == 1 else dense.product(matrix, vectors)


@dataclass(frozen=True, eq=False)
class Curvature:
    """Gradients and steps here are those of θ = [intercept at the mean, β], shaped (..., n + 1, k)."""

    spread: Spread
    whitenings: list[Whitening]
    rank: int | None = None  # None for a diagonal approximation

    @classmethod
    def diagonal(cls, spread: Spread, l2: Floats) -> "Curvature":
        variance = spread.variance[: -len(l2)]
        varied = spread.varied(len(variance))
        whitenings = []
        for targets, penalty in _groups(l2):
            # In wide data most of the Hessian's eigenvalues equal l2; unequal scales would spread them out.
            evenly = penalty and spread.rows <= len(variance)
            scale = np.sqrt((variance.mean() if evenly else variance) + penalty) * varied
            whitenings.append(Whitening(targets, penalty, varied / (scale + ~varied), scale, np.inf))
        return cls(spread, whitenings)

    def newton_step(self, gradient: Floats) -> Floats:
        """What to subtract from θ to reach the optimum."""
        low = self.spread.mean_low[: gradient.shape[-2] - 1]
        centred = gradient[..., 1:, :] - low[:, None] * gradient[..., :1, :]
        step = np.empty_like(gradient)
        for each in self.whitenings:
            step[..., 1:, each.targets] = each.from_white(each.white_gradient(centred[..., each.targets]))
        step[..., 0, :] = gradient[..., 0, :] - low @ step[..., 1:, :]
        return step

    def idle_part(self, beta: Floats) -> Floats:
        """The part of β that changes no prediction and only adds to the penalty."""
        idle = np.zeros_like(beta)
        for each in self.whitenings:
            if each.l2 and self.rank != beta.shape[-2]:
                own = beta[..., each.targets]
                idle[..., each.targets] = own - each.from_white(each.to_white(own))
        return idle


def factorise(
    source: Source, covariance: Covariance, l2: Floats, centred: bool
) -> tuple[Curvature, Covariance]:
    """The exact curvature, and the covariance it came from. Reads the rows again only if it must."""
    n, spread = source.schema.features, covariance.spread
    varied = np.flatnonzero(spread.varied(n))
    scale, noise = np.sqrt(spread.variance[varied]), spread.noise[varied]
    if not len(varied):
        empty = [Whitening(*group, np.zeros((n, 0)), np.zeros((0, n)), 1.0) for group in _groups(l2)]
        return Curvature(spread, empty, 0), covariance
    if whitenings := _by_cholesky(covariance, varied, scale, noise, l2):
        return Curvature(spread, whitenings, len(varied)), covariance
    if whitenings := _by_row_products(covariance, varied, scale, noise, l2, centred):
        return Curvature(spread, whitenings, len(whitenings[0].inverse)), covariance
    if covariance.rough:
        return factorise(source, measure_covariance(source, centred), l2, centred)

    root = accurate_root(source, covariance, varied, centred)
    space = row_space(root, scale, noise)
    reduced = root * scale if space is None else (root * scale) @ space
    rank = reduced.shape[1]
    for targets, penalty in _groups(l2):
        stacked = np.concatenate([reduced, penalty**0.5 * np.eye(rank)]) if penalty else reduced
        lengths = np.linalg.norm(stacked, axis=0)
        triangle = qr(stacked / lengths, mode="r")[0][:rank]
        basis, inverse = _inverse_pair(triangle, lengths)
        if space is not None:
            basis, inverse = space @ basis, inverse @ space.T
        condition = float(np.linalg.norm(basis * scale[:, None]) ** 2 * np.linalg.norm(root) ** 2)
        whitenings.append(_widened(Whitening(targets, penalty, basis, inverse, condition), varied, n))
    return Curvature(spread, whitenings, rank), covariance


def _by_cholesky(
    covariance: Covariance, varied: Integers, scale: Floats, noise: Floats, l2: Floats
) -> list[Whitening]:
    """Empty unless the Gram matrix alone shows these columns to be safely independent."""
    if covariance.matrix is None:
        return []
    n = len(covariance.matrix)
    matrix = covariance.matrix if len(varied) == n else covariance.matrix[np.ix_(varied, varied)]

    def cholesky(penalty: float) -> tuple[Floats, Floats, float]:
        lengths = np.hypot(scale, penalty**0.5)
        unit = matrix / lengths
        unit /= lengths[:, None]
        np.fill_diagonal(unit, 1.0)
        norm = lapack.dlange("1", unit.T)
        triangle, failed = dense.cholesky(unit)
        return triangle, lengths, np.inf if failed else 1 / max(lapack.dpocon(triangle, norm)[0], 1e-300)

    plain = cholesky(0.0)
    limit = _ROUGH_ERROR if covariance.rough else _FLOAT64_ERROR
    if not plain[2] * max(covariance.rounding / limit, (noise / scale).max() ** 2) < 1:
        return []
    whitenings = []
    for targets, penalty in _groups(l2):
        triangle, lengths, condition = cholesky(penalty) if penalty else plain
        whitening = Whitening(targets, penalty, *_inverse_pair(triangle, lengths), condition)
        whitenings.append(_widened(whitening, varied, n))
    return whitenings


def _by_row_products(
    covariance: Covariance, varied: Integers, scale: Floats, noise: Floats, l2: Floats, centred: bool
) -> list[Whitening]:
    """For wide data. Empty unless the m × m products alone show its rows to be safely independent."""
    rank = covariance.spread.rows - centred
    if covariance.root is None or not 0 < rank <= len(varied):
        return []
    n = covariance.root.shape[1]
    root = covariance.root if len(varied) == n else covariance.root[:, varied]
    squares, axes = dense.principal_axes(root, rank)
    # The smallest ‖β‖ is found in the user's units, so unequal columns count against it.
    condition = float(squares[-1] / max(squares[0], 1e-300) * scale.max() / scale.min())
    if not (condition * covariance.rounding < _FLOAT64_ERROR and squares[0] > noise.max() ** 2):
        return []
    whitenings = []
    for targets, penalty in _groups(l2):
        lengths = np.sqrt(squares + penalty)
        whitening = Whitening(targets, penalty, axes / lengths, (axes * lengths).T, condition)
        whitenings.append(_widened(whitening, varied, n))
    return whitenings


def _inverse_pair(triangle: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    return dense.inverse(triangle) / lengths[:, None], triangle * lengths


def _widened(whitening: Whitening, varied: Integers, n: int) -> Whitening:
    """With zeros for the constant columns."""
    if len(varied) == n:
        return whitening
    basis, inverse = np.zeros((n, len(whitening.inverse))), np.zeros((len(whitening.inverse), n))
    basis[varied], inverse[:, varied] = whitening.basis, whitening.inverse
    return whitening._replace(basis=basis, inverse=inverse)


def _groups(l2: Floats) -> list[tuple[Integers, float]]:
    return [(np.flatnonzero(l2 == value), value) for value in sorted(set(l2.tolist()))]
