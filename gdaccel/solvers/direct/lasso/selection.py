"""A path and its cross-validation: from each fold's moments, or by working sets where those are too large."""

from collections.abc import Sequence

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.cross_validation import (
    FoldMoments,
    SummarisedFolds,
    fold_sources,
    require_two_folds,
)
from gdaccel.solvers.direct.lasso.costs import working_set_limit
from gdaccel.solvers.direct.lasso.fit import as_fit
from gdaccel.solvers.direct.lasso.optimiser import Optimiser
from gdaccel.solvers.direct.lasso.path import Penalties, largest_l1, path_slopes, path_thetas
from gdaccel.solvers.direct.lasso.working_set import WorkingSet
from gdaccel.solvers.direct.refinement import accuracy_goal
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem, moved
from gdaccel.solvers.solver import Fit
from gdaccel.sources.columns import select_columns
from gdaccel.sources.folds import Folds, JoinedPieces

# Refining a fit from the moments takes a read of the rows, so a path waits for an error bound this large.
_PATH_GOAL = 1e-9
# The relative error to allow in a fit that is only scored.
_TRAINING_GOAL = 1e-6


def path_fitter(problem: Problem, folds: Folds | SummarisedFolds | None) -> "_ByMoments | _ByWorkingSets":
    if not isinstance(folds, SummarisedFolds) and working_set_limit(problem.source, expects_few=False):
        return _ByWorkingSets(problem, folds)
    return _ByMoments(problem, folds)


class _ByMoments:
    def __init__(self, problem: Problem, folds: Folds | SummarisedFolds | None) -> None:
        self.problem, self.goal = problem, accuracy_goal(problem.source.schema)
        self.folds = None if folds is None else FoldMoments(folds, problem.fit_intercept)
        self.moments = problem.moments if self.folds is None else self.folds.total()

    def largest_l1(self) -> float:
        penalty, moments = self.problem.penalty, self.moments
        beta = penalty.projected(np.zeros(moments.cross.shape))
        return largest_l1(penalty, moments, moments.gradient(beta))

    def validate(self, penalties: Penalties) -> tuple[Floats, Floats]:
        """Each fold's mean squared residuals (folds, penalties, k), and its weight."""
        assert self.folds is not None
        validation = self.folds.validate(lambda training: [path_slopes(training, penalties)])
        self.moments = validation.moments
        return validation.mean_squares, np.array([fold.weight for fold in validation.folds])

    def thetas(self, penalties: Penalties) -> Floats:
        return path_thetas(self.problem.source, self.moments, penalties, max(self.goal, _PATH_GOAL))

    def fit(self, penalty: Penalty, start: Floats) -> Fit:
        optimiser = Optimiser(self.problem.source, self.moments, start)
        return as_fit(*optimiser.fit(penalty, self.goal), self.moments)


class _ByWorkingSets:
    def __init__(self, problem: Problem, folds: Folds | None) -> None:
        self.problem, self.folds, self.goal = problem, folds, accuracy_goal(problem.source.schema)
        self.working = WorkingSet(problem.source, problem.fit_intercept)

    def largest_l1(self) -> float:
        penalty, working = self.problem.penalty, self.working
        beta = penalty.projected(working.beta)
        anchor = working.gradient_at(beta) if beta.any() else working.anchor
        return largest_l1(penalty, working.moments, anchor.gradient)

    def validate(self, penalties: Penalties) -> tuple[Floats, Floats]:
        assert self.folds is not None
        folds, scores = fold_sources(self.folds), []
        require_two_folds(len(folds))
        for held_out in folds:
            training = JoinedPieces([piece for fold in folds if fold is not held_out for piece in fold])
            working = WorkingSet(training, self.problem.fit_intercept)
            scores.append(self._score(held_out, _along(working, penalties, _TRAINING_GOAL)))
        return np.array([squares for squares, _ in scores]), np.array([weight for _, weight in scores])

    def thetas(self, penalties: Penalties) -> Floats:
        return _along(self.working, penalties, self.goal)

    def fit(self, penalty: Penalty, start: Floats) -> Fit:
        self.working.restart(start)
        return as_fit(*self.working.fit(penalty, self.goal), self.working.moments)

    def _score(self, pieces: Sequence[Source], thetas: Floats) -> tuple[Floats, float]:
        """The mean squared residual under each θ, and the weight. It reads only the columns in use."""
        used = np.asarray(thetas[:, 1:].any(axis=(0, 2)))
        used[0] = True
        centre = self.working.moments.mean[: len(used)][used]
        problem = Problem.unpenalised(select_columns(JoinedPieces(pieces), np.flatnonzero(used)))
        run = problem.evaluate_run(moved(thetas[:, np.append(True, used)], centre), centre, loss_only=True)
        return 2 * run.loss, run.weight


def _along(working: WorkingSet, penalties: Penalties, goal: float) -> Floats:
    return np.array([working.fit(penalties.at(index), goal)[0] for index in range(len(penalties.l1s))])
