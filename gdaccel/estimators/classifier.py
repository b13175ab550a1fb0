"""Classification by ridge regression."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import type_of_target

from gdaccel.api.arguments import host_array, is_sparse
from gdaccel.estimators import inputs
from gdaccel.estimators.direct import RidgeModel


class RidgeClassifier(ClassifierMixin, RidgeModel):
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
        if labels.ndim == 1:
            classes = np.unique(labels)
            codes = np.searchsorted(classes, labels)
            # The first of one or two classes is told by its sign alone.
            is_member = codes[:, None] == (np.arange(len(classes)) if len(classes) > 2 else 1)
        else:
            classes, is_member = np.arange(labels.shape[1]), labels > 0
        signs = is_member.astype(np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64)
        data = self._read(X, 2 * signs - 1, sample_weight)
        if self.class_weight is not None:
            weights = compute_sample_weight(self.class_weight, labels)
            if data.weights is not None:
                if (own := host_array(data.weights, "sample_weight")).shape != weights.shape:
                    raise ValueError(f"sample_weight must have shape {weights.shape}, not {own.shape}")
                weights = weights * own
            data = data._replace(weights=weights)
        self._adopt(X, data, self._optimum(data, self._penalty(data)))
        self.classes_, self._is_multilabel = classes, labels.ndim > 1
        return self

    def decision_function(self, X: Any) -> Any:
        """Each class's fitted value; for two classes, the second's. It stays on X's device."""
        return self._fitted_values(X)

    def predict(self, X: Any) -> Any:
        """A NumPy array, since classes need not be numbers."""
        scores = inputs.on_host(self._fitted_values(X), "X")
        if self._is_multilabel:
            return (scores > 0).astype(np.int64)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)]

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
