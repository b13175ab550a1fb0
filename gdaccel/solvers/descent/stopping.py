"""Tests of whether descent is done. Each takes a run of epochs and answers for every one."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.conjugate import conjugate_steps
from gdaccel.solvers.descent.preconditioner import Diagonal, Preconditioner
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import Point, dot

StopTest: TypeAlias = Callable[[Point], NDArray[np.bool_]]

# A perfect fit has J = 0, which no relative test reaches; this share of y's variance stands in.
PERFECT_FIT = 1e-20
# y's own rounding is allowed too, up to this share of its variance.
_BLURRED = 1e-10
# Where large terms of x·β cancel, J holds their rounding. Up to this share of y's variance, that is allowed.
_MOST_CANCELLATION = 1e-14
_INTERCEPT_MARGIN = 1 + 1e-9
# At most this many for each epoch, so that `max_epochs` bounds the work.
_PROBE_STEPS = 32


def gradient_below(tol: float) -> StopTest:
    return lambda run: (np.linalg.norm(run.gradient_at(0.0), axis=-2) < tol).all(axis=-1)


def near_optimum(preconditioner: Preconditioner, first: Point, share: float, *, probes: bool) -> StopTest:
    """Whether J is shown to exceed its minimum by at most this share of it, whatever the units of X and y.

    `probes` is for a solver whose own gradient never gets small enough for a diagonal's bound.
    """
    is_near = _tolerance(preconditioner, first, share)

    def test(run: Point) -> NDArray[np.bool_]:
        above = preconditioner.excess(run) if run.excess is None else run.excess
        # No intercept is nearer than its own rounding.
        unavoidable = np.minimum(run.gradient[..., 0, :] ** 2 / 2, _target_rounding(preconditioner))
        return is_near(run, above - unavoidable * _INTERCEPT_MARGIN)

    return (
        _with_probe(test, is_near, preconditioner)
        if probes and isinstance(preconditioner, Diagonal)
        else test
    )


_Tolerance: TypeAlias = Callable[[Point, Floats], NDArray[np.bool_]]


def _tolerance(preconditioner: Preconditioner, first: Point, share: float) -> _Tolerance:
    """Judges a run by how far they may be above the minimum."""
    moments, targets = preconditioner.moments, slice(preconditioner.problem.features, None)
    variance, rounding = moments.variance[targets], _target_rounding(preconditioner)
    # Where y varies little beside its mean, its rounding must not excuse the slopes.
    floor = PERFECT_FIT * variance + np.minimum(rounding, _BLURRED * variance)
    # A constant y has no scale of its own.
    floor = np.where(floor > 0, floor, np.where(rounding > 0, rounding, EPS**2 * first.loss))
    most_rounding = _MOST_CANCELLATION * variance
    # Where X explains little, all of β is worth less than that share of J. The share then applies to what
    # X explains, down to a tenth of what sampling error alone would explain.
    sampling = min(share, 0.1 * len(first.theta) / moments.rows)

    def is_near(run: Point, above: Floats) -> NDArray[np.bool_]:
        lowest = np.maximum(run.loss - above, 0)
        explained = variance / 2 - lowest
        allowed = np.clip(share * explained, sampling * lowest, share * lowest)
        left = np.minimum(above, run.loss) - allowed - floor
        if ((left > 0) & (left <= most_rounding)).any():
            terms = dot(moments.variance[: targets.start, None], run.theta[..., 1:, :] ** 2)
            left -= np.minimum((4 * EPS) ** 2 * terms, most_rounding)
        return np.asarray((left <= 0).all(axis=-1))

    return is_near


def _target_rounding(preconditioner: Preconditioner) -> Floats:
    return 4 * preconditioner.moments.noise[preconditioner.problem.features :] ** 2


def _with_probe(own_test: StopTest, is_near: _Tolerance, diagonal: Diagonal) -> StopTest:
    """Conjugate steps close in on the least J from both sides. They go only as far as it takes to judge."""
    steps: Iterator[Point] | None = None
    lower, upper = np.zeros(len(diagonal.l2)), np.full(len(diagonal.l2), np.inf)

    def test(run: Point) -> NDArray[np.bool_]:
        nonlocal steps, lower, upper
        met = own_test(run)
        for _ in range(_PROBE_STEPS if run.excess is None else 0):
            met |= is_near(run, run.loss - lower)
            if met.any() or not is_near(run, np.maximum(run.loss - upper, 0)).any():
                break
            if steps is None:
                start = Point(run.theta[0], run.loss[0], run.gradient[0], run.shift, run.weight)
                steps = conjugate_steps(diagonal, diagonal.start(start))
            probe = next(steps)
            assert probe.excess is not None
            lower, upper = np.maximum(lower, probe.loss - probe.excess), probe.loss
        return met

    return test
