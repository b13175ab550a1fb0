"""The normal equation: one Gram pass, then as much refinement as an error estimate asks for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdaccel.core import doubled
from gdaccel.core.history import History
from gdaccel.core.pickling import public
from gdaccel.core.protocols import Schema
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.fit import lasso_fit
from gdaccel.solvers.moments.inverse_hessian import InverseHessian, exact_inverse
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import Point, Problem, moved
from gdaccel.solvers.solver import Controls, Fit, Solver

# Relative errors to stay under: a tenth of what the docs promise.
_FLOAT64_GOAL = 1e-11
_FLOAT32_GOAL = 1e-7
_LOSS_GOAL = 1e-7
# With this few values a doubled pass costs next to nothing, so every digit is refined.
_SMALL_VALUES = 2048
_MOST_REFINEMENTS = 12


@public
@dataclass(frozen=True, kw_only=True)
class NormalEquation(Solver):
    """The direct solution. Rank-deficient and wide data get the one with the smallest ‖β‖."""

    def solve(self, problem: Problem, controls: Controls) -> Fit:
        if controls.theta0 is not None:
            raise ValueError("theta0 is for the descent solvers; the normal equation has no starting point")
        if not problem.penalty.is_smooth:
            return lasso_fit(problem, accuracy_goal(problem.source.schema))
        return exact_fit(problem)


def exact_fit(problem: Problem, inverse: InverseHessian | None = None) -> Fit:
    """The optimum, to the guaranteed accuracy. A caller who has the inverse Hessian already may pass it."""
    factorisation = problem.factorisation
    theta, loss = _Refinement(problem, inverse or exact_inverse(factorisation, problem.penalty.l2)).run()
    history = History(np.zeros(1, dtype=np.int64), loss[None], theta[None])
    return Fit(theta, loss, True, history, factorisation)


def accuracy_goal(schema: Schema) -> float:
    return _FLOAT32_GOAL if schema.precision.min() > EPS else _FLOAT64_GOAL


def slope_error(rounding: Any, condition: Any, size: Floats, target_scale: Floats) -> Floats:
    """What to expect of slopes of this standardised size, when they come from the moments alone."""
    return np.asarray(rounding * condition * np.maximum(size, target_scale))


def intercept_rounding(mean: Floats, mean_low: Floats, theta: Floats) -> Floats:
    """What the intercepts lack for fits through these means of [x, y], which have a column for each fit."""
    n = len(theta) - 1
    high, low = doubled.dot(np, np.concatenate([np.ones_like(mean[:1]), mean[:n]]), theta)
    return np.asarray((mean[n] - high) + (mean_low[n] - low - (mean_low[:n] * theta[1:]).sum(axis=0)))


class _Refinement:
    """Iterative refinement: Newton steps from the moments' solution, with gradients from the rows."""

    def __init__(self, problem: Problem, inverse: InverseHessian) -> None:
        self.problem, self.inverse, self.moments = problem, inverse, inverse.moments
        n, moments = problem.features, inverse.moments
        self.centre = moments.mean[:n]
        self.scale, self.target_scale = moments.deviation[:n, None], moments.deviation[n:]
        self.condition = float(np.max(inverse.condition, initial=1.0))
        self.small = moments.rows * sum(problem.shape) <= _SMALL_VALUES
        self.goal = EPS if self.small else accuracy_goal(problem.source.schema)

    def run(self) -> tuple[Floats, Floats]:
        """θ in the user's units, and its loss."""
        moments, beta = self.moments, self.inverse.slopes()
        theta = moments.through_the_mean(beta)
        loss = (moments.variance[len(beta) :] - (beta * moments.cross).sum(axis=0)) / 2
        if self.small or not self._is_accurate(theta, loss):
            return self._refine(theta, loss)
        return moved(theta, -self.centre), loss

    def _size(self, theta: Floats) -> Floats:
        """Each target's ‖β‖ in standardised units."""
        return np.sqrt(((theta[1:] * self.scale) ** 2).sum(axis=0))

    def _is_accurate(self, theta: Floats, loss: Floats) -> bool:
        size, rounding = self._size(theta), self.moments.rounding
        terms = np.maximum(size, self.target_scale)
        return bool(
            (slope_error(rounding, self.condition, size, self.target_scale) <= self.goal * size).all()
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
        leak = EPS * abs(theta[0]) * self.moments.rounding * self.condition
        return bool((leak > self.goal * self._size(theta)).any())

    def _measure_mean_low(self, point: Point) -> None:
        """Raising every residual by one amount moves the gradient by that times the mean of x − centre."""
        lifted, target = point.theta.copy(), np.argmax(abs(point.theta[0]))
        lifted[0] *= 2
        moved_by = self.problem.evaluate(lifted, self.centre, doubled=True).gradient - point.gradient
        low = self.moments.mean_low.copy()
        low[: self.problem.features] = moved_by[1:, target] / moved_by[0, target]
        self.inverse = replace(self.inverse, moments=replace(self.moments, mean_low=low))

    def _refine(self, theta: Floats, loss: Floats) -> tuple[Floats, Floats]:
        use_doubled = self.small or self._needs_doubled(theta, loss)
        contraction = min(1.0, self.moments.rounding * self.condition)
        previous = 1.0
        for count in range(_MOST_REFINEMENTS):
            point = self.problem.evaluate(theta, self.centre, doubled=use_doubled)
            if count == 0 and use_doubled and self._intercept_leaks(theta):
                self._measure_mean_low(point)
            step = self.inverse.newton_step(point.gradient)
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
