"""Chooses between the moments of all the columns and a working set."""

from contextlib import suppress

import numpy as np

from gdaccel.solvers.direct.lasso.costs import working_set_limit
from gdaccel.solvers.direct.lasso.optimiser import Optimiser, Optimum
from gdaccel.solvers.direct.lasso.working_set import TooManyColumnsError, working_set_fit
from gdaccel.solvers.direct.refinement import accuracy_goal, is_small
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Fit
from gdaccel.sources.memory import MemorySource

_MOST_TARGETS_APART = 2


def lasso_fit(problem: Problem) -> Fit:
    """The optimum of a problem with `l1` or bounds."""
    source, penalty, goal = problem.source, problem.penalty, accuracy_goal(problem.source.schema)
    # Several targets share one Gram matrix, but each has its own working set.
    expects_few = bool(np.all(penalty.l1)) and source.schema.targets <= _MOST_TARGETS_APART
    if limit := working_set_limit(source, expects_few=expects_few):
        with suppress(TooManyColumnsError):
            return as_fit(
                working_set_fit(source, problem.variances, penalty, goal, None, limit), problem.variances
            )
    # Rough products need more reads, which are cheap only in memory.
    moments = problem.rough_moments if isinstance(source, MemorySource) else problem.moments
    optimiser = Optimiser(source, moments)
    return as_fit(optimiser.fit(penalty, EPS if is_small(moments) else goal), optimiser.moments)


def as_fit(optimum: Optimum, moments: Moments) -> Fit:
    theta, loss, gradient = optimum
    return Fit.direct(theta, loss, moments=moments, gradient=gradient)
