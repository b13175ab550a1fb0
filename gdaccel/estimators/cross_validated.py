"""Ridge regression that chooses its own penalty."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV

import gdaccel as gd
from gdaccel.api.arguments import host_array, penalty_list
from gdaccel.core.rows import Floats
from gdaccel.estimators.base import Regressor
from gdaccel.estimators.direct import Ridge
from gdaccel.estimators.inputs import Data, on_host
from gdaccel.estimators.splitting import Metadata, is_routing, routed, router_for, splitting_of

_SQUARED_ERROR = "neg_mean_squared_error"


class RidgeCV(MultiOutputMixin, Regressor):
    """`Ridge`, with `alpha` chosen by cross-validation.

    Parameters
    ----------
    cv
        None for leave-one-out, which takes two passes. Folds that divide the rows take one; any other
        splitter takes a fit for each split and alpha.
    scoring
        With folds, None, "r2" and "neg_mean_squared_error" come from that pass; any other takes the
        separate fits. With leave-one-out, a scorer is given every row's held-out prediction at once.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, intercept_, n_features_in_, feature_names_in_ : as `Ridge`'s
    alpha_, best_score_, cv_results_ : as in scikit-learn
    solution_ : the `gdaccel.Solution`
    """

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """With metadata routing on, `params` such as `groups` go to the splitter and the scorer."""
        data, alphas = self._read(X, y, sample_weight), penalty_list(self.alphas, "alphas")
        choose = self._by_leaving_one_out if self.cv is None else self._by_splits
        choice, results = choose(data, alphas, routed(self, data.weights, params), params)
        self._adopt(X, data, choice.best)
        self.alpha_, self.best_score_ = choice.best_alpha, choice.best_score
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results:
            self.cv_results_ = results
        return self

    def get_metadata_routing(self) -> Any:
        scorer = check_scoring(self, "r2" if self.scoring is None else self.scoring)
        if self.scoring is None and is_routing():
            scorer.set_score_request(sample_weight=True)
        return router_for(self, scorer)

    def _weight_scale(self, weight: float, rows: int) -> float:
        return weight

    def _tuned(self, data: Data, alphas: Floats, **options: Any) -> gd.RidgeChoice:
        options |= self._options(data)
        return gd.tune_ridge(data.X, data.y, alphas, per_target=self.alpha_per_target, **options)

    def _by_leaving_one_out(
        self, data: Data, alphas: Floats, metadata: Metadata, _: Any
    ) -> tuple[gd.RidgeChoice, Any]:
        if self.scoring in (None, _SQUARED_ERROR) and not self.store_cv_results:
            return self._tuned(data, alphas, scoring=self.scoring or "auto"), None
        scorer = check_scoring(self, self.scoring)
        choice, y = self._tuned(data, alphas, keep_residuals=True), host_array(data.y, "y")
        results = np.moveaxis(choice.residuals, 1, -1)
        if self.scoring is None:
            weights = 1 if data.weights is None else host_array(data.weights, "sample_weight")
            return choice, (results.T**2 * weights).T
        np.subtract(y[..., None], results, out=results)
        params = {name: on_host(value, name) for name, value in metadata.score.items()}

        def scores(predictions: Floats, y: Floats) -> list[float]:
            return [scorer(_Echo(), predictions[..., i], y, **params) for i in range(len(alphas))]

        if self.alpha_per_target and data.targets > 1:
            table = np.transpose([scores(results[:, j], y[:, j]) for j in range(data.targets)])
        else:
            table = np.array(scores(results, y))
        return self._chosen(data, alphas, table, choice), results

    def _by_splits(
        self, data: Data, alphas: Floats, metadata: Metadata, params: dict[str, Any]
    ) -> tuple[gd.RidgeChoice, None]:
        if self.store_cv_results:
            raise ValueError("store_cv_results=True is for leave-one-out, so it needs cv=None")
        splitting = splitting_of(self.cv, data, metadata)
        if splitting.folds is not None and self.scoring in (None, "r2", _SQUARED_ERROR):
            return self._tuned(data, alphas, cv=splitting.folds, scoring=self.scoring or "auto"), None
        if self.alpha_per_target:
            raise ValueError(
                "alpha_per_target=True needs leave-one-out, or else folds that divide the rows "
                f"and scoring by 'r2' or {_SQUARED_ERROR!r}"
            )
        model = Ridge(fit_intercept=self.fit_intercept, backend=self.backend)
        if is_routing():
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        options = {"cv": splitting.splitter, "scoring": self.scoring, "refit": False, "error_score": "raise"}
        search = GridSearchCV(model, {"alpha": alphas}, **options)
        search.fit(
            data.X, data.y, **params, **({} if data.weights is None else {"sample_weight": data.weights})
        )
        return self._chosen(data, alphas, search.cv_results_["mean_test_score"]), None

    def _chosen(
        self, data: Data, alphas: Floats, scores: Floats, known: gd.RidgeChoice | None = None
    ) -> gd.RidgeChoice:
        if np.isnan(scores).all(axis=0).any():
            raise ValueError(f"no alpha has a score under these splits; try scoring={_SQUARED_ERROR!r}")
        alpha = alphas[np.nanargmax(scores, axis=0)]
        is_known = known is not None and np.array_equal(alpha, known.best_alpha)
        best = known.best if known and is_known else self._optimum(data, {"l2": alpha})
        return gd.RidgeChoice(
            scores=scores, best_alpha=alpha, best_score=np.nanmax(scores, axis=0), best=best
        )


class _Echo(RegressorMixin, BaseEstimator):
    """Hands a scorer the predictions that it was given as X."""

    def predict(self, X: Any) -> Any:
        return X
