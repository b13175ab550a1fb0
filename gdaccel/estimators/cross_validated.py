"""Ridge regression that chooses its own penalty."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.model_selection import GridSearchCV, check_cv

import gdaccel as gd
from gdaccel.api.arguments import penalty_list
from gdaccel.core.rows import Floats, Integers
from gdaccel.core.settings import require_flag
from gdaccel.estimators import inputs
from gdaccel.estimators.direct import Ridge, RidgeShapes

_SQUARED_ERROR = "neg_mean_squared_error"


class RidgeCV(MultiOutputMixin, RidgeShapes):
    """`Ridge`, with `alpha` chosen by cross-validation.

    Parameters
    ----------
    cv
        None for leave-one-out, which takes two passes. Folds that divide the rows take one; any other
        splitter takes a fit for each split and alpha.
    scoring
        None, "r2" and "neg_mean_squared_error" come from those passes; any other takes the separate fits.
        Leave-one-out scores only by squared error.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, intercept_, alpha_, best_score_, n_features_in_, feature_names_in_ : as in scikit-learn
    solution_ : the `gdaccel.Solution`
    """

    _supported: ClassVar = {"store_cv_results": (False,), "gcv_mode": (None, "auto", "svd", "eigen")}

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        backend: Any = "auto",
    ) -> None:
        self.alphas, self.fit_intercept, self.scoring, self.cv = alphas, fit_intercept, scoring, cv
        self.gcv_mode, self.store_cv_results = gcv_mode, store_cv_results
        self.alpha_per_target, self.backend = alpha_per_target, backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, alphas = self._read(X, y, sample_weight), penalty_list(self.alphas, "alphas")
        require_flag("alpha_per_target", self.alpha_per_target)
        folds = splits = self.cv
        if not (self.cv is None or isinstance(self.cv, Integral)):
            splits = list(check_cv(self.cv).split(*data[:2]))
            folds = _as_folds(splits, data[0].shape[0])
        if self.cv is None and self.scoring not in (None, _SQUARED_ERROR):
            raise ValueError(
                f"gdaccel's RidgeCV does not support scoring={self.scoring!r} with leave-one-out; "
                f"use None or {_SQUARED_ERROR!r}, or give cv"
            )
        if self.cv is None or (folds is not None and self.scoring in (None, "r2", _SQUARED_ERROR)):
            choice = gd.tune_ridge(
                *data[:2], alphas, cv=folds, scoring=self.scoring or "auto", per_target=self.alpha_per_target,
                backend=self.backend, fit_intercept=self.fit_intercept, sample_weight=data[2],
            )  # fmt: skip
            alpha, score, solution = choice.best_alpha, choice.best_score, choice.best
        else:
            alpha, score = self._by_search(data, alphas, splits)
            solution = self._solve(data, "normal", l2=alpha / inputs.total_weight(data[2], data[0].shape[0]))
        self._adopt(X, data, solution)
        self.alpha_, self.best_score_ = alpha, score
        return self

    def _by_search(self, data: Any, alphas: Floats, splits: Any) -> tuple[float, float]:
        if self.alpha_per_target:
            raise ValueError(
                "alpha_per_target=True needs folds that divide the rows, "
                f"and scoring by 'r2' or {_SQUARED_ERROR!r}"
            )
        X, y, weights = data
        model = Ridge(fit_intercept=self.fit_intercept, backend=self.backend)
        options = {"cv": splits, "scoring": self.scoring, "refit": False, "error_score": "raise"}
        search = GridSearchCV(model, {"alpha": alphas}, **options)
        search.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
        scores = search.cv_results_["mean_test_score"]
        if np.isnan(scores).all():
            raise ValueError(f"no alpha has a score under these splits; try scoring={_SQUARED_ERROR!r}")
        return alphas[np.nanargmax(scores)], np.nanmax(scores)


def _as_folds(splits: list[tuple[Integers, Integers]], rows: int) -> Integers | None:
    """Each row's fold, if every row is tested once, by a fit to all the rows outside its fold."""
    folds = np.full(rows, -1)
    for number, (train, test) in enumerate(splits):
        uses = np.zeros(rows, dtype=bool)
        uses[train] = uses[test] = True
        if len(train) + len(test) != rows or not uses.all() or (folds[test] >= 0).any():
            return None
        folds[test] = number
    return folds if folds.min() >= 0 else None
