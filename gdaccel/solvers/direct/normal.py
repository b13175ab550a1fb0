"""The normal equation: one Gram pass, then as much refinement as an error estimate asks for."""

from dataclasses import dataclass, replace

from gdaccel.core.pickling import public
from gdaccel.solvers.direct.lasso.fit import lasso_fit
from gdaccel.solvers.direct.refinement import Refinement
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.dual import DualInverse, dual_if_quicker
from gdaccel.solvers.moments.factorisation import is_rank_costly
from gdaccel.solvers.moments.inverse_hessian import InverseHessian, direct_inverse
from gdaccel.solvers.moments.measure import is_wide
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Controls, Fit, Solver


@public
@dataclass(frozen=True, kw_only=True)
class NormalEquation(Solver):
    """The direct solution. Rank-deficient and wide data get the one with the smallest ‖β‖."""

    def solve(self, problem: Problem, controls: Controls) -> Fit:
        if controls.theta0 is not None:
            raise ValueError("theta0 is for the descent solvers; the normal equation has no starting point")
        if problem.source.backend.on_cpu:
            return _fit(problem)
        # Whether the rows must be read again is not known until they have been, and the bus is slow.
        with dense.beside(problem.source.backend):
            return _fit(replace(problem, source=problem.source.resident(random_access=False)))


def _fit(problem: Problem) -> Fit:
    return ridge_fit(problem) if problem.penalty.is_smooth else lasso_fit(problem)


def ridge_fit(problem: Problem, dual: DualInverse | None = None) -> Fit:
    """`exact_fit`, but with no rank where the dual form spares the search for it."""
    if dual is None and is_wide(problem.source) and is_rank_costly(problem.source, problem.moments):
        dual = dual_if_quicker(problem.moments, problem.penalty.l2)
    if dual is not None:
        theta, loss, converged = Refinement(problem, dual).run()
        if converged:
            return Fit.direct(theta, loss, moments=dual.moments)
    return exact_fit(problem)


def exact_fit(problem: Problem, inverse: InverseHessian | None = None) -> Fit:
    """The optimum, to the guaranteed accuracy. A caller who has the inverse Hessian already may pass it."""
    factorisation = problem.factorisation
    refinement = Refinement(problem, inverse or direct_inverse(factorisation, problem.penalty.l2))
    theta, loss, converged = refinement.run()
    if factorisation.moments.is_rough and not converged:
        return exact_fit(replace(problem, allows_rough=False, _measured={}))
    return Fit.direct(theta, loss, factorisation)
