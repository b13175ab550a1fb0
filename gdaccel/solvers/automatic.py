"""The default solver, which picks the normal equation or batch descent."""

from dataclasses import dataclass

from gdaccel.solvers.descent.batch import BatchGD
from gdaccel.solvers.direct.normal import NormalEquation
from gdaccel.solvers.moments.moments import require_matrices
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Controls, Fit, Solver

# Rough seconds on two cores. Only their ratios matter.
_PAIR = 1e-9  # of a row's entries, in the Gram pass
_FACTORING = 2e-10  # for each of n³ operations; one-hot columns are dependent, which is the slow case
_ENTRY, _COLUMN, _STEP = 7e-10, 3e-8, 2e-4  # in one step of descent
_PENALISED_STEPS = 50
# Up to here the exact answer is worth having. Without a penalty, it alone brings the rank and the standard
# errors.
_NEGLIGIBLE, _NEGLIGIBLE_UNPENALISED = 0.01, 2.0
# Each step of descent may read a scan's files again.
_MOST_FEATURES_READ_ONCE = 8192


@dataclass(frozen=True)
class Automatic(Solver):
    """The normal equation, unless its matrices do not fit, or X is sparse and descent is cheaper."""

    def solve(self, problem: Problem, controls: Controls) -> Fit:
        descends = prefers_descent(problem, has_start=controls.theta0 is not None)
        return (BatchGD() if descends else NormalEquation()).solve(problem, controls)


def prefers_descent(problem: Problem, fits: int = 1, *, has_start: bool = False) -> bool:
    """For this many fits, which could share a factorisation. The lasso needs no n × n matrix."""
    return problem.penalty.is_smooth and (
        _descent_is_cheaper(problem, fits, has_start) or not _matrices_fit(problem)
    )


def _matrices_fit(problem: Problem) -> bool:
    n = problem.features
    try:
        require_matrices(min(n, problem.source.size or n), n)
    except MemoryError:
        return False
    return True


def _descent_is_cheaper(problem: Problem, fits: int, has_start: bool) -> bool:
    schema, m = problem.source.schema, problem.source.size
    if schema.row_length is None or m is None:
        return False
    if schema.encoding is not None and schema.features <= _MOST_FEATURES_READ_ONCE:
        return False
    n, length, penalised = schema.features, schema.row_length, bool(problem.penalty.l2.all())
    normal = _PAIR * m * length**2 / 2 + _FACTORING * min(m, n) ** 2 * n
    # With no penalty, nothing bounds the condition number.
    steps = _PENALISED_STEPS if penalised else max(_PENALISED_STEPS, min(m, n))
    batch = steps * (_STEP + schema.targets * (_ENTRY * m * (length + 2) + _COLUMN * n))
    return has_start or normal > max(fits * batch, _NEGLIGIBLE if penalised else _NEGLIGIBLE_UNPENALISED)
