"""Cross-validates ridge fits: from each fold's moments, or by descent where `solve` would descend too."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.automatic import prefers_descent
from gdaccel.solvers.descent.batch import BatchGD
from gdaccel.solvers.direct.cross_validation import (
    FoldMoments,
    SummarisedFolds,
    Validation,
    held_out_squares,
    split_sources,
)
from gdaccel.solvers.direct.normal import ridge_fit
from gdaccel.solvers.direct.ridge import ridge_slopes, ridge_thetas
from gdaccel.solvers.moments.measure import is_wide
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Controls, Fit
from gdaccel.sources.folds import Folds


@dataclass(frozen=True, eq=False)
class RidgeFitter:
    """Fits one set of rows, which are measured once, at any penalty."""

    unpenalised: Problem
    descends: bool = False
    unfinished: list[Floats | float] = field(default_factory=list)  # the penalties whose descents fell short

    @classmethod
    def after_leaving_out(cls, problem: Problem) -> "RidgeFitter":
        """Leave-one-out has measured the moments, unless the rows are wide and sparse."""
        return cls(problem, descends=is_wide(problem.source) and prefers_descent(cls(problem).problem(1.0)))

    def problem(self, l2: Floats | float) -> Problem:
        return replace(self.unpenalised, penalty=Penalty(l2 + self.unpenalised.penalty.l2))

    def fit(self, l2: Floats | float, start: Floats | None = None) -> Fit:
        if not self.descends:
            return ridge_fit(self.problem(l2))
        fit = BatchGD().solve(self.problem(l2), Controls(start))
        if not fit.converged:
            self.unfinished.append(l2)
        return fit

    def thetas(self, l2s: Floats) -> Floats:
        """(len(l2s), n + 1, k), in the user's units."""
        if not self.descends:
            return ridge_thetas(self.unpenalised, l2s)
        thetas, start = np.empty((len(l2s), *self.unpenalised.shape)), None
        for index in np.argsort(-l2s):
            # With no penalty, descent would keep whatever the start has in a dependent direction.
            start = thetas[index] = self.fit(l2s[index], start if l2s[index] else None).theta
        return thetas


def cross_validate(
    folds: Folds | SummarisedFolds, fit_intercept: bool, l2s_for: Callable[[float], Floats]
) -> tuple[Validation, RidgeFitter]:
    """And the fitter of all the rows. `l2s_for` gives the penalties for rows of a total weight."""
    source, sample = folds.source, l2s_for(1.0)  # whose count and zeros are all that the choice needs
    whole = RidgeFitter(Problem.unpenalised(source, fit_intercept), descends=True)
    if not isinstance(folds, SummarisedFolds) and prefers_descent(whole.problem(sample.min()), len(sample)):
        return _by_descent(folds, whole, l2s_for), whole

    validation = FoldMoments(folds, fit_intercept).validate(
        lambda training: ridge_slopes(training, l2s_for(training.weight))
    )
    # Without the rank, each small penalty needs refining, which only sparse rows make cheap.
    has_sparse_rows = source.schema.sparse and not isinstance(folds, SummarisedFolds)
    least_l2 = float(l2s_for(validation.moments.weight).min()) if has_sparse_rows else 0.0
    return validation, RidgeFitter(Problem.measured(source, validation.moments, least_l2))


def _by_descent(folds: Folds, whole: RidgeFitter, l2s_for: Callable[[float], Floats]) -> Validation:
    # First, so that a bad value is reported with its own row.
    moments, parts, mean_squares = whole.unpenalised.variances, [], []
    for training, held_out in split_sources(folds):
        own = replace(whole, unpenalised=Problem.unpenalised(training, moments.centred))
        thetas = own.thetas(l2s_for(own.unpenalised.variances.weight))
        parts.append(Problem.unpenalised(held_out).variances)
        mean_squares.append(held_out_squares(held_out, own.unpenalised.variances, thetas[:, 1:])[0])
    return Validation(moments, parts, np.array(mean_squares))
