"""SGD and mini-batch descent at the automatic rate, in the coordinates of the exact Hessian."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.preconditioner import Exact
from gdaccel.solvers.descent.sweeper import Plan, Position, Rates, Sweeper
from gdaccel.solvers.moments.inverse_hessian import PenaltyGroup, SpectralInverse
from gdaccel.solvers.moments.whitening import Whitening
from gdaccel.solvers.problem import Point, moved

# The first rows each have their own rate. After them, a slice of up to a quarter of the rows seen shares
# one, which changes no row's weight by more than an eighth and needs no array of rates.
_ROWS_WITH_OWN_RATES = 1 << 18
_SEEN_PER_SLICE = 4


def whitened_epochs(sweeper: Sweeper, exact: Exact, first: Point) -> Iterator[Point]:
    """In whitened coordinates, a rate of 1 / (delay + rows seen) makes θ a running mean of the rows' pulls.

    Each row then counts equally, so over a shuffled epoch their noise cancels, and the error at the start
    shrinks by delay / (delay + m). The delay grows whenever an epoch gains much less than that.
    """
    problem, m, inverse = sweeper.problem, sweeper.rows, exact.inverse
    point = exact.start(first)
    above = exact.excess(point)
    # Each group holds n × n matrices, so many groups are made afresh for each epoch. Those need no rotation.
    is_spectral = isinstance(inverse, SpectralInverse)
    kept = None if is_spectral else [_with_diagonal_penalty(each) for each in inverse.groups()]
    # A typical whitened row's squared length is the rank, and a step must stay under its inverse.
    # The margin allows for heavy tails; a longer one would leave more of the starting error.
    members, delays = [], []
    for targets, _, whitening in kept or inverse.groups():
        members.append(targets)
        delays.append(2.0 * (len(whitening.root) + 1) + min(m / 256, 2048))
    for number in count():
        # The intercept at the mean is solved for, since a large one would round small steps away.
        theta = point.theta.copy()
        theta[0] -= point.gradient[0]
        for (targets, l2, whitening), delay in zip(kept or inverse.groups(), delays, strict=True):
            phi = np.concatenate([theta[:1, targets], whitening.to_white(theta[1:, targets])])
            plan = Plan(
                _running_mean_rates(delay, sweeper.batch_size),
                np.append(0.0, l2 * (whitening.basis**2).sum(axis=0))[:, None] * np.ones(len(targets)),
                exact.centre,
                whitening.basis,
                targets=targets,
                longest=_longest_slice,
                to_theta=partial(_to_theta, whitening, exact.centre),
            )
            theta[1:, targets] = whitening.from_white(sweeper.epoch(number, phi, plan).theta[1:])
        trial = problem.evaluate(theta, point.shift)
        trial_above = exact.excess(trial)
        # The excess is the sharper measure: the loss itself carries rounding.
        improved = trial_above <= above
        for index, targets in enumerate(members):
            worst = targets[np.argmax((above / (point.loss + 1e-300))[targets])]
            if not trial_above[worst] <= above[worst] * delays[index] / (delays[index] + m):
                delays[index] += min(m, 7 * delays[index])
        point, above = trial.where(improved, point), np.where(improved, trial_above, above)
        yield point._replace(excess=above)


def _to_theta(whitening: Whitening, centre: Floats, phi: Floats) -> Floats:
    return moved(np.concatenate([phi[:1], whitening.from_white(phi[1:])]), -centre)


def _longest_slice(seen: int) -> int:
    return seen // _SEEN_PER_SLICE if seen >= _ROWS_WITH_OWN_RATES else _ROWS_WITH_OWN_RATES


def _running_mean_rates(delay: float, batch: int) -> Rates:
    def rates(state: Position, rows: int) -> Floats:
        # A batch's gradient is a mean, so its rate is that of one row times its size.
        seen, short = delay + state.rows, rows % batch
        if state.rows >= _ROWS_WITH_OWN_RATES and not short:
            # This rate shrinks the error over the slice by just as much as the rows' own would.
            return np.broadcast_to(-np.expm1(-np.log1p(rows / seen) * batch / rows), rows // batch)
        result = batch / (seen + np.arange(batch, rows + batch, batch, dtype=np.float64))
        if short:
            result[-1] = short / (seen + rows)
        return result

    return rates


def _with_diagonal_penalty(group: PenaltyGroup) -> PenaltyGroup:
    """Rotated so that ‖β‖² has no cross terms in φ, which lets the penalty act as a plain decay."""
    basis, root, condition = group.whitening
    if not group.l2:
        return group
    rotation = np.linalg.eigh(basis.T @ basis)[1]
    return group._replace(whitening=Whitening(basis @ rotation, rotation.T @ root, condition))
