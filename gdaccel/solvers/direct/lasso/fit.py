"""Chooses between the moments of all the columns and a working set."""

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.optimiser import Optimiser
from gdaccel.solvers.direct.lasso.working_set import WorkingSet
from gdaccel.solvers.direct.refinement import accuracy_goal, is_small
from gdaccel.solvers.moments.measure import is_wide
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Fit
from gdaccel.sources.memory import MemorySource

# Up to here the Gram matrix takes less time than a working set's passes, where the lasso keeps few columns.
_MOST_GRAM_FEATURES = 400
_MOST_SPARSE_GRAM_FEATURES = 1024
# Otherwise, or where each read is slow, it is worth making while its own algebra is quick.
_MOST_FACTORED_FEATURES = 4096


def lasso_fit(problem: Problem) -> Fit:
    """The optimum of a problem with `l1` or bounds."""
    source, penalty, goal = problem.source, problem.penalty, accuracy_goal(problem.source.schema)
    if needs_working_set(source, expects_few=bool(np.all(penalty.l1))):
        working = WorkingSet(source, problem.fit_intercept)
        moments, (theta, loss) = working.moments, working.fit(penalty, goal)
    else:
        moments = problem.rough_moments if isinstance(source, MemorySource) else problem.moments
        optimiser = Optimiser(source, moments)
        theta, loss = optimiser.fit(penalty, EPS if is_small(moments) else goal)
        moments = optimiser.moments
    return as_fit(theta, loss, moments)


def as_fit(theta: Floats, loss: Floats, moments: Moments) -> Fit:
    return Fit(
        theta, loss, True, History(np.zeros(1, dtype=np.int64), loss[None], theta[None]), moments=moments
    )


def needs_working_set(source: Source, *, expects_few: bool) -> bool:
    n = source.schema.features
    if isinstance(source, SummarisedSource) or n <= _MOST_GRAM_FEATURES:
        return False
    if is_wide(source) or n > _MOST_FACTORED_FEATURES:
        return True
    is_quicker = expects_few or (source.schema.sparse and n > _MOST_SPARSE_GRAM_FEATURES)
    return is_quicker and isinstance(source, MemorySource)
