"""Ridge fits for many values of `l2`, from one eigendecomposition."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdaccel.core.rows import Floats, spans
from gdaccel.solvers.direct.cross_validation import Slopes
from gdaccel.solvers.direct.normal import exact_fit, ridge_fit
from gdaccel.solvers.direct.refinement import BOUND_SLACK, accuracy_goal
from gdaccel.solvers.moments.dual import DualInverse, dual_if_quicker, dual_inverse
from gdaccel.solvers.moments.factorisation import factorise
from gdaccel.solvers.moments.inverse_hessian import InverseHessian, SpectralInverse
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.spectrum import spectrum_of
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem, moved

_VALUES_AT_ONCE = 1 << 20


def ridge_slopes(training: Moments, l2s: Floats) -> Iterator[Slopes]:
    """From the moments alone, a bounded number of penalties at a time."""
    inverse = dual_inverse(training, l2s[:, None]) or SpectralInverse(
        training, l2s[:, None], spectrum_of(factorise(None, training, float(l2s.min())))
    )
    for span in spans(0, len(l2s), max(1, _VALUES_AT_ONCE // training.cross.size)):
        yield _slopes(replace(inverse, l2=l2s[span, None]))


def ridge_thetas(problem: Problem, l2s: Floats) -> Floats:
    """(len(l2s), n + 1, k), in the user's units. It reads the rows only where an error estimate asks."""
    inverse = dual_if_quicker(problem.moments, l2s[:, None]) or SpectralInverse(
        problem.factorisation.moments, l2s[:, None], spectrum_of(problem.factorisation)
    )
    moments, slopes = inverse.moments, _slopes(inverse)
    thetas = moved(moments.through_the_mean(slopes.beta), -moments.mean[: problem.features])
    is_accurate = slopes.error <= BOUND_SLACK * accuracy_goal(problem.source.schema) * slopes.size
    for index in np.flatnonzero(~is_accurate.all(axis=1)):
        l2 = np.full(problem.shape[1], l2s[index])
        penalised, own = replace(problem, penalty=Penalty(l2)), replace(inverse, l2=l2)
        fit = ridge_fit(penalised, own) if isinstance(own, DualInverse) else exact_fit(penalised, own)
        thetas[index] = fit.theta
    return thetas


def _slopes(inverse: InverseHessian) -> Slopes:
    return Slopes.of(inverse.moments, inverse.slopes(), inverse.condition)
