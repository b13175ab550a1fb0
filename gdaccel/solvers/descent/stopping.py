"""Tests of whether descent is done. Each takes a run of epochs and answers for every one."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.conjugate import conjugate_steps
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import Point, Problem

StopTest: TypeAlias = Callable[[Point], NDArray[np.bool_]]

# A perfect fit has J = 0, which no relative test reaches; this share of y's variance stands in.
_PERFECT_FIT = 1e-20
# A diagonal preconditioner understates the excess by up to the condition number, hence so small a share.
_SETTLED = 1e-16
# At most this many for each epoch, so that `max_epochs` bounds the work.
_PROBE_STEPS = 32


def gradient_below(tol: float) -> StopTest:
    return lambda run: (np.linalg.norm(run.gradient_at(0.0), axis=-2) < tol).all(axis=-1)


def excess(problem: Problem, point: Point) -> Floats:
    """J minus its minimum, for each target. Exact unless the preconditioner is only diagonal."""
    gradient, inverse = point.gradient_at(problem.centre), problem.preconditioner
    twice = (gradient * inverse.newton_step(gradient)).sum(axis=-2)
    if problem.penalty.is_active:
        twice += problem.penalty.l2 * (inverse.idle_part(point.theta[..., 1:, :]) ** 2).sum(axis=-2)
    return twice / 2


def near_optimum(problem: Problem, first: Point, share: float) -> StopTest:
    """Whether J exceeds its minimum by at most this share of it, whatever the units of X and y."""
    floor = _floor(problem, first)
    if not problem.can_factor:
        return _near_probe(problem, first, share, floor)
    moments = problem.variances
    # Where X explains little, all of β is worth less than that share of J. The share then applies to what
    # X explains, down to a tenth of what sampling error alone would explain.
    sampling = min(share, 0.1 * problem.shape[0] / moments.rows)

    def test(run: Point) -> NDArray[np.bool_]:
        above = excess(problem, run)
        lowest = np.maximum(run.loss - above, 0)
        explained = moments.variance[problem.features :] / 2 - lowest
        allowed = np.clip(share * explained, sampling * lowest, share * lowest)
        return np.asarray((above <= allowed + floor).all(axis=-1))

    return test


def _near_probe(problem: Problem, first: Point, share: float, floor: Floats) -> StopTest:
    """With no factor to solve with, conjugate steps find the minimum. They go only as far as needed."""
    steps, is_settled, probe = conjugate_steps(problem, first), settled(problem, first), first

    def test(run: Point) -> NDArray[np.bool_]:
        nonlocal probe
        for _ in range(_PROBE_STEPS):
            near = _within(run, run.loss - probe.loss, share, floor)
            if not near.any() or is_settled(probe):
                return near
            probe = next(steps)
        return np.zeros_like(near)

    return test


def settled(problem: Problem, first: Point) -> StopTest:
    """Whether conjugate steps on a diagonal preconditioner have nothing left to gain."""
    floor = _floor(problem, first)
    return lambda run: _within(run, excess(problem, run), _SETTLED, floor)


def _within(run: Point, above: Floats, share: float, floor: Floats) -> NDArray[np.bool_]:
    return np.asarray((above <= share * np.maximum(run.loss - above, 0) + floor).all(axis=-1))


def _floor(problem: Problem, first: Point) -> Floats:
    targets = slice(problem.features, None)
    floor = _PERFECT_FIT * problem.variances.variance[targets] + 4 * problem.variances.noise[targets] ** 2
    # Only a y of zeros has no scale of its own.
    return np.where(floor > 0, floor, EPS**2 * first.loss)
