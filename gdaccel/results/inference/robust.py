"""Robust and clustered variances and Wald tests, with none that are only rounding."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular

from gdaccel.core.rows import Floats
from gdaccel.results.inference import notes
from gdaccel.results.inference.sandwich import Sandwich
from gdaccel.solvers.moments.moments import EPS

# As shares of the classical variance: below the first a variance is measured again, and below the second it
# is rounding. Two-way clustering subtracts, and so rounds more.
_DOUBTFUL, _ROUNDING, _TWO_WAY_ROUNDING = 1e-6, 1e-16, 1e-12
_MARGIN = 64
# Of the slopes' covariance, as a share of its norm. The passes may leave about this much of a true zero.
_LEAST_EIGENVALUE = 1e-11


class RobustErrors(NamedTuple):
    variance: Floats  # of θ: (n + 1, k); NaN where there is none
    f: Floats  # (k,)
    middles: Floats | None  # if one batch held them all
    notes: list[str]


def robust_errors(sandwich: Sandwich, phi: Floats, identified: NDArray[np.bool_]) -> RobustErrors:
    """φ is the whitened β."""
    fit, batches, cov = sandwich.fit, list(sandwich.batches()), sandwich.cov
    variance, f = np.empty(fit.theta.shape), np.full(len(fit.loss), np.nan)
    is_rounding, is_open = np.zeros(variance.shape, dtype=bool), ~fit.is_exact
    test = _SlopesTest(sandwich, phi)
    for targets in batches:
        middles = sandwich.middles(targets)
        variance[:, targets] = sandwich.variances(middles)
        is_rounding[:, targets] = _settle_small_variances(sandwich, targets, variance[:, targets])
        for j, middle in enumerate(middles, targets.start):
            if is_open[j] and not is_rounding[1:, j].any():
                f[j] = test.statistic(middle, j)
    is_saturated = sandwich.rests_on_saturated_rows()[:, None]
    f[is_saturated.any()] = np.nan
    faults = {
        notes.SATURATED.format(cov=cov): is_saturated,
        notes.ONLY_ROUNDING.format(cov=cov): is_rounding & ~is_saturated,
        notes.NEGATIVE_VARIANCE: (variance < 0) & ~is_rounding & ~is_saturated,
    }
    found = [note for note, where in faults.items() if (where & is_open)[identified].any()]
    if not found and test.slopes and np.isnan(f[is_open]).any():
        found.append(notes.NO_WALD.format(cov=cov))
    variance[is_saturated | is_rounding | (variance < 0)] = np.nan
    return RobustErrors(variance, f, middles if len(batches) == 1 else None, found)


def _settle_small_variances(sandwich: Sandwich, targets: slice, variance: Floats) -> NDArray[np.bool_]:
    """Which variances are only rounding. The other doubtful ones are corrected in place."""
    fit, squared_lengths = sandwich.fit, np.einsum("ij,ij->i", sandwich.to_theta, sandwich.to_theta)[:, None]
    classical, spread = fit.mean_square[targets] / fit.df_residual, fit.measured.target_variance[targets]
    # An error in θ moves all the residuals together, so more rows do not average it away.
    likely_miss = (EPS * sandwich.theta[0, targets]) ** 2 + 1e-20 * spread
    is_doubtful = abs(variance) < squared_lengths * (_DOUBTFUL * classical + _MARGIN * likely_miss)
    is_doubtful &= ~fit.is_exact[targets]
    if not (entries := is_doubtful.any(axis=1)).any():
        return is_doubtful
    direct = np.zeros_like(variance)
    direct[entries] = sandwich.direct_variances(targets, entries)
    floor = classical * (_TWO_WAY_ROUNDING if len(sandwich.clusterings) > 1 else _ROUNDING)
    floor += fit.residual_rounding[targets] ** 2 / fit.df_residual
    floor += _MARGIN * sandwich.squared_misses(targets) + (_MARGIN * EPS) ** 2 * spread
    # A correction for leverage only adds.
    np.copyto(variance, np.maximum(variance, direct) if sandwich.power else direct, where=is_doubtful)
    return is_doubtful & (abs(direct) <= squared_lengths * floor)


class _SlopesTest:
    """The Wald test that the fitted values are constant, or zero for a model with no constant."""

    def __init__(self, sandwich: Sandwich, phi: Floats) -> None:
        fit, statistics = sandwich.fit, sandwich.fit.measured
        self.sandwich, self.phi, self.reflector = sandwich, phi, None
        self.slopes = sandwich.basis.shape[1] - statistics.has_constant
        if statistics.has_constant and not fit.fit_intercept:
            # A Householder reflection makes the features' own constant the first coordinate.
            assert statistics.true_mean is not None
            normal = statistics.true_mean[: len(statistics.mean)] @ statistics.basis
            normal[0] += np.copysign(np.linalg.norm(normal), normal[0])
            self.reflector = normal[:, None] * (2**0.5 / np.linalg.norm(normal))
            self.phi = self._reflected(phi)[1:]

    def statistic(self, middle: Floats, target: int) -> float:
        """F; NaN where the slopes' covariance is singular."""
        if not 0 < self.slopes < min(self.sandwich.clusters, default=np.inf):
            return np.nan
        middle = middle if self.reflector is None else self._reflected(self._reflected(middle).T)
        covariance = middle[-self.slopes :, -self.slopes :]
        triangle, failed = lapack.dpotrf(covariance.T)
        least = max(_LEAST_EIGENVALUE, _MARGIN * self.slopes * EPS)
        if failed or lapack.dpocon(triangle, np.linalg.norm(covariance, 1))[0] < least:
            return np.nan
        return float(np.mean(solve_triangular(triangle, self.phi[:, target], "T", check_finite=False) ** 2))

    def _reflected(self, matrix: Floats) -> Floats:
        assert self.reflector is not None
        return matrix - self.reflector @ (self.reflector.T @ matrix)
