"""Iterative refinement: Newton steps from the moments' solution, with gradients from the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from gdaccel.core import doubled
from gdaccel.core.protocols import Schema
from gdaccel.core.rows import Floats
from gdaccel.core.sums import FLOAT64_ROUNDING
from gdaccel.solvers.moments.inverse_hessian import InverseHessian
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.problem import Point, Problem, moved

# Relative errors to stay under: a tenth of what the docs promise.
_FLOAT64_GOAL = 1e-11
_FLOAT32_GOAL = 1e-7
LOSS_GOAL = 1e-7
# A bound takes every rounding at its worst, so it may use half of the promise.
BOUND_SLACK = 5.0
# Rounding is usually far under its bound. Up to this many goals for each target, float64 gradients
# are tried and checked. With more targets, passing that check by chance is less likely, and doubling dearer.
_WORTH_TRYING, _MOST_TRIED = 25.0, 1000.0
# Moving the slopes by this factor makes a gradient round afresh, even on repeated rows.
_DITHER = 1 + 2.0**-30
# With this few values a doubled pass costs next to nothing, so every digit is refined.
_SMALL_VALUES = 2048
_MOST_STEPS = 12
_MOST_GROWTH = 1000.0  # in a gradient's rounding, for the sake of speed
# The cancellation that a long double can bear and still give the last digit: none, on some platforms.
_EXTENDED_MARGIN = EPS / float(np.finfo(np.longdouble).eps) / 8


def accuracy_goal(schema: Schema) -> float:
    return _FLOAT32_GOAL if schema.precision.min() > EPS else _FLOAT64_GOAL


def is_small(moments: Moments) -> bool:
    return moments.rows * (1 + len(moments.mean)) <= _SMALL_VALUES


def slope_error(rounding: Any, condition: Any, size: Floats, target_scale: Floats) -> Floats:
    """What to expect of slopes of this standardised size, when they come from the moments alone."""
    return np.asarray(rounding * condition * np.maximum(size, target_scale))


def intercept_rounding(mean: Floats, mean_low: Floats, theta: Floats) -> Floats:
    """What the intercepts lack for fits through these means of [x, y], which have a column for each fit."""
    n = len(theta) - 1
    high, low = doubled.dot(np, np.concatenate([np.ones_like(mean[:1]), mean[:n]]), theta)
    return np.asarray((mean[n] - high) + (mean_low[n] - low - (mean_low[:n] * theta[1:]).sum(axis=0)))


class Refinement:
    """Sizes and errors are those of the standardised slopes, for each target."""

    def __init__(self, problem: Problem, inverse: InverseHessian) -> None:
        self.problem, self.inverse, self.moments = problem, inverse, inverse.moments
        n, moments = problem.features, inverse.moments
        self.centre, self.target_scale = moments.mean[:n], moments.deviation[n:]
        self.condition = inverse.condition
        self.small = is_small(moments)
        self.goal = EPS if self.small else accuracy_goal(problem.source.schema)

    def run(self) -> tuple[Floats, Floats, bool]:
        """θ in the user's units, its loss, and whether the steps reached their goal."""
        moments, beta = self.moments, self.inverse.slopes()
        theta = moments.through_the_mean(beta)
        size = self._size(theta)
        if self.small:
            if (found := self._extended_step(theta, size)) is not None:
                return found
            return self._refine(theta, np.inf)
        loss = (moments.variance[len(beta) :] - (beta * moments.cross).sum(axis=0)) / 2
        terms = np.maximum(size, self.target_scale)
        bound = np.maximum(
            moments.rounding * size, slope_error(moments.rounding, self.condition, size, self.target_scale)
        )
        is_accurate = (bound <= BOUND_SLACK * self.goal * size) & (
            moments.rounding * terms**2 <= LOSS_GOAL * loss
        )
        if is_accurate.all():
            return moved(theta, -self.centre), loss, True
        # Rounding a residual acts through κ; rounding the sum of its products, through κ².
        noise = 8 * EPS * self.condition**0.5 * size + FLOAT64_ROUNDING * self.condition * np.sqrt(
            2 * abs(loss)
        )
        return self._refine(theta, float((noise / (self.goal * size + 1e-300)).max()))

    def _size(self, theta: Floats) -> Floats:
        return np.sqrt(self.moments.variance[: len(self.centre)] @ theta[1:] ** 2)

    def _extended_step(self, theta: Floats, size: Floats) -> tuple[Floats, Floats, bool] | None:
        """One step in extended precision; None unless the fit is so mild that this gives every digit."""
        terms = np.maximum(size, self.target_scale) * np.maximum(self.condition, 1)
        if not (terms <= _EXTENDED_MARGIN * size).all():
            return None
        point = self.problem.evaluate(theta, self.centre, precision="extended")
        step, centre = self.inverse.newton_step(point.gradient), self.centre.astype(np.longdouble)
        theta = np.asarray(theta.astype(np.longdouble) - step)
        # The intercept cancels against mean · β, and the residuals against y.
        cancelled = abs(theta[0]) + abs(centre) @ abs(theta[1:]) * (terms / (size + 1e-300))
        theta[0] -= centre @ theta[1:]
        loss = point.loss - (step * point.gradient).sum(axis=0) / 2
        if not ((cancelled <= _EXTENDED_MARGIN * abs(theta[0])) & (loss > LOSS_GOAL * terms**2)).all():
            return None
        return theta.astype(np.float64), loss, True

    def _refine(self, theta: Floats, noise: float) -> tuple[Floats, Floats, bool]:
        """`noise` bounds what a float64 gradient's own rounding leaves, as a multiple of the goal."""
        use_doubled, is_mean_checked = noise > min(_WORTH_TRYING * theta.shape[1], _MOST_TRIED), False
        contraction = min(1.0, self.moments.rounding * float(np.max(self.condition, initial=1.0)))
        previous, was_near = np.inf, False
        for count in range(_MOST_STEPS):
            is_on_trial = noise > BOUND_SLACK and not use_doubled
            start = np.concatenate([theta[:1], theta[1:] * _DITHER]) if is_on_trial and count else theta
            point = self._evaluate(start, noise, doubled=use_doubled)
            if use_doubled and not is_mean_checked:
                is_mean_checked = True
                self._measure_mean_low(point)
            step = self.inverse.newton_step(point.gradient)
            last, theta = theta, start - step
            size = self._size(theta) + EPS * self.target_scale + 1e-300
            change = float((self._size(theta - last if is_on_trial else step) / size).max())
            # Each step shrinks the error by about as much as the last did; the bound is far looser.
            expected = min(contraction / BOUND_SLACK, 30 * change / previous if previous < np.inf else 1.0)
            is_near = converged = change * (expected if contraction < 1 else 1.0) <= self.goal
            if is_on_trial:
                # Two gradients round independently, so a small step between them shows the noise to be small.
                converged = change <= self.goal / 4
                use_doubled, was_near = was_near or (count > 1 and change > previous / 2), is_near
            elif count > 2 and change > previous / 2:
                break
            if converged:
                break
            previous = np.inf if use_doubled and not is_mean_checked else change
        loss = np.maximum(point.loss - (step * point.gradient).sum(axis=0) / 2, 0)
        # The intercept cancels against mean · β, so it is moved before the last step is rounded into β.
        high, low = doubled.dot(np, np.concatenate([[1.0], -self.centre])[:, None], point.theta)
        theta[0] = high + (low - (step[0] - self.centre @ step[1:]))
        return theta, loss, converged

    def _evaluate(self, theta: Floats, noise: float, *, doubled: bool) -> Point:
        """Centring is a third of the work on a card with little float64, so it is skipped where safe."""
        problem, moments, n = self.problem, self.moments, len(self.centre)
        if not (doubled or problem.source.backend.on_cpu):
            # By how much that enlarges the terms of the gradient, and those of a residual.
            offsets = (moments.magnitude[:n] / (moments.deviation[:n] + 1e-300))[moments.varied]
            terms = abs(self.centre) @ abs(theta[1:]) + moments.magnitude[n:]
            growth = max(offsets.max(initial=1), (terms / (self._size(theta) + 1e-300)).max())
            if growth < _MOST_GROWTH and growth * noise < 0.1:
                point = problem.evaluate(moved(theta, -self.centre), problem.origin)
                return Point(theta, point.loss, point.gradient_at(self.centre), self.centre, point.weight)
        return problem.evaluate(theta, self.centre, precision="doubled" if doubled else "float64")

    def _measure_mean_low(self, point: Point) -> None:
        """The intercept's rounding is a constant residual, which passes into β through the means' error.

        Where that matters, the error is measured: raising every residual by one amount moves the gradient
        by that times the mean of x − centre.
        """
        leak = EPS * abs(point.theta[0]) * self.moments.rounding * self.condition
        if not (leak > self.goal * self._size(point.theta)).any():
            return
        lifted, target = point.theta.copy(), np.argmax(abs(point.theta[0]))
        lifted[0] *= 2
        moved_by = self.problem.evaluate(lifted, self.centre, precision="doubled").gradient - point.gradient
        low = self.moments.mean_low.copy()
        low[: self.problem.features] = moved_by[1:, target] / moved_by[0, target]
        self.inverse = replace(self.inverse, moments=replace(self.moments, mean_low=low))
