"""Ridge fits for many penalties, and their cross-validation, from one read of the data."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gdaccel.api.arguments import penalty_list
from gdaccel.api.folds import is_summarised, open_folds
from gdaccel.core.errors import ConvergenceWarning
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_choice, require_flag
from gdaccel.inputs.opening import open_source
from gdaccel.results.building import solution_of
from gdaccel.results.solution import Solution
from gdaccel.solvers.direct.cross_validation import Validation
from gdaccel.solvers.direct.leave_one_out import leave_one_out, row_moments
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.ridge_selection import RidgeFitter, cross_validate
from gdaccel.sources.folds import count_rows

_SCORINGS = ("auto", "r2", "neg_mean_squared_error")


@public
@dataclass(frozen=True, eq=False, kw_only=True)
class RidgePath(Versioned):
    """Entry i of each array belongs to `l2s[i]`. For 2-D y, all but `l2s` have a last axis of k.

    Attributes
    ----------
    coefs, intercepts : of the fits to all the rows
    cv_loss : half the mean squared residual over all the rows, each under the fit that left its fold out
    best_l2 : the one with the least `cv_loss`, for each target
    best : the fit to all the rows at `best_l2`
    """

    l2s: Floats
    coefs: Floats = field(repr=False)
    intercepts: Floats = field(repr=False)
    cv_loss: Floats
    best_l2: Any
    best: Solution = field(repr=False)


@public
@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeChoice(Versioned):
    """What `tune_ridge` found. With `per_target` and several targets, the first three have a last axis of k.

    Attributes
    ----------
    scores : of each alpha; higher is better
    best_alpha, best_score
    best : the fit to all the rows at `best_alpha`
    residuals : if kept, y minus its leave-one-out prediction: (m, len(alphas)), then k for 2-D y
    """

    scores: Floats
    best_alpha: Any
    best_score: Any
    best: Solution = field(repr=False)
    residuals: Any = field(default=None, repr=False)


def ridge_path(
    X: Any,
    y: Any = None,
    l2s: Any = None,
    *,
    cv: Any = 5,
    backend: str | Backend = "auto",
    fit_intercept: bool = True,
    sample_weight: Any = None,
) -> RidgePath:
    """The fits that `solve` would give for each of `l2s`, and their cross-validated losses.

    Parameters
    ----------
    X
        As for `solve`; or a list of Accumulators, which are then the folds.
    l2s
        Penalties ≥ 0, in any order.
    cv
        A number of contiguous folds, each row's fold as an array of labels, or a scan's column of them.

    Examples
    --------
    >>> ridge_path([0, 1, 2, 3], [4, 7, 10, 13], [10.0, 0.1], cv=2).best_l2
    0.1
    """
    require_flag("fit_intercept", fit_intercept)
    penalties, folds = penalty_list(l2s, "l2s"), open_folds(X, y, sample_weight, backend, cv)
    with np.errstate(all="ignore"):
        validation, fitter = cross_validate(folds, bool(fit_intercept), lambda _: penalties)
        thetas, cv_loss = fitter.thetas(penalties), validation.loss
        best = _best_fit(fitter, penalties[cv_loss.argmin(axis=0)])
    if folds.source.schema.flat_target:
        thetas, cv_loss = thetas[..., 0], cv_loss[:, 0]
    return RidgePath(
        l2s=penalties,
        coefs=thetas[:, 1:],
        intercepts=thetas[:, 0],
        cv_loss=cv_loss,
        best_l2=best.l2,
        best=best,
    )


def tune_ridge(
    X: Any,
    y: Any = None,
    alphas: Any = None,
    *,
    cv: Any = None,
    scoring: str = "auto",
    per_target: bool = False,
    keep_residuals: bool = False,
    backend: str | Backend = "auto",
    fit_intercept: bool = True,
    sample_weight: Any = None,
) -> RidgeChoice:
    """Chooses a ridge penalty as scikit-learn's `RidgeCV` does. It keeps only the best fit.

    Parameters
    ----------
    alphas
        Penalties on the sum of squares: a fit to rows of total weight W has l2 = alpha / W.
    cv
        None for leave-one-out; otherwise as for `ridge_path`.
    scoring
        "r2" or "neg_mean_squared_error", averaged over the folds. "auto" is R² where the folds have one.
    per_target
        Whether each target gets its own alpha.
    keep_residuals
        For leave-one-out: whether to return every row's residuals too, which takes another pass.

    Examples
    --------
    >>> float(tune_ridge([0, 1, 2, 3], [4, 7, 10, 13], [10.0, 0.1]).best_alpha)
    0.1
    """
    require_flag("fit_intercept", fit_intercept)
    require_flag("per_target", per_target)
    require_flag("keep_residuals", keep_residuals)
    require_choice("scoring", scoring, _SCORINGS)
    if keep_residuals and cv is not None:
        raise ValueError("keep_residuals is for leave-one-out, so it needs cv=None")
    residuals = None
    alphas, centred = penalty_list(alphas, "alphas"), bool(fit_intercept)
    with np.errstate(all="ignore"):
        if cv is None and not is_summarised(X):
            source = open_source(X, y, sample_weight, backend)
            problem = Problem.unpenalised(source, centred, allows_rough=False)
            scores, residuals = _leave_one_out_scores(problem, alphas, scoring, keep_residuals)
            fitter, weight = RidgeFitter.after_leaving_out(problem), row_moments(problem).weight
        else:
            folds = open_folds(X, y, sample_weight, backend, cv)
            validation, fitter = cross_validate(folds, centred, lambda weight: alphas / weight)
            source, weight = folds.source, validation.moments.weight
            scores = _fold_scores(validation, scoring)
        k = source.schema.targets
        scores = scores if per_target and k > 1 else scores.mean(axis=1)
        chosen = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)
        best = _best_fit(fitter, alphas[chosen] / weight)
    best_score = np.take_along_axis(scores, chosen[None], axis=0)[0]
    return RidgeChoice(
        scores=scores, best_alpha=alphas[chosen], best_score=best_score, best=best, residuals=residuals
    )


def _best_fit(fitter: RidgeFitter, l2: Floats) -> Solution:
    fit = fitter.fit(l2)
    if fitter.unfinished:
        message = "conjugate gradients did not reach every optimum; leave out the smallest penalties"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return solution_of(fitter.problem(l2), fit)


def _leave_one_out_scores(problem: Problem, alphas: Floats, scoring: str, keep: bool) -> tuple[Floats, Any]:
    """And the residuals, if they are to be kept."""
    if scoring == "r2":
        raise ValueError("one row has no R², so leave-one-out does not support scoring='r2'; give cv")
    if not alphas.all():
        raise ValueError("alphas must be > 0 for leave-one-out; give cv to try 0")
    moments, source = row_moments(problem), problem.source
    if moments.rows < 2:
        raise ValueError("leave-one-out needs 2 or more rows with a positive weight, not 1 sample")
    squares, residuals = leave_one_out(problem, alphas / moments.weight, keep=keep)
    scores = -squares / (count_rows(source) if scoring == "auto" else moments.weight)
    return scores, residuals[..., 0] if residuals is not None and source.schema.flat_target else residuals


def _fold_scores(validation: Validation, scoring: str) -> Floats:
    n = validation.moments.features
    varies = [fold.deviation[n:] > 4 * fold.noise[n:] for fold in validation.folds]
    has_r_squared = min(fold.rows for fold in validation.folds) > 1 and np.any(varies)
    if scoring == "r2" and not has_r_squared:
        raise ValueError(
            "scoring='r2' needs folds of two or more rows in which y varies; use 'neg_mean_squared_error'"
        )
    by_r_squared = has_r_squared and scoring != "neg_mean_squared_error"
    return np.asarray((validation.r_squared if by_r_squared else -validation.mean_squares).mean(axis=0))
