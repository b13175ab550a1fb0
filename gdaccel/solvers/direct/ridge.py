"""Ridge fits for many values of `l2`, from one eigendecomposition."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdaccel.backends.integers import on_host, shifted_values
from gdaccel.backends.portable import held_out_residuals
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Rows, spans
from gdaccel.solvers.direct.cross_validation import Slopes
from gdaccel.solvers.direct.normal import exact_fit
from gdaccel.solvers.direct.refinement import BOUND_SLACK, accuracy_goal
from gdaccel.solvers.moments.factorisation import factorise
from gdaccel.solvers.moments.inverse_hessian import SpectralInverse
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.principal_axes import PrincipalAxes
from gdaccel.solvers.moments.spectrum import Spectrum, spectrum_of
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem, moved
from gdaccel.sources.folds import count_rows

_VALUES_AT_ONCE = 1 << 20


def ridge_slopes(training: Moments, l2s: Floats) -> Iterator[Slopes]:
    """From the moments alone, a bounded number of penalties at a time."""
    spectrum = spectrum_of(factorise(None, training, float(l2s.min())))
    for span in spans(0, len(l2s), max(1, _VALUES_AT_ONCE // training.cross.size)):
        yield _slopes(training, spectrum, l2s[span])


def ridge_thetas(problem: Problem, l2s: Floats) -> Floats:
    """(len(l2s), n + 1, k), in the user's units. It reads the rows only where an error estimate asks."""
    moments, spectrum = problem.factorisation.moments, spectrum_of(problem.factorisation)
    slopes = _slopes(moments, spectrum, l2s)
    thetas = moved(moments.through_the_mean(slopes.beta), -moments.mean[: problem.features])
    for index in np.flatnonzero(
        ~(slopes.error <= BOUND_SLACK * accuracy_goal(problem.source.schema) * slopes.size).all(axis=1)
    ):
        l2 = np.full(problem.shape[1], l2s[index])
        penalised = replace(problem, penalty=Penalty(l2))
        thetas[index] = exact_fit(penalised, SpectralInverse(moments, l2, spectrum)).theta
    return thetas


def leave_one_out(problem: Problem, l2s: Floats) -> Floats:
    """(len(l2s), k): Σ w e², where e is a row's residual under the fit to the others. One pass.

    Those fits keep the whole fit's total penalty, l2 · Σ w.
    """
    if isinstance(known := problem.factorisation, PrincipalAxes) and len(known.rows) == known.moments.rows:
        return _wide_leave_one_out(known, l2s)
    arguments = _leave_one_out_arguments(problem, l2s)
    return problem.source.sum(lambda backend, rows: backend.leave_one_out(rows, *arguments)).squares


def leave_one_out_residuals(problem: Problem, l2s: Floats) -> Floats:
    """(m, len(l2s), k): each e of `leave_one_out`. One pass, on the host."""
    n, (shift, basis, fitted, shrinkage) = problem.features, _leave_one_out_arguments(problem, l2s)
    residuals = np.empty((count_rows(problem.source), len(l2s), problem.shape[1]))

    def fill(backend: Backend, rows: Rows, done: int) -> int:
        for block in rows.blocks(max(1, _VALUES_AT_ONCE // (n + residuals[0].size))):
            values = shifted_values(block := on_host(backend, block), shift)
            U, shifted = (values[:, :n] @ basis[1:] + basis[0]).T, Rows(values[:, :n], values[:, n:], block.w)
            found = held_out_residuals(U, shifted, 0.0, fitted, shrinkage)
            residuals[done : (done := done + block.size)] = found.transpose(2, 0, 1)
        return done

    problem.source.fold(fill, 0)
    return residuals


def _wide_leave_one_out(known: PrincipalAxes, l2s: Floats) -> Floats:
    """With no pass. The unpenalised fit goes through every row, so e is the penalty's doing alone."""
    U, shrinkage = known.mixtures * np.sqrt(known.variances), l2s[:, None] / (known.variances + l2s[:, None])
    fitted, slacks = U.T @ known.moments.target_root, shrinkage @ (U * U).T
    errors = (
        U @ (share[:, None] * fitted) / slack[:, None] for share, slack in zip(shrinkage, slacks, strict=True)
    )
    return known.moments.weight * np.array([(each**2).sum(axis=0) for each in errors])


def _leave_one_out_arguments(problem: Problem, l2s: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    moments, (values, vectors) = problem.factorisation.moments, spectrum_of(problem.factorisation)
    n, roots = problem.features, np.sqrt(values)
    slopes = vectors / roots
    basis = np.concatenate([[-moments.mean_low[:n] @ slopes], slopes])
    basis = np.concatenate([np.eye(n + 1, 1) * problem.fit_intercept, basis], axis=1) / moments.weight**0.5
    fitted = np.concatenate([[moments.mean_low[n:]], slopes.T @ moments.cross]) * moments.weight**0.5
    shrinkage = np.concatenate([[0 * l2s], l2s / (values[:, None] + l2s)])
    return moments.mean, basis, fitted, shrinkage


def _slopes(moments: Moments, spectrum: Spectrum, l2s: Floats) -> Slopes:
    inverse = SpectralInverse(moments, l2s[:, None], spectrum)
    return Slopes.of(moments, inverse.slopes(), inverse.condition)
