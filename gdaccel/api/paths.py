"""`ridge_path`: every `l2` and every fold from one read of the data."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from gdaccel.api.arguments import host_floats, pose
from gdaccel.api.solve import present
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_count, require_flag
from gdaccel.results.labels import label_codes
from gdaccel.results.opening import open_source
from gdaccel.results.solution import Solution
from gdaccel.solvers.normal import solve_measured
from gdaccel.solvers.path import Ridges
from gdaccel.solvers.validation import Validation
from gdaccel.sources.folds import FoldedSource, count_rows
from gdaccel.sources.memory import require_same_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgePath:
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
    l2s
        Penalties ≥ 0, in any order.
    cv
        A number of contiguous folds, or each row's fold as an array of labels.

    Examples
    --------
    >>> ridge_path([0, 1, 2, 3], [4, 7, 10, 13], [10.0, 0.1], cv=2).best_l2
    0.1
    """
    require_flag("fit_intercept", fit_intercept)
    penalties = penalty_list(l2s, "l2s")
    source = open_source(X, y, sample_weight, backend)
    with np.errstate(all="ignore"):
        validation = Validation(divide(source, cv), bool(fit_intercept))
        covariance = validation.covariance
        cv_loss = np.zeros((len(penalties), source.schema.targets))
        for held_out, mean_square in validation.scores(lambda _: penalties):
            cv_loss += mean_square * (held_out.spread.weight / (2 * covariance.spread.weight))
        ridges = Ridges(source, covariance, bool(fit_intercept))
        thetas = ridges.thetas(penalties)
        problem = pose(source, fit_intercept, penalties[cv_loss.argmin(axis=0)])
        best = present(problem, solve_measured(problem, covariance))
    if source.schema.flat_target:
        thetas, cv_loss = thetas[..., 0], cv_loss[:, 0]
    return RidgePath(
        l2s=penalties,
        coefs=thetas[:, 1:],
        intercepts=thetas[:, 0],
        cv_loss=cv_loss,
        best_l2=best.l2,
        best=best,
    )


def penalty_list(values: Any, argument: str) -> Floats:
    if values is None:
        raise TypeError(f"{argument} is required")
    penalties = np.atleast_1d(host_floats(values, argument))
    if penalties.ndim != 1 or not len(penalties):
        raise ValueError(f"{argument} must be a list of one or more numbers; it has shape {penalties.shape}")
    if penalties.min() < 0:
        raise ValueError(f"{argument} must be ≥ 0, not {penalties.min()}")
    return penalties


def divide(source: Source, cv: Any) -> FoldedSource:
    """What a public `cv=` argument means for these rows."""
    rows = count_rows(source)
    if isinstance(cv, Integral | str) or not hasattr(cv, "__len__"):
        require_count("cv", cv, 2)
        if int(cv) > rows:
            raise ValueError(f"cv={cv} asks for more folds than there are rows (n_samples={rows})")
        return FoldedSource(source, rows, int(cv))
    codes = label_codes(cv, "cv")
    require_same_rows(rows, "cv", len(codes))
    used = np.bincount(codes) > 0
    return FoldedSource(source, rows, int(used.sum()), codes if used.all() else used.cumsum()[codes] - 1)
