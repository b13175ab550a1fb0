"""Ridge fits for many values of `l2`, from one covariance and one decomposition of it."""

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers import dense
from gdaccel.solvers.curvature import Curvature, Whitening
from gdaccel.solvers.normal import accuracy_goal, solve_factored
from gdaccel.solvers.problem import Problem, moved
from gdaccel.solvers.spectrum import spectrum_of
from gdaccel.solvers.survey import EPS, Covariance

# A fit that is only scored may miss by this share of its residuals.
_SCORING_GOAL = 1e-8


class Ridges:
    """The fits to one set of rows. `covariance` is taken about zero if there is no intercept."""

    def __init__(self, source: Source, covariance: Covariance, fit_intercept: bool) -> None:
        self.source, self.covariance, self.fit_intercept = source, covariance, fit_intercept
        self.values, self.vectors = spectrum_of(source, covariance, fit_intercept)
        self.cross = self.vectors.T @ covariance.cross
        n = source.schema.features
        self._variance, self._target_variance = np.split(covariance.spread.variance, [n])
        # Each eigenvector's squared length in standardised units.
        self._lengths = self._variance @ self.vectors**2
        used = self._variance[self.vectors.any(axis=1)]
        self._scale_ratio = (used.max() / used.min()) ** 0.5 if len(used) else 1.0

    def thetas(self, l2s: Floats, *, for_scoring: bool = False) -> Floats:
        """(len(l2s), n + 1, k), in the user's units. It reads the rows only where an error estimate asks."""
        covariance, curvatures = self.covariance, self.values + l2s[:, None]
        rotated = self.cross / curvatures[..., None]
        betas = dense.product(self.vectors, rotated)
        size = np.sqrt(self._variance @ betas**2)
        allowed = accuracy_goal(self.source.schema) * size
        if for_scoring:
            unexplained = self._target_variance - (rotated * self.cross).sum(axis=1)
            allowed = np.maximum(allowed, _SCORING_GOAL * np.sqrt(np.maximum(unexplained, 0)))
        # How much the covariance's rounding is magnified, in standardised units.
        gains = np.linalg.norm(self._lengths / curvatures, axis=1)
        errors = covariance.rounding * gains[:, None] * (size + np.sqrt(self._target_variance))
        # The decomposition's own error depends on the features' units. A step on the covariance removes it.
        spread = curvatures.max(axis=1, initial=0) / curvatures.min(axis=1, initial=np.inf)
        if (EPS * self._scale_ratio * spread[:, None] * size > allowed).any():
            gradients = covariance.times(betas) + l2s[:, None, None] * betas - covariance.cross
            betas -= dense.product(
                self.vectors, dense.product(self.vectors.T, gradients) / curvatures[..., None]
            )
        thetas = moved(self.through_the_mean(betas), -covariance.spread.mean[: len(self.vectors)])
        for index in np.flatnonzero(~(errors <= allowed).all(axis=1)):
            thetas[index] = self._refined(float(l2s[index]), 2 * float(gains[index]))
        return thetas

    def through_the_mean(self, beta: Floats) -> Floats:
        """θ for these slopes, with its intercept at the features' mean."""
        n, spread = beta.shape[-2], self.covariance.spread
        intercept = spread.mean[n:] + (spread.mean_low[n:] - spread.mean_low[:n] @ beta)
        return np.concatenate([intercept[..., None, :], beta], axis=-2)

    def _refined(self, l2: float, condition: float) -> Floats:
        roots, targets = np.sqrt(self.values + l2), np.arange(self.cross.shape[1])
        whitening = Whitening(targets, l2, self.vectors / roots, (self.vectors * roots).T, max(1, condition))
        problem = Problem(self.source, self.fit_intercept, np.full(len(targets), l2))
        curvature = Curvature(self.covariance.spread, [whitening], len(roots))
        return solve_factored(problem, self.covariance, curvature).theta

    def leave_one_out(self, l2s: Floats) -> Floats:
        """(len(l2s), k): Σ w e², where e is a row's residual under the fit to the others. One pass.

        Those fits keep this one's total penalty, l2 · Σ w.
        """
        n, spread, roots = len(self.vectors), self.covariance.spread, np.sqrt(self.values)
        slopes = self.vectors / roots
        basis = np.concatenate([[-spread.mean_low[:n] @ slopes], slopes])
        constant = np.eye(n + 1, 1) * self.fit_intercept
        basis = np.concatenate([constant, basis], axis=1) / spread.weight**0.5
        fitted = np.concatenate([[spread.mean_low[n:]], self.cross / roots[:, None]]) * spread.weight**0.5
        shrinkage = np.concatenate([[0 * l2s], l2s / (self.values[:, None] + l2s)])
        return self.source.sum(
            lambda backend, rows: backend.leave_one_out(rows, spread.mean, basis, fitted, shrinkage)
        ).squares
