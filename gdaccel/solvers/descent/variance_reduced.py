"""SGD and mini-batch descent at the automatic rate, where there is no exact Hessian.

The updates are those of SVRG (Johnson and Zhang, 2013): a row's gradient, minus its gradient at the epoch's
start, plus the full gradient there. Their noise then shrinks with the error. For least squares the first two
terms are the row's gradient for y = 0, at the distance moved so far.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.conjugate import conjugate_steps
from gdaccel.solvers.descent.coordinates import Coordinates
from gdaccel.solvers.descent.preconditioner import Preconditioner
from gdaccel.solvers.descent.search import LineSearch
from gdaccel.solvers.descent.sweeper import Plan, Position, Sweeper
from gdaccel.solvers.problem import Point, moved

# The rate is constant within a slice, and falls to zero over the epoch.
_SLICES = (4, 32)
# The most that a slice's rates may add up to, times the largest curvature; and times the penalty's, which
# is at most 1 but is taken only once for each slice.
_LONGEST_SLICE, _LONGEST_PENALISED_SLICE = 3.0, 1.5
# An epoch whose best multiple is under this has overshot.
_OVERSHOT = 0.4
# What is left after this many epochs lies in directions too weak for any stable rate to reach.
_MOST_STOCHASTIC_EPOCHS = 50
_CONJUGATE_STEPS_AN_EPOCH = 32


def variance_reduced_epochs(
    sweeper: Sweeper,
    preconditioner: Preconditioner,
    groups: list[Coordinates],
    first: Point,
    *,
    measured: bool,
) -> Iterator[Point]:
    """Each epoch ends with an exact line search along the way that it went, so the loss never rises."""
    search, shares = LineSearch(sweeper.problem, preconditioner.start(first)), np.ones(len(groups))
    lowest = first.loss
    for number in range(_MOST_STOCHASTIC_EPOCHS):
        back = np.zeros(first.theta.shape)
        for own, share in zip(groups, shares, strict=True):
            plan = _plan(sweeper, own, search.point, share)
            back[:, own.targets] = -own.step(sweeper.epoch(number, 0 * plan.decay, plan).theta)
        back[:, ~(abs(back).max(axis=0) < 1e100)] = 0
        search.aim(back)
        # A target that has nothing left to gain says nothing about the rate.
        overshot = (search.rate < _OVERSHOT) & (search.point.loss > 0)
        shares /= [2 if overshot[own.targets].any() else 1 for own in groups]
        point = search.move()
        point = search.measure() if measured else point
        lowest = np.minimum(lowest, point.loss)
        yield point._replace(loss=lowest)
    steps = conjugate_steps(preconditioner, search.measure(), measured=measured)
    for point in islice(steps, _CONJUGATE_STEPS_AN_EPOCH - 1, None, _CONJUGATE_STEPS_AN_EPOCH):
        yield point._replace(loss=np.minimum(lowest, point.loss))


def _plan(sweeper: Sweeper, own: Coordinates, anchor: Point, share: float) -> Plan:
    """`share` scales the rates."""
    m, batch = sweeper.rows, sweeper.batch_size
    # The rates' sum over the epoch. It should shrink the weakest direction to the noise that remains.
    wanted = math.log(2 + m / own.trace) * 0.4 / own.smallest if own.smallest else math.inf
    total = min(wanted, m / (2 * (own.trace + batch * own.largest))) * share
    longest = min(_LONGEST_SLICE / own.largest, _LONGEST_PENALISED_SLICE if own.l2 else math.inf)
    slices = int(np.clip(2 * total / longest, *_SLICES))
    total, length = min(total, longest * slices / 2), -(-m // (slices * batch)) * batch

    def rates(state: Position, rows: int) -> Floats:
        rate = 2 * total / m * (1 - (state.rows + rows / 2) / m)
        if short := rows % batch:
            return np.append(np.full(rows // batch, rate * batch), rate * short)
        return np.broadcast_to(rate * batch, rows // batch)

    at_anchor, decay = own.gradient(anchor.gradient[:, own.targets]), np.zeros((len(anchor.theta), 1))
    decay[1:] = own.l2

    def pull(phi: Floats) -> Floats:
        return at_anchor + own.gradient(decay * own.step(phi)) if own.l2 and phi.any() else at_anchor

    return Plan(
        rates,
        np.zeros_like(at_anchor),
        anchor.shift,
        own.basis,
        own.deflation,
        own.targets,
        lambda _: length,
        pull,
        partial(_to_theta, own, anchor),
    )


def _to_theta(own: Coordinates, anchor: Point, phi: Floats) -> Floats:
    return moved(anchor.theta[:, own.targets] + own.step(phi), -anchor.shift)
