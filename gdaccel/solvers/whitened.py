"""SGD and mini-batch descent at the automatic rate."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.conjugate import centred_start
from gdaccel.solvers.curvature import Whitening
from gdaccel.solvers.descent import Start
from gdaccel.solvers.problem import Point
from gdaccel.solvers.stopping import excess
from gdaccel.solvers.sweeper import Progress, Rates, Sweeper


def whitened_epochs(sweeper: Sweeper, first: Point, start: Start) -> Iterator[Point]:
    """In whitened coordinates, a rate of 1 / (delay + rows seen) makes θ a running mean of the rows' pulls.

    Each row then counts equally, so over a shuffled epoch their noise cancels, and the error at the start
    shrinks by delay / (delay + m). The delay grows whenever an epoch gains much less than that.
    """
    problem, m = sweeper.problem, sweeper.rows
    centre, continuing = problem.centre, bool(start.delays)
    point = problem.evaluate(first.theta_at(centre), centre) if continuing else centred_start(problem, first)
    above = excess(problem, point)
    whitenings = [_with_diagonal_penalty(each) for each in problem.curvature.whitenings]
    # A typical whitened row's squared length is the rank, and a step must stay under its inverse.
    delays = [] if start.delays is None else start.delays
    # The margin allows for heavy tails; a longer one would leave more of the starting error.
    margin = min(m / 256, 2048) * problem.can_factor
    delays[:] = delays or [2.0 * (len(each.inverse) + 1) + margin for each in whitenings]
    for number in count(start.epochs):
        # The intercept at the mean is solved for, since a large one would round small steps away.
        theta = point.theta.copy()
        theta[0] -= point.gradient[0]
        for each, delay in zip(whitenings, delays, strict=True):
            own = theta[:, each.targets]
            phi = np.concatenate([own[:1], each.to_white(own[1:])])
            penalty = each.l2 * (each.basis**2 if each.basis.ndim == 1 else (each.basis**2).sum(axis=0))
            decay = np.append(0.0, penalty)[:, None] * np.ones(len(each.targets))
            rates = _running_mean_rates(delay, sweeper.batch_size, decaying=problem.can_factor)
            phi = sweeper.epoch(number, phi, rates, decay, whitening=each).theta
            theta[1:, each.targets] = each.from_white(phi[1:])
        trial = problem.evaluate(theta, point.shift)
        trial_above = excess(problem, trial)
        # The excess is the sharper measure where it is exact: the loss itself carries rounding.
        improved = trial_above <= above if problem.can_factor else trial.loss <= point.loss
        for index, each in enumerate(whitenings):
            worst = each.targets[np.argmax((above / (point.loss + 1e-300))[each.targets])]
            if not problem.can_factor:
                delays[index] *= 1 if improved[each.targets].all() else 2
            elif not trial_above[worst] <= above[worst] * delays[index] / (delays[index] + m):
                delays[index] += min(m, 7 * delays[index])
        point, above = trial.where(improved, point), np.where(improved, trial_above, above)
        yield point.as_run()


def _running_mean_rates(delay: float, batch: int, *, decaying: bool) -> Rates:
    def rates(state: Progress, rows: int) -> Floats:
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


def _with_diagonal_penalty(whitening: Whitening) -> Whitening:
    """Rotated so that ‖β‖² has no cross terms in φ, which lets the penalty act as a plain decay."""
    if not whitening.l2 or whitening.basis.ndim == 1:
        return whitening
    rotation = np.linalg.eigh(whitening.basis.T @ whitening.basis)[1]
    return whitening._replace(basis=whitening.basis @ rotation, inverse=rotation.T @ whitening.inverse)
