"""Chooses the preconditioner that makes automatic descent cheapest."""

import math

from gdaccel.core.memory import available_bytes
from gdaccel.solvers.descent.preconditioner import Diagonal, Exact, Preconditioner
from gdaccel.solvers.descent.sketch import Sketched, sketch_pays, sketched
from gdaccel.solvers.moments.moments import matrices_bytes
from gdaccel.solvers.problem import Problem

# A sound sketch needs about ten steps.
_MOST_SKETCHED_STEPS = 60
_FEWEST_DIAGONAL_STEPS = 500
# A matrix for more columns than this may dwarf sparse data.
_MOST_FACTORED_SPARSE_FEATURES = 2048


def choose_preconditioner(problem: Problem, *, automatic: bool) -> Preconditioner:
    """At a stated rate it only judges when to stop, which the exact one does soonest."""
    wanted = sketch_pays(problem) and (automatic if problem.can_factor else _matrices_fit(problem))
    if wanted and (found := sketched(problem)) is not None:
        return found
    return Exact(problem) if problem.can_factor else Diagonal(problem)


def exact_after(preconditioner: Preconditioner) -> float:
    """After how many steps the exact Hessian is the better buy: when they have cost about as much."""
    problem = preconditioner.problem
    m, n = problem.source.size or 1, problem.features
    if problem.source.schema.sparse and n > _MOST_FACTORED_SPARSE_FEATURES:
        return math.inf
    if not (problem.can_factor or _matrices_fit(problem)):
        return math.inf
    if isinstance(preconditioner, Sketched):
        return max(_MOST_SKETCHED_STEPS, n / 16)
    return max(_FEWEST_DIAGONAL_STEPS, min(m, n) / 16 + min(m, n) ** 2 / m)


def _matrices_fit(problem: Problem) -> bool:
    n = problem.features
    return matrices_bytes(min(problem.source.size or n, n), n) < available_bytes() / 2
