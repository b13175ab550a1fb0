"""Fits for many values of `l1`, each starting from the one before."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.cross_validation import Slopes
from gdaccel.solvers.direct.lasso.active_set import ActiveSet, Anchor
from gdaccel.solvers.direct.lasso.compiled import SQUARED_ROOT_ERROR, CompiledActiveSet
from gdaccel.solvers.direct.lasso.costs import repays_compiling
from gdaccel.solvers.direct.lasso.factor import ScaledHessian
from gdaccel.solvers.direct.lasso.optimiser import Optimiser
from gdaccel.solvers.moments.factorisation import RowsNeededError, factorise
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import moved


class Penalties(NamedTuple):
    """A path's, with the largest `l1` first."""

    base: Penalty  # gives the bounds and the number of targets
    l1s: Floats
    l2s: Floats

    def at(self, index: int | Integers) -> Penalty:
        """One index, or one for each target."""
        zeros = np.zeros(len(self.base.l2))
        return replace(self.base, l1=self.l1s[index] + zeros, l2=self.l2s[index] + zeros)

    def listed(self) -> list[Penalty]:
        return [self.at(index) for index in range(len(self.l1s))]


def largest_l1(penalty: Penalty, moments: Moments, gradient: Floats) -> float:
    """The least that holds β as near zero as the bounds allow. `gradient` is the loss's at that β."""
    beta = penalty.projected(np.zeros(gradient.shape))
    violation = penalty.violation(beta, gradient + penalty.gradient(beta))
    return float(violation[moments.varied].max(initial=0.0))


def path_slopes(moments: Moments, penalties: Penalties) -> Slopes:
    """From the moments alone. Raises RowsNeededError if they are a Gram matrix, and too inaccurate."""
    count, (n, k) = len(penalties.l1s), moments.cross.shape
    beta, condition = np.empty((count, n, k)), np.empty((count, k))
    compiled = (
        CompiledActiveSet(ScaledHessian(moments, 0.0), penalties.base)
        if repays_compiling(moments, count)
        else None
    )
    for target in range(k):
        beta[..., target], condition[:, target] = _follow(moments, penalties, target, compiled)
    return Slopes.of(moments, beta, condition)


def path_thetas(source: Source, moments: Moments, penalties: Penalties, goal: float) -> Floats:
    """(len(l1s), n + 1, k), in the user's units. It reads the rows only where an error estimate asks."""
    n, k = moments.cross.shape
    if moments.precision.max() > EPS:
        moments = factorise(source, moments).moments  # which tells the float32 columns that are exact
    thetas, inexact = np.zeros((len(penalties.l1s), n + 1, k)), np.ones(len(penalties.l1s), dtype=bool)
    with suppress(RowsNeededError):
        slopes = path_slopes(moments, penalties)
        thetas = moved(moments.through_the_mean(slopes.beta), -moments.mean[:n])
        inexact[:] = ~(slopes.error <= goal * slopes.size).all(axis=1)
    optimiser = Optimiser(source, moments, thetas[inexact.argmax(), 1:])
    for index in np.flatnonzero(inexact).tolist():
        thetas[index] = optimiser.fit(penalties.at(index), goal).theta
    return thetas


def _follow(
    moments: Moments, penalties: Penalties, target: int, compiled: CompiledActiveSet | None
) -> tuple[Floats, Floats]:
    """One target's slopes and their condition numbers. The kernel solves all that it can."""
    base, l1s, l2s = penalties
    beta, condition = np.zeros((len(l1s), moments.features)), np.empty(len(l1s))
    anchor, done, active = Anchor.at_zero(moments).of_target(target), 0, None
    while done < len(l1s):
        start = beta[max(done - 1, 0)]
        if compiled is not None:
            betas, conditions = compiled.follow(target, np.column_stack([l1s[done:], l2s[done:]]), start)
            solved, start = slice(done, done + len(conditions)), betas[-1]
            beta[solved], condition[solved], done = betas[: len(conditions)], conditions, solved.stop
            if done == len(l1s):
                break
            active = None if len(conditions) else active
        if active is None or active.hessian.l2 != l2s[done]:
            active = ActiveSet(ScaledHessian(moments, l2s[done]), base, start)
        found = active.minimise(l1s[done], anchor)
        if moments.root is not None and moments.rounding * found.condition > SQUARED_ROOT_ERROR:
            found = active.minimise(l1s[done], Anchor.on_root(moments, found.beta, target))
        beta[done], condition[done], done = found.beta, found.condition, done + 1
    return beta, condition
