"""The normal equation: one Gram pass, then as much refinement as an error estimate asks for."""

from dataclasses import dataclass, replace

import numpy as np

from gdaccel.core import doubled
from gdaccel.core.fit import Fit, Statistics
from gdaccel.core.history import History
from gdaccel.core.protocols import Schema
from gdaccel.core.rows import Floats
from gdaccel.solvers.curvature import Curvature, factorise
from gdaccel.solvers.problem import Point, Problem, moved
from gdaccel.solvers.survey import EPS, Covariance, measure_covariance

# Relative errors to stay under: a tenth of what the docs promise.
_FLOAT64_GOAL = 1e-11
_FLOAT32_GOAL = 1e-7
_LOSS_GOAL = 1e-7
# With this few values a doubled pass costs next to nothing, so every digit is refined.
_SMALL_VALUES = 2048
_MOST_REFINEMENTS = 12


@dataclass(frozen=True, kw_only=True)
class NormalEquation:
    """The direct solution. Rank-deficient and wide data get the one with the smallest ‖β‖."""


def solve_normal(problem: Problem, *, rough: bool = True) -> Fit:
    return solve_measured(problem, measure_covariance(problem.source, problem.fit_intercept, rough=rough))


def solve_measured(problem: Problem, covariance: Covariance) -> Fit:
    curvature, problem.covariance = factorise(problem.source, covariance, problem.l2, problem.fit_intercept)
    return solve_factored(problem, problem.covariance, curvature)


def solve_factored(problem: Problem, covariance: Covariance, curvature: Curvature) -> Fit:
    return _Refinement(problem, covariance, curvature).run()


def accuracy_goal(schema: Schema) -> float:
    return _FLOAT32_GOAL if schema.precision.min() > EPS else _FLOAT64_GOAL


def first_estimate(covariance: Covariance, curvature: Curvature) -> tuple[Floats, Floats]:
    """θ, with its intercept at the mean, and the loss there, from the Gram matrix alone."""
    (n, k), spread = covariance.cross.shape, covariance.spread
    theta = curvature.newton_step(np.concatenate([np.zeros((1, k)), covariance.cross]))
    theta[0] += spread.mean_low[n:]
    theta[0] += spread.mean[n:]
    return theta, (spread.variance[n:] - (theta[1:] * covariance.cross).sum(axis=0)) / 2


class _Refinement:
    def __init__(self, problem: Problem, covariance: Covariance, curvature: Curvature) -> None:
        self.problem, self.covariance, self.curvature = problem, covariance, curvature
        n, spread = problem.features, covariance.spread
        self.centre = spread.mean[:n]
        deviations = np.sqrt(spread.variance)
        self.scale, self.target_scale = deviations[:n, None], deviations[n:]
        self.condition = max(each.condition for each in curvature.whitenings)
        self.small = spread.rows * sum(problem.shape) <= _SMALL_VALUES
        self.goal = EPS if self.small else accuracy_goal(problem.source.schema)

    def run(self) -> Fit:
        theta, loss = first_estimate(self.covariance, self.curvature)
        if self.small or not self._is_accurate(theta, loss):
            theta, loss = self._refine(theta, loss)
        else:
            theta = moved(theta, -self.centre)
        history = History(np.zeros(1, dtype=np.int64), loss[None], theta[None])
        return Fit(theta, loss, True, history, self.curvature.rank, self._statistics())

    def _size(self, theta: Floats) -> Floats:
        """Each target's ‖β‖ in standardised units."""
        return np.sqrt(((theta[1:] * self.scale) ** 2).sum(axis=0))

    def _is_accurate(self, theta: Floats, loss: Floats) -> bool:
        size, rounding = self._size(theta), self.covariance.rounding
        terms = np.maximum(size, self.target_scale)
        return bool(
            (rounding * self.condition * terms <= self.goal * size).all()
            and (rounding * terms**2 <= _LOSS_GOAL * loss).all()
        )

    def _needs_doubled(self, theta: Floats, loss: Floats) -> bool:
        """Whether a float64 gradient's own rounding would leave more than the goal."""
        size = self._size(theta)
        # Rounding a residual acts through κ; rounding the sum of its products, through κ².
        error = 8 * EPS * (self.condition**0.5 * size + self.condition * np.sqrt(2 * abs(loss)))
        return bool((error > self.goal * size).any())

    def _intercept_leaks(self, theta: Floats) -> bool:
        """Whether the intercept's rounding, a constant residual, passes into β through the means' error."""
        leak = EPS * abs(theta[0]) * self.covariance.rounding * self.condition
        return bool((leak > self.goal * self._size(theta)).any())

    def _measure_mean_low(self, point: Point) -> None:
        """Raising every residual by one amount moves the gradient by that times the mean of x − centre."""
        lifted, target = point.theta.copy(), np.argmax(abs(point.theta[0]))
        lifted[0] *= 2
        moved_by = self.problem.evaluate(lifted, self.centre, doubled=True).gradient - point.gradient
        low = self.covariance.spread.mean_low.copy()
        low[: self.problem.features] = moved_by[1:, target] / moved_by[0, target]
        self.curvature = replace(self.curvature, spread=replace(self.covariance.spread, mean_low=low))

    def _refine(self, theta: Floats, loss: Floats) -> tuple[Floats, Floats]:
        """θ in the user's units, and its loss."""
        use_doubled = self.small or self._needs_doubled(theta, loss)
        contraction = min(1.0, self.covariance.rounding * self.condition)
        previous = 1.0
        for count in range(_MOST_REFINEMENTS):
            point = self.problem.evaluate(theta, self.centre, doubled=use_doubled)
            if count == 0 and use_doubled and self._intercept_leaks(theta):
                self._measure_mean_low(point)
            step = self.curvature.newton_step(point.gradient)
            theta = theta - step
            size = self._size(theta) + EPS * self.target_scale + 1e-300
            change = float((self._size(step) / size).max())
            # Each step shrinks the error by about as much as the last did; the bound is far looser.
            expected = min(contraction, 30 * change / previous) if contraction < 1 else 1.0
            if change * expected <= self.goal or (count > 2 and change > previous / 2):
                break
            previous = change
        loss = np.maximum(point.loss - (step * point.gradient).sum(axis=0) / 2, 0)
        # The intercept cancels against mean · β, so it is moved before the last step is rounded into β.
        high, low = doubled.dot(np, np.concatenate([[1.0], -self.centre])[:, None], point.theta)
        theta[0] = high + (low - (step[0] - self.centre @ step[1:]))
        return theta, loss

    def _statistics(self) -> Statistics:
        spread, problem = self.covariance.spread, self.problem
        has_errors = not problem.penalised and self.covariance.matrix is not None
        return Statistics(
            rows=spread.rows,
            weight=spread.weight,
            weighted=problem.source.schema.weighted,
            mean=self.centre,
            noise=spread.noise[: problem.features],
            target_variance=spread.variance[problem.features :],
            inverse_root=self.curvature.whitenings[0].basis if has_errors else None,
            rounding=self.covariance.rounding * self.condition
            if self.covariance.rough
            else self.covariance.rounding,
        )
