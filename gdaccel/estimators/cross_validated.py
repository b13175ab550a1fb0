"""Ridge regression that chooses its own penalty."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV

import gdaccel as gd
from gdaccel.api.arguments import host_array, penalty_list
from gdaccel.core.rows import Floats
from gdaccel.estimators.base import LinearModel, Regressor
from gdaccel.estimators.direct import Ridge
from gdaccel.estimators.inputs import Data, on_host
from gdaccel.estimators.splitting import Metadata, is_routing, routed, router_for, splitting_of

_SQUARED_ERROR = "neg_mean_squared_error"


class TunedRidge(LinearModel):
    """What `RidgeCV` and `RidgeClassifierCV` share."""

    alphas: Any
    cv: Any
    scoring: Any
    store_cv_results: bool
    alpha_per_target: bool = False

    def get_metadata_routing(self) -> Any:
        default = "accuracy" if is_classifier(self) else "r2"
        scorer = check_scoring(self, default if self.scoring is None else self.scoring)
        if self.scoring is None and is_routing():
            scorer.set_score_request(sample_weight=True)
        return router_for(self, scorer)

    def _tune(self, X: Any, data: Data, truth: Any, params: dict[str, Any]) -> None:
        """`truth` is the y that scorers and splitters see."""
        alphas, metadata = penalty_list(self.alphas, "alphas"), routed(self, data.weights, params)
        if self.cv is None:
            choice, results = self._by_leaving_one_out(data, truth, alphas, metadata)
        elif self.store_cv_results:
            raise ValueError("store_cv_results=True is for leave-one-out, so it needs cv=None")
        else:
            choice, results = self._by_splits(data, truth, alphas, metadata, params), None
        self._adopt(X, data, choice.best)
        self.alpha_, self.best_score_ = choice.best_alpha, choice.best_score
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results:
            self.cv_results_ = results

    @abstractmethod
    def _by_splits(
        self, data: Data, truth: Any, alphas: Floats, metadata: Metadata, params: dict[str, Any]
    ) -> gd.RidgeChoice: ...

    @abstractmethod
    def _echo(self, truth: Any) -> BaseEstimator:
        """A model whose fitted values are its X, which hands a scorer the held-out ones."""

    def _weight_scale(self, weight: float, rows: int) -> float:
        return weight

    def _tuned(self, data: Data, alphas: Floats, **options: Any) -> gd.RidgeChoice:
        options |= self._options(data)
        return gd.tune_ridge(data.X, data.y, alphas, per_target=self.alpha_per_target, **options)

    def _by_leaving_one_out(
        self, data: Data, truth: Any, alphas: Floats, metadata: Metadata
    ) -> tuple[gd.RidgeChoice, Any]:
        is_squared_error = self.scoring is None or (
            self.scoring == _SQUARED_ERROR and not is_classifier(self)
        )
        if is_squared_error and not self.store_cv_results:
            return self._tuned(data, alphas, scoring=self.scoring or "auto"), None
        scorer = check_scoring(self, self.scoring)
        choice, y = self._tuned(data, alphas, keep_residuals=True), host_array(data.y, "y")
        results = np.moveaxis(choice.residuals, 1, -1)
        if self.scoring is None:
            weights = 1 if data.weights is None else host_array(data.weights, "sample_weight")
            return choice, (results.T**2 * weights).T
        np.subtract(y[..., None], results, out=results)
        params = {name: on_host(value, name) for name, value in metadata.score.items()}
        echo, truth = self._echo(truth), on_host(truth, "y")

        def scores(predictions: Floats, y: Any) -> list[float]:
            return [scorer(echo, predictions[..., i], y, **params) for i in range(len(alphas))]

        if self.alpha_per_target and data.targets > 1:
            table = np.transpose([scores(results[:, j], truth[:, j]) for j in range(data.targets)])
        else:
            table = np.array(scores(results, truth))
        return self._chosen(data, alphas, table, choice), results

    def _by_search(
        self, model: type, data: Data, truth: Any, alphas: Floats, cv: Any, params: dict[str, Any]
    ) -> gd.RidgeChoice:
        """With a fit for each split and alpha."""
        fitter = model(fit_intercept=self.fit_intercept, backend=self.backend)
        if is_routing():
            fitter.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        options = {"cv": cv, "scoring": self.scoring, "refit": False, "error_score": "raise"}
        weights = {} if data.weights is None else {"sample_weight": data.weights}
        search = GridSearchCV(fitter, {"alpha": alphas}, **options).fit(data.X, truth, **params, **weights)
        return self._chosen(data, alphas, search.cv_results_["mean_test_score"])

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


class RidgeCV(MultiOutputMixin, Regressor, TunedRidge):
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
        data = self._read(X, y, sample_weight)
        self._tune(X, data, data.y, params)
        return self

    def _by_splits(
        self, data: Data, truth: Any, alphas: Floats, metadata: Metadata, params: dict[str, Any]
    ) -> gd.RidgeChoice:
        splitting = splitting_of(self.cv, data, metadata)
        if splitting.folds is not None and self.scoring in (None, "r2", _SQUARED_ERROR):
            return self._tuned(data, alphas, cv=splitting.folds, scoring=self.scoring or "auto")
        if self.alpha_per_target:
            raise ValueError(
                "alpha_per_target=True needs leave-one-out, or else folds that divide the rows "
                f"and scoring by 'r2' or {_SQUARED_ERROR!r}"
            )
        return self._by_search(Ridge, data, truth, alphas, splitting.splitter, params)

    def _echo(self, truth: Any) -> BaseEstimator:
        return _Echo()


class _Echo(RegressorMixin, BaseEstimator):
    def predict(self, X: Any) -> Any:
        return X
