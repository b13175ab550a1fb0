"""Turns a solver's result into a `Solution`, in the shapes of the user's input."""

import numpy as np

from gdaccel.backends.integers import LARGEST_EXACT
from gdaccel.core.rows import Floats
from gdaccel.results.inference.statistics import Statistics
from gdaccel.results.plots.loss_surface import LossSurface
from gdaccel.results.shapes import UserShapes
from gdaccel.results.solution import Solution
from gdaccel.solvers.direct.refinement import intercept_rounding
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Fit

_INTERCEPT_ROUNDING = 64 * EPS


def solution_of(problem: Problem, fit: Fit) -> Solution:
    schema, factorisation = problem.source.schema, fit.factorisation
    shapes, moments = (
        UserShapes(problem.fit_intercept, schema.flat_target),
        fit.moments or problem.known_moments,
    )
    statistics = None if fit.moments is None else Statistics.of_moments(problem, fit.moments)
    return Solution(
        theta=shapes.to_user(fit.theta),
        loss=shapes.per_target(fit.loss),
        converged=fit.converged,
        rank=factorisation.rank if factorisation is not None and factorisation.is_ranked else None,
        history=shapes.history(fit.history),
        backend=problem.source.backend.name,
        feature_names=schema.feature_names,
        fit_intercept=problem.fit_intercept,
        l2=shapes.per_target(problem.penalty.l2),
        l1=shapes.per_target(problem.penalty.l1 + 0 * problem.penalty.l2),
        bounds=problem.penalty.bounds,
        _target_names=schema.target_names,
        _statistics=statistics if factorisation is None else Statistics.of(problem, factorisation),
        _encoding=schema.encoding,
        _sketch=LossSurface.of(moments or problem.moments) if problem.features == 1 else None,
        _intercept_low=None if moments is None else _intercept_low(moments, fit.theta),
        _float32_target=schema.float32_target,
        _gradient=fit.gradient,
    )


def _intercept_low(moments: Moments, theta: Floats) -> Floats | None:
    """Beside values past 2⁵³, the rounding of a float64 intercept may exceed their whole spread."""
    n, beta = moments.features, theta[1:]
    if not abs(moments.mean).max() > LARGEST_EXACT:
        return None
    columns = np.vstack([np.indices(beta.shape)[0], n + np.arange(beta.shape[1])])
    missing = intercept_rounding(moments.mean[columns], moments.mean_low[columns], theta)
    # Any more than rounding is an unfinished descent's own error.
    terms = abs(moments.mean[:n]) @ abs(beta) + abs(moments.mean[n:])
    return np.where(abs(missing) <= _INTERCEPT_ROUNDING * terms, missing, 0.0)
