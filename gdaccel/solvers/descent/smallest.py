"""Moves descent's minimiser to the one with the smallest ‖β‖, which the normal equation gives.

Steps that are scaled by the variances reach the smallest β in standardised units instead. The two differ
only along the columns' dependences, so the move changes no fitted value.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.choice import exact_after
from gdaccel.solvers.descent.conjugate import conjugate_steps
from gdaccel.solvers.descent.preconditioner import Diagonal, Exact
from gdaccel.solvers.descent.search import LineSearch
from gdaccel.solvers.descent.stopping import StopTest
from gdaccel.solvers.problem import Point, dot, moved
from gdaccel.solvers.solver import Fit

# A penalty of this share of the least variance moves β only along dependences.
_FAINT = 1e-9
# Beside a variance this many times the median, or as much smaller, such a penalty is lost in rounding.
_RANGE = 1e12
_TOLERANCE = 1e-6  # as a share of ‖β‖
_RISE_ALLOWED = 1e-5  # in J, as a share of the stop test's tolerance
_UNFINISHED = (
    "BatchGD reached the least loss, but not the smallest coefficients that have it. "
    'Raise max_epochs, add an l2, or use solver="normal".'
)


def smallest_fit(diagonal: Diagonal, history: History, is_done: StopTest, most_steps: int) -> Fit:
    """`history` ends at a minimiser, which is replaced."""
    if diagonal.is_even or diagonal.l2.min() >= _faint_penalty(weights := _weights(diagonal)):
        return Fit.ending(history, True)
    problem, patience = diagonal.problem, exact_after(diagonal)
    before = problem.evaluate(moved(history.theta[-1], diagonal.centre), diagonal.centre)
    steps: Iterator[Point] = iter(())
    if (projected := _projected(diagonal, before, weights, int(min(patience, most_steps)))) is not None:
        after = problem.evaluate(projected, diagonal.centre)
        after = after._replace(excess=np.maximum(after.loss - before.loss, 0) / _RISE_ALLOWED)
        # J has risen only if the penalty shrank a direction that is weak but real.
        steps = iter([after]) if is_done(after.as_run())[0] else conjugate_steps(diagonal, after)
    elif patience < math.inf:
        exact = Exact(problem)
        steps = conjugate_steps(exact, exact.start(problem.evaluate(np.zeros(problem.shape), exact.centre)))
    for point in islice(steps, most_steps):
        if is_done(point.as_run())[0]:
            history.theta[-1] = point.theta_at(0.0)
            return Fit.ending(history, True)
    return Fit.ending(history, False, _UNFINISHED)


def _weights(diagonal: Diagonal) -> Floats:
    """Each coefficient's weight in the tolerance, (n, 1). One with 0 stays as it is.

    They are the variances, capped at their median, so that a huge coefficient in tiny units loosens nothing.
    """
    varied, variance = diagonal.moments.varied, diagonal.moments.variance[: diagonal.problem.features]
    median = np.median(variance[varied])
    # In wide data every column is dependent, so a large one has to move with the others.
    in_range = (variance > median / _RANGE) & ((variance < median * _RANGE) | diagonal.is_wide)
    return np.asarray(np.minimum(variance, median) * (varied & in_range))[:, None]


def _faint_penalty(weights: Floats) -> float:
    return _FAINT * float(weights[weights > 0].min())


def _projected(diagonal: Diagonal, point: Point, weights: Floats, most_steps: int) -> Floats | None:
    """The ridge fit, at a faint penalty, to this point's own fitted values; None if it takes more steps.

    Their residual is exactly zero, so the gradient is the penalty's alone. A measured one would drown it.
    """
    problem, faint = diagonal.problem, _faint_penalty(weights)
    ridge = replace(problem, penalty=replace(problem.penalty, l2=np.maximum(diagonal.l2, faint)))
    scaling, gradient = Diagonal(ridge), faint * point.theta * (diagonal.l2 < faint)
    gradient[0] = 0
    # An infinite J is never measured afresh.
    search = LineSearch(ridge, point._replace(loss=np.full_like(point.loss, np.inf), gradient=gradient))
    allowed = _TOLERANCE**2 * dot(gradient[1:], weights * gradient[1:])
    for _ in range(most_steps):
        left = search.point.gradient
        if (finished := dot(left[1:], weights * left[1:]) <= allowed).all():
            return search.point.theta
        step = scaling.step(left)
        step[1:] *= weights > 0
        search.aim(step)
        search.move(~finished)
    return None
