"""Chooses between the moments of all the columns and a working set."""

from contextlib import suppress

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.costs import working_set_limit
from gdaccel.solvers.direct.lasso.optimiser import Optimiser
from gdaccel.solvers.direct.lasso.working_set import TooManyColumnsError, fit_by_working_sets
from gdaccel.solvers.direct.refinement import accuracy_goal, is_small
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Fit
from gdaccel.sources.memory import MemorySource

# With more, factoring all the columns would take longer than the fit.
_MOST_RANKED_FEATURES = 256


def lasso_fit(problem: Problem) -> Fit:
    """The optimum of a problem with `l1` or bounds."""
    source, penalty, goal = problem.source, problem.penalty, accuracy_goal(problem.source.schema)
    if limit := working_set_limit(source, expects_few=bool(np.all(penalty.l1))):
        with suppress(TooManyColumnsError):
            thetas, losses = fit_by_working_sets(source, problem.variances, [penalty], goal, None, limit)
            return as_fit(thetas[0], losses[0], problem.variances)
    # Rough products need more reads, which are cheap only in memory.
    moments = problem.rough_moments if isinstance(source, MemorySource) else problem.moments
    if problem.features <= _MOST_RANKED_FEATURES and source.schema.precision.max() > EPS:
        # The rank rule tells which float32 columns are stored exactly.
        moments = problem.factorisation.moments
    optimiser = Optimiser(source, moments)
    theta, loss = optimiser.fit(penalty, EPS if is_small(moments) else goal)
    return as_fit(theta, loss, optimiser.moments)


def as_fit(theta: Floats, loss: Floats, moments: Moments) -> Fit:
    history = History(np.zeros(1, dtype=np.int64), loss[None], theta[None])
    return Fit(theta, loss, True, history, moments=moments)
