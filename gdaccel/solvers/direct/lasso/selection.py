"""A path and its cross-validation: from each fold's moments, or by working sets where those are too large."""

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.cross_validation import (
    FoldMoments,
    SummarisedFolds,
    held_out_squares,
    split_sources,
)
from gdaccel.solvers.direct.lasso.costs import MOST_PATH_FEATURES, path_suits_moments, working_set_limit
from gdaccel.solvers.direct.lasso.fit import as_fit
from gdaccel.solvers.direct.lasso.optimiser import Optimiser, measure_anchor
from gdaccel.solvers.direct.lasso.path import Penalties, largest_l1, path_slopes, path_thetas
from gdaccel.solvers.direct.lasso.working_set import working_set_fit, working_set_path
from gdaccel.solvers.direct.refinement import accuracy_goal
from gdaccel.solvers.moments.measure import measure_variances
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Fit
from gdaccel.sources.columns import select_columns
from gdaccel.sources.folds import Folds

# Refining a fit from the moments takes a read of the rows, so a path waits for an error bound this large.
_PATH_GOAL = 1e-9
# The relative error to allow in a fit that is only scored.
_TRAINING_GOAL = 1e-6
# With fewer in a path, its time is spent in Python, where threads only wait for each other.
_FEWEST_THREADED_SLOPES = 6000


def path_fitter(problem: Problem, folds: Folds | SummarisedFolds | None) -> "_ByMoments | _ByWorkingSets":
    if not isinstance(folds, SummarisedFolds) and not path_suits_moments(problem.source):
        return _ByWorkingSets(problem, folds)
    return _ByMoments(problem, folds)


class _ByMoments:
    def __init__(self, problem: Problem, folds: Folds | SummarisedFolds | None) -> None:
        self.problem, self.goal = problem, accuracy_goal(problem.source.schema)
        self.rows = None if isinstance(folds, SummarisedFolds) else folds
        self.folds = None if folds is None else FoldMoments(folds, problem.fit_intercept)
        self.moments = problem.moments if self.folds is None else self.folds.total()

    def largest_l1(self) -> float:
        penalty, moments = self.problem.penalty, self.moments
        beta = penalty.projected(np.zeros(moments.cross.shape))
        return largest_l1(penalty, moments, moments.gradient(beta))

    def suited_to(self, penalties: Penalties) -> "_ByMoments | _ByWorkingSets":
        """With a ridge, wide data's support may outgrow a path's factor. The last fit shows if it does."""
        may_outgrow = penalties.l2s[-1] and self.problem.features > MOST_PATH_FEATURES
        if not (may_outgrow and working_set_limit(self.problem.source, expects_few=False)):
            return self
        other = _ByWorkingSets(self.problem, self.rows)
        support = np.count_nonzero(other.fit(penalties.at(-1), None).theta, axis=0).max()
        return other if support > MOST_PATH_FEATURES else self

    def validate(self, penalties: Penalties) -> tuple[Floats, Floats]:
        """Each fold's mean squared residuals (folds, penalties, k), and its weight."""
        assert self.folds is not None
        is_threaded = self.moments.cross.size * len(penalties.l1s) >= _FEWEST_THREADED_SLOPES
        validation = self.folds.validate(
            lambda training: [path_slopes(training, penalties)], threaded=is_threaded
        )
        self.moments = validation.moments
        return validation.mean_squares, np.array([fold.weight for fold in validation.folds])

    def thetas(self, penalties: Penalties) -> Floats:
        return path_thetas(self.problem.source, self.moments, penalties, max(self.goal, _PATH_GOAL))

    def fit(self, penalty: Penalty, start: Floats) -> Fit:
        optimiser = Optimiser(self.problem.source, self.moments, start)
        return as_fit(optimiser.fit(penalty, self.goal), self.moments)


class _ByWorkingSets:
    def __init__(self, problem: Problem, folds: Folds | None) -> None:
        self.problem, self.folds, self.goal = problem, folds, accuracy_goal(problem.source.schema)
        self.moments = problem.variances

    def largest_l1(self) -> float:
        penalty, moments = self.problem.penalty, self.moments
        theta = moments.through_the_mean(penalty.projected(np.zeros(self.problem.shape)[1:]))
        return largest_l1(penalty, moments, measure_anchor(self.problem.source, moments, theta)[0].gradient)

    def suited_to(self, penalties: Penalties) -> "_ByWorkingSets":
        return self

    def validate(self, penalties: Penalties) -> tuple[Floats, Floats]:
        assert self.folds is not None
        scores = []
        for training, held_out in split_sources(self.folds):
            moments = measure_variances(training, self.problem.fit_intercept)
            thetas = working_set_path(training, moments, penalties.listed(), _TRAINING_GOAL)
            scores.append(_score(held_out, moments, thetas[:, 1:]))
        return np.array([squares for squares, _ in scores]), np.array([weight for _, weight in scores])

    def thetas(self, penalties: Penalties) -> Floats:
        return working_set_path(self.problem.source, self.moments, penalties.listed(), self.goal)

    def fit(self, penalty: Penalty, start: Floats | None) -> Fit:
        return as_fit(
            working_set_fit(self.problem.source, self.moments, penalty, self.goal, start), self.moments
        )


def _score(held_out: Source, training: Moments, beta: Floats) -> tuple[Floats, float]:
    """It reads only the columns in use."""
    used = np.union1d(np.flatnonzero(beta.any(axis=(0, 2))), [0])
    own = training.variances_of(used, np.arange(beta.shape[2]))
    return held_out_squares(select_columns(held_out, used), own, beta[:, used])
