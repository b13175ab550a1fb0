"""Batch descent with an automatic rate: preconditioned conjugate directions and an exact line search."""

from collections.abc import Iterator

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.problem import Point, Problem

# A trial step this close to the best one is kept, which saves a pass.
_CLOSE_ENOUGH = 1e-3
_LOSS_ROUNDING = 1e-13


def centred_start(problem: Problem, first: Point) -> Point:
    """The starting point with its intercept at the mean, less any part of β that only adds penalty."""
    theta = first.theta_at(problem.centre)
    idle = problem.preconditioner.idle_part(theta[1:])
    if problem.can_factor and not theta.any():
        # From zero, the best intercept is known, and so is the gradient there.
        n, moments = problem.features, problem.moments
        theta[0] = moments.mean[n:]
        gradient = -np.concatenate([moments.mean_low[None, n:], moments.cross])
        return Point(theta, moments.variance[n:] / 2, gradient, problem.centre, first.weight)
    theta[1:] -= idle
    theta[0] -= first.gradient[0]
    return problem.evaluate(theta, problem.centre)


def conjugate_steps(problem: Problem, first: Point) -> Iterator[Point]:
    """Each epoch's point. The loss never rises, and with the exact curvature one step is usually enough."""
    point = centred_start(problem, first)
    newton = direction = problem.preconditioner.newton_step(point.gradient)
    rate = np.ones_like(point.loss)
    while True:
        trial = problem.evaluate(point.theta - rate * direction, point.shift)
        # J is quadratic along the line, so two slopes locate its minimum.
        slope = _dot(point.gradient, direction)
        stretch = _ratio(slope, slope - _dot(trial.gradient, direction), 1.0)
        if not (abs(stretch - 1) < _CLOSE_ENOUGH).all():
            trial = problem.evaluate(point.theta - stretch * rate * direction, point.shift)
        improved = trial.loss <= point.loss * (1 + _LOSS_ROUNDING)
        previous, point = point, trial.where(improved, point)
        yield point
        progress, newton = _dot(previous.gradient, newton), problem.preconditioner.newton_step(point.gradient)
        # Polak and Ribière's form, which restarts by itself when rounding takes over.
        direction = (
            newton + _ratio(_dot(point.gradient - previous.gradient, newton), progress, 0.0) * direction
        )
        rate = np.where(improved, rate * stretch, 1.0)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray((a * b).sum(axis=0))


def _ratio(a: Floats, b: Floats, otherwise: float) -> Floats:
    return np.divide(a, b, out=np.full_like(a, otherwise), where=(a > 0) & (b > 0))
