"""The R factor of rows that have just been fitted, from what the fit measured of them."""

from gdaccel.solvers.moments.factorisation import drops_variation
from gdaccel.solvers.moments.measure import is_wide
from gdaccel.solvers.moments.r_factor import measure_r_factor, r_factor_at
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Fit


def summary_after(problem: Problem, fit: Fit) -> SummarisedSource:
    """At an exact ridge fit the penalty's pull balances the rows', so no pass is needed. Others take one."""
    source = problem.source
    if is_wide(source):
        return SummarisedSource(source.schema, problem.moments, source.backend.name)
    factorisation = problem.factorisation
    moments, beta = factorisation.moments, fit.theta[1:]
    if moments.rows > problem.features + 1 and drops_variation(factorisation):
        # With more rows, that direction may prove real.
        return SummarisedSource(source.schema, measure_r_factor(source), source.backend.name)
    if fit.factorisation is not None and problem.penalty.is_smooth:
        gradient, variance = -problem.penalty.gradient(beta), 2 * (fit.loss - problem.penalty.value(beta))
    else:
        beta, n = factorisation.any_unpenalised.solve(moments.cross), problem.features
        unpenalised = Problem.unpenalised(source, problem.fit_intercept)
        point = unpenalised.evaluate(moments.through_the_mean(beta), moments.mean[:n])
        miss = point.gradient[0]
        gradient, variance = point.gradient[1:] - moments.mean_low[:n, None] * miss, 2 * point.loss - miss**2
    factor = r_factor_at(moments, factorisation.any_unpenalised, beta, gradient, variance)
    return SummarisedSource(source.schema, factor, source.backend.name)
