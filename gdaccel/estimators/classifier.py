"""Classification by ridge regression."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import type_of_target

import gdaccel as gd
from gdaccel.api.arguments import host_array, is_sparse
from gdaccel.core.rows import Floats
from gdaccel.estimators import inputs
from gdaccel.estimators.base import LinearModel
from gdaccel.estimators.cross_validated import TunedRidge
from gdaccel.estimators.direct import RidgeModel
from gdaccel.estimators.inputs import Data
from gdaccel.estimators.splitting import Metadata


class _SignClassifier(ClassifierMixin, LinearModel):
    """Fits a target of ±1 for each class; for two classes, one target."""

    class_weight: Any

    def decision_function(self, X: Any) -> Any:
        """Each class's fitted value; for two classes, the second's. It stays on X's device."""
        return self._fitted_values(X)

    def predict(self, X: Any) -> Any:
        """A NumPy array, since classes need not be numbers."""
        return _decide(inputs.on_host(self._fitted_values(X), "X"), self.classes_, self._is_multilabel)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classified rightly."""
        return float(super().score(X, inputs.on_host(y, "y"), inputs.on_host(sample_weight, "sample_weight")))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _labels(self, y: Any) -> Any:
        inputs.require_target(y, self)
        if isinstance(y, np.ma.MaskedArray):
            raise TypeError("y is a masked array; drop or fill its masked rows first")
        y = inputs.on_host(y.toarray() if is_sparse(y) else y, "y")
        if not (type(y) is np.ndarray and y.dtype.kind in "biuU" and y.ndim == 1 and len(y)):
            y = check_array(y, dtype=None, ensure_2d=False, estimator=self, input_name="y")
            if (kind := type_of_target(y, "y", raise_unknown=True)).startswith("continuous"):
                raise ValueError(f"y holds {kind} values, not classes; Ridge fits those")
            if kind != "multilabel-indicator" or not np.isin(y, (0, 1)).all():
                return inputs.single_target(y, "several labels are columns of 0 and 1")
        return y

    def _read_labels(self, X: Any, labels: Any, sample_weight: Any) -> Data:
        """With the signs as y, and the classes' weights among the rows'."""
        if labels.ndim == 1:
            classes = _classes(labels)
            # The first of one or two classes is told by its sign alone.
            signed = np.arange(len(classes)) if len(classes) > 2 else 1
            is_member = np.searchsorted(classes, labels)[:, None] == signed
        else:
            is_member = labels > 0
        signs = is_member.astype(np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64)
        data = self._read(X, 2 * signs - 1, sample_weight)
        if self.class_weight is not None:
            weights = compute_sample_weight(self.class_weight, labels)
            if data.weights is not None:
                if (own := host_array(data.weights, "sample_weight")).shape != weights.shape:
                    raise ValueError(f"sample_weight must have shape {weights.shape}, not {own.shape}")
                weights = weights * own
            data = data._replace(weights=weights)
        return data

    def _adopt_classes(self, labels: Any) -> Self:
        self.classes_, self._is_multilabel = _classes(labels), labels.ndim > 1
        return self


class RidgeClassifier(_SignClassifier, RidgeModel):
    """`Ridge` on a target of ±1 for each class; for two classes, on one target.

    Parameters
    ----------
    class_weight
        None, "balanced", or a dictionary from classes to weights.
    alpha, solver, tol, max_iter, random_state, backend
        As for `Ridge`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_ : as in scikit-learn
    solver_, n_iter_, solution_ : as `Ridge`'s
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        backend: Any = "auto",
    ) -> None:
        self.alpha, self.fit_intercept, self.copy_X, self.max_iter = alpha, fit_intercept, copy_X, max_iter
        self.tol, self.class_weight, self.solver, self.positive = tol, class_weight, solver, positive
        self.random_state, self.backend = random_state, backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """y holds each row's class, or has a column of 0 and 1 for each label."""
        labels = self._labels(y)
        data = self._read_labels(X, labels, sample_weight)
        self._adopt(X, data, self._optimum(data, self._penalty(data)))
        return self._adopt_classes(labels)


class RidgeClassifierCV(_SignClassifier, TunedRidge):
    """`RidgeClassifier`, with `alpha` chosen by cross-validation.

    Parameters
    ----------
    cv
        None for leave-one-out. A count of stratified folds, or a splitter, takes a fit for each split and
        alpha.
    scoring
        By default, the squared error of the ±1 targets under leave-one-out, and otherwise the accuracy.
    class_weight, backend
        As for `RidgeClassifier`.

    Attributes
    ----------
    coef_, intercept_, classes_, alpha_, best_score_, cv_results_ : as in scikit-learn
    solution_ : the `gdaccel.Solution`
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
        backend: Any = "auto",
    ) -> None:
        self.alphas, self.fit_intercept, self.scoring, self.cv = alphas, fit_intercept, scoring, cv
        self.class_weight, self.store_cv_results, self.backend = class_weight, store_cv_results, backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """With metadata routing on, `params` such as `groups` go to the splitter and the scorer."""
        labels = self._labels(y)
        self._tune(X, self._read_labels(X, labels, sample_weight), labels, params)
        return self._adopt_classes(labels)

    def _by_splits(
        self, data: Data, truth: Any, alphas: Floats, metadata: Metadata, params: dict[str, Any]
    ) -> gd.RidgeChoice:
        return self._by_search(RidgeClassifier, data, truth, alphas, self.cv, params)

    def _echo(self, truth: Any) -> BaseEstimator:
        return _Echo(truth)


class _Echo(ClassifierMixin, BaseEstimator):
    def __init__(self, labels: Any) -> None:
        self.labels, self.classes_ = labels, _classes(labels)

    def decision_function(self, X: Floats) -> Floats:
        return X[:, 0] if X.shape[1] == 1 else X

    def predict(self, X: Floats) -> Any:
        return _decide(self.decision_function(X), self.classes_, self.labels.ndim > 1)


def _classes(labels: Any) -> Any:
    return np.unique(labels) if labels.ndim == 1 else np.arange(labels.shape[1])


def _decide(scores: Floats, classes: Any, is_multilabel: bool) -> Any:
    if is_multilabel:
        return (scores > 0).astype(np.int64)
    return classes[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)]
