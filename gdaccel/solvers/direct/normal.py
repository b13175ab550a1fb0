"""The normal equation: one Gram pass, then as much refinement as an error estimate asks for."""

from dataclasses import dataclass, replace

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.pickling import public
from gdaccel.solvers.direct.lasso.fit import lasso_fit
from gdaccel.solvers.direct.refinement import Refinement
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.inverse_hessian import InverseHessian, direct_inverse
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
    if not problem.penalty.is_smooth:
        return lasso_fit(problem)
    return exact_fit(problem)


def exact_fit(problem: Problem, inverse: InverseHessian | None = None) -> Fit:
    """The optimum, to the guaranteed accuracy. A caller who has the inverse Hessian already may pass it."""
    factorisation = problem.factorisation
    refinement = Refinement(problem, inverse or direct_inverse(factorisation, problem.penalty.l2))
    theta, loss, converged = refinement.run()
    if factorisation.moments.is_rough and not converged:
        return exact_fit(replace(problem, allows_rough=False, _measured={}))
    history = History(np.zeros(1, dtype=np.int64), loss[None], theta[None])
    return Fit(theta, loss, True, history, factorisation)
