"""SGD and mini-batch descent at the automatic rate."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.conjugate import centred_start
from gdaccel.solvers.descent.stopping import excess
from gdaccel.solvers.descent.sweeper import Position, Rates, Sweeper
from gdaccel.solvers.moments.factorisation import Whitening
from gdaccel.solvers.moments.inverse_hessian import PenaltyGroup, SpectralInverse
from gdaccel.solvers.problem import Point


def whitened_epochs(sweeper: Sweeper, first: Point) -> Iterator[Point]:
    """In whitened coordinates, a rate of 1 / (delay + rows seen) makes θ a running mean of the rows' pulls.

    Each row then counts equally, so over a shuffled epoch their noise cancels, and the error at the start
    shrinks by delay / (delay + m). The delay grows whenever an epoch gains much less than that.
    """
    problem, m = sweeper.problem, sweeper.rows
    point = centred_start(problem, first)
    above = excess(problem, point)
    preconditioner = problem.preconditioner
    # Each group holds n × n matrices, so many groups are made afresh for each epoch. Those need no rotation.
    is_spectral = isinstance(preconditioner, SpectralInverse)
    kept = None if is_spectral else [_with_diagonal_penalty(each) for each in preconditioner.groups()]
    # A typical whitened row's squared length is the rank, and a step must stay under its inverse.
    # The margin allows for heavy tails; a longer one would leave more of the starting error.
    margin = min(m / 256, 2048) * problem.can_factor
    members, delays = [], []
    for targets, _, whitening in kept or preconditioner.groups():
        members.append(targets)
        delays.append(2.0 * (len(whitening.root) + 1) + margin)
    for number in count():
        # The intercept at the mean is solved for, since a large one would round small steps away.
        theta = point.theta.copy()
        theta[0] -= point.gradient[0]
        for group, delay in zip(kept or preconditioner.groups(), delays, strict=True):
            targets, l2, whitening = group
            phi = np.concatenate([theta[:1, targets], whitening.to_white(theta[1:, targets])])
            squares = whitening.basis**2
            decay = np.append(0.0, l2 * (squares if squares.ndim == 1 else squares.sum(axis=0)))
            rates = _running_mean_rates(delay, sweeper.batch_size, decaying=problem.can_factor)
            phi = sweeper.epoch(number, phi, rates, decay[:, None] * np.ones(len(targets)), group=group).theta
            theta[1:, targets] = whitening.from_white(phi[1:])
        trial = problem.evaluate(theta, point.shift)
        trial_above = excess(problem, trial)
        # The excess is the sharper measure where it is exact: the loss itself carries rounding.
        improved = trial_above <= above if problem.can_factor else trial.loss <= point.loss
        for index, targets in enumerate(members):
            worst = targets[np.argmax((above / (point.loss + 1e-300))[targets])]
            if not problem.can_factor:
                delays[index] *= 1 if improved[targets].all() else 2
            elif not trial_above[worst] <= above[worst] * delays[index] / (delays[index] + m):
                delays[index] += min(m, 7 * delays[index])
        point, above = trial.where(improved, point), np.where(improved, trial_above, above)
        yield point.as_run()


def _running_mean_rates(delay: float, batch: int, *, decaying: bool) -> Rates:
    def rates(state: Position, rows: int) -> Floats:
        # A batch's gradient is a mean, so its rate is that of one row times its size.
        if decaying:
            totals = np.arange(batch, rows + batch, batch, dtype=np.float64)
            totals += delay + state.rows
            result = np.divide(batch, totals, out=totals)
        else:
            result = np.full(-(-rows // batch), batch / (delay + batch * delay / (2 * state.theta.shape[0])))
        if short := rows % batch:
            result[-1] = short / (delay + state.rows + rows) if decaying else result[-1] * short / batch
        return result

    return rates


def _with_diagonal_penalty(group: PenaltyGroup) -> PenaltyGroup:
    """Rotated so that ‖β‖² has no cross terms in φ, which lets the penalty act as a plain decay."""
    basis, root, condition = group.whitening
    if not group.l2 or basis.ndim == 1:
        return group
    rotation = np.linalg.eigh(basis.T @ basis)[1]
    return group._replace(whitening=Whitening(basis @ rotation, rotation.T @ root, condition))
