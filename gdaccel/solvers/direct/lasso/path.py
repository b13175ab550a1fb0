"""Fits for many values of `l1`, each starting from the one before."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.cross_validation import Slopes
from gdaccel.solvers.direct.lasso.active_set import ActiveSet, Anchor
from gdaccel.solvers.direct.lasso.factor import ScaledHessian
from gdaccel.solvers.direct.lasso.optimiser import Optimiser
from gdaccel.solvers.moments.factorisation import RowsNeededError
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import moved

# A shorter path does not repay loading Numba. With more features, BLAS's block updates are the quicker.
_FEWEST_COMPILED_FITS = 20
_MOST_COMPILED_FEATURES = 1024
# The largest error, as rounding × condition number, to accept from an R factor's Gram matrix, or any other.
_SQUARED_ROOT_ERROR = 1e-8
_GRAM_ERROR = 1e-3


class Penalties(NamedTuple):
    """A path's, with the largest `l1` first."""

    base: Penalty  # gives the bounds and the number of targets
    l1s: Floats
    l2s: Floats

    def at(self, index: int | Integers) -> Penalty:
        """One index, or one for each target."""
        zeros = np.zeros(len(self.base.l2))
        return replace(self.base, l1=self.l1s[index] + zeros, l2=self.l2s[index] + zeros)


def largest_l1(penalty: Penalty, moments: Moments, gradient: Floats) -> float:
    """The least that holds β as near zero as the bounds allow. `gradient` is the loss's at that β."""
    beta = penalty.projected(np.zeros(gradient.shape))
    violation = penalty.violation(beta, gradient + penalty.gradient(beta))
    return float(violation[moments.varied].max(initial=0.0))


def path_slopes(moments: Moments, penalties: Penalties) -> Slopes:
    """From the moments alone. Raises RowsNeededError if they are a Gram matrix, and too inaccurate."""
    count, (n, k) = len(penalties.l1s), moments.cross.shape
    beta, condition = np.empty((count, n, k)), np.empty((count, k))
    compiles = count >= _FEWEST_COMPILED_FITS and n <= _MOST_COMPILED_FEATURES
    hessian = ScaledHessian(moments, 0.0) if compiles else None
    for target in range(k):
        beta[..., target], condition[:, target] = _follow(moments, penalties, target, hessian)
    return Slopes.of(moments, beta, condition)


def path_thetas(source: Source, moments: Moments, penalties: Penalties, goal: float) -> Floats:
    """(len(l1s), n + 1, k), in the user's units. It reads the rows only where an error estimate asks."""
    n, k = moments.cross.shape
    thetas, inexact = np.zeros((len(penalties.l1s), n + 1, k)), np.ones(len(penalties.l1s), dtype=bool)
    with suppress(RowsNeededError):
        slopes = path_slopes(moments, penalties)
        thetas = moved(moments.through_the_mean(slopes.beta), -moments.mean[:n])
        inexact[:] = ~(slopes.error <= goal * slopes.size).all(axis=1)
    optimiser = Optimiser(source, moments, thetas[inexact.argmax(), 1:])
    for index in np.flatnonzero(inexact).tolist():
        thetas[index] = optimiser.fit(penalties.at(index), goal)[0]
    return thetas


def _follow(
    moments: Moments, penalties: Penalties, target: int, compiled: ScaledHessian | None
) -> tuple[Floats, Floats]:
    """One target's slopes and their condition numbers. The kernel solves all that it can."""
    base, l1s, l2s = penalties
    beta, condition = np.zeros((len(l1s), moments.features)), np.empty(len(l1s))
    anchor, done, active = Anchor.at_zero(moments).of_target(target), 0, None
    while done < len(l1s):
        if compiled is not None:
            solved = _follow_compiled(compiled, penalties, target, done, beta, condition)
            done, active = done + solved, None if solved else active
            if done == len(l1s):
                break
        if active is None or active.hessian.l2 != l2s[done]:
            active = ActiveSet(ScaledHessian(moments, l2s[done]), base, beta[max(done - 1, 0)])
        found = active.minimise(l1s[done], anchor)
        if moments.root is not None and moments.rounding * found.condition > _SQUARED_ROOT_ERROR:
            found = active.minimise(l1s[done], Anchor.on_root(moments, found.beta, target))
        beta[done], condition[done], done = found.beta, found.condition, done + 1
    return beta, condition


def _follow_compiled(
    hessian: ScaledHessian, penalties: Penalties, target: int, first: int, beta: Floats, condition: Floats
) -> int:
    """Fills in `beta` and `condition` from `first` on, and returns how many it could."""
    from gdaccel.backends.numpy.paths.lasso import follow_path

    moments, scale, (lower, upper) = hessian.moments, hessian.scale, hessian.bounds(penalties.base)
    columns = np.array([moments.cross[:, target] / scale, 1 / scale, scale**-2, lower, upper])
    # Past the last of these limits, a direction may be no larger than its columns' rounding.
    error = _GRAM_ERROR if moments.root is None else _SQUARED_ROOT_ERROR
    most_condition = min(error / moments.rounding, hessian.noise[moments.varied].max(initial=1e-99) ** -2)
    limits = np.array([moments.rounding, moments.deviation[moments.features + target], most_condition])
    x = np.empty_like(beta[first:])
    x[0] = np.clip(beta[max(first - 1, 0)] * scale, lower, upper)
    settings = np.column_stack([penalties.l1s[first:], penalties.l2s[first:]])
    solved = follow_path(hessian.covariance, columns, settings, limits, x, condition[first:])
    beta[first : first + solved] = x[:solved] / scale
    return solved
