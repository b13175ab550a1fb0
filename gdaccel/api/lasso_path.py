"""Lasso and elastic-net fits for many penalties, and their cross-validation."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from gdaccel.api.arguments import penalty_list, penalty_of
from gdaccel.api.folds import is_summarised, open_folds
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_count, require_flag, require_number
from gdaccel.inputs.opening import open_source
from gdaccel.results.building import solution_of
from gdaccel.results.solution import Solution
from gdaccel.solvers.direct.lasso.path import Penalties
from gdaccel.solvers.direct.lasso.selection import path_fitter
from gdaccel.solvers.problem import Problem


@public
@dataclass(frozen=True, eq=False, kw_only=True)
class LassoPath(Versioned):
    """Entry i of each array belongs to `l1s[i]`. For 2-D y, all but `l1s` have a last axis of k.

    With `cv=None`, the last four are None.

    Attributes
    ----------
    coefs, intercepts : of the fits to all the rows
    cv_loss : half the mean squared residual over all the rows, each under the fit that left its fold out
    fold_loss : the same for each fold that has any weight: (len(l1s), folds)
    best_l1 : the one with the least `cv_loss`, for each target; the largest if several tie
    best : the fit to all the rows at `best_l1`
    """

    l1s: Floats
    coefs: Floats = field(repr=False)
    intercepts: Floats = field(repr=False)
    cv_loss: Any = None
    fold_loss: Any = field(default=None, repr=False)
    best_l1: Any = None
    best: Solution | None = field(default=None, repr=False)


def lasso_path(
    X: Any,
    y: Any = None,
    l1s: Any = 100,
    *,
    l2: float = 0.0,
    cv: Any = 5,
    bounds: Any = None,
    l2_per_l1: float = 0.0,
    smallest: float = 1e-3,
    backend: str | Backend = "auto",
    fit_intercept: bool = True,
    sample_weight: Any = None,
) -> LassoPath:
    """The fits that `solve` would give for each of `l1s`, and their cross-validated losses.

    Parameters
    ----------
    X
        As for `solve`; or a list of Accumulators, which are then the folds.
    l1s
        Penalties ≥ 0, in any order. An integer is a count of them, evenly spaced in their logarithm, from
        the one that zeroes every coefficient down to `smallest` times that.
    l2, l2_per_l1
        Each fit's ridge penalty is l2 + l2_per_l1 · l1.
    cv
        A number of contiguous folds, each row's fold as an array of labels, or None for the fits alone.

    Examples
    --------
    >>> lasso_path([0, 1, 2, 3], [4, 7, 10, 13], [10.0, 0.1], cv=2).best_l1
    0.1
    """
    require_flag("fit_intercept", fit_intercept)
    require_number("l2", l2, allow_zero=True)
    require_number("l2_per_l1", l2_per_l1, allow_zero=True)
    require_number("smallest", smallest)
    if is_count := isinstance(l1s, Integral):
        require_count("l1s", l1s, 1)
    l1s = np.geomspace(1, float(smallest), int(l1s)) if is_count else penalty_list(l1s, "l1s")
    folds = open_folds(X, y, sample_weight, backend, cv) if cv is not None or is_summarised(X) else None
    source = open_source(X, y, sample_weight, backend) if folds is None else folds.source
    problem = Problem(source, penalty_of(source.schema, l2, 0.0, bounds), bool(fit_intercept))
    with np.errstate(all="ignore"):
        fitter = path_fitter(problem, None if cv is None else folds)
        l1s = l1s * fitter.largest_l1() if is_count else l1s
        order = np.argsort(-l1s, kind="stable")
        penalties = Penalties(problem.penalty, l1s[order], float(l2) + float(l2_per_l1) * l1s[order])
        fitter = fitter.suited_to(penalties)
        scores = None if cv is None else fitter.validate(penalties)
        thetas = fitter.thetas(penalties)

        def as_given(values: Floats) -> Floats:
            return (values[..., 0] if source.schema.flat_target else values)[np.argsort(order)]

        path = LassoPath(l1s=l1s, coefs=as_given(thetas[:, 1:]), intercepts=as_given(thetas[:, 0]))
        if scores is None:
            return path
        fold_loss, weights = scores[0].swapaxes(0, 1) / 2, scores[1]
        cv_loss = np.average(fold_loss, axis=1, weights=weights)
        chosen = cv_loss.argmin(axis=0)
        start = thetas[chosen, 1:, np.arange(len(chosen))].T
        penalty = penalties.at(chosen)
        best = solution_of(replace(problem, penalty=penalty), fitter.fit(penalty, start))
    return replace(path, cv_loss=as_given(cv_loss), fold_loss=as_given(fold_loss), best_l1=best.l1, best=best)
