"""What all the estimators share: opening the data, calling `solve`, the fitted attributes and prediction."""

import warnings
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning as SklearnConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

import gdaccel as gd
from gdaccel.core.errors import without_convergence_warning
from gdaccel.core.pickling import Versioned
from gdaccel.core.rows import Floats
from gdaccel.estimators import inputs
from gdaccel.estimators.inputs import Data
from gdaccel.estimators.options import check_options

# `solve`'s l2, l1 and bounds, on the scale of the estimator's own objective.
Penalty: TypeAlias = dict[str, Any]

_SOLVED = ("coef_", "intercept_", "solution_")


class StillImprovingWarning(gd.ConvergenceWarning, SklearnConvergenceWarning):
    """A stopping rule was not met. A filter for either library's warning catches this."""


class LinearModel(Versioned, BaseEstimator):
    backend: Any
    fit_intercept: bool
    solution_: gd.Solution

    _rows: gd.Accumulator | None  # those so far, for `partial_fit`
    _unsolved: tuple[Penalty, bool, bool]  # the penalty, fit_intercept and flatness of y to solve them with

    # scikit-learn's penalised models drop the axis of a lone target from `coef_`.
    _drops_lone_target: ClassVar[bool] = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_unsolved" in self.__dict__ or hasattr(self, "coef_")

    def __getattr__(self, name: str) -> Any:
        if name in _SOLVED:
            self._solve_now()
        return super().__getattribute__(name)

    def _state(self) -> dict[str, Any]:
        with suppress(ValueError):  # later rows may yet make these solvable
            self._solve_now()
        return super()._state()

    @property
    def _theta(self) -> Floats:
        """From the public attributes, which users may set."""
        slopes = np.atleast_2d(self.coef_.toarray() if issparse(self.coef_) else self.coef_).T  # type: ignore[attr-defined]
        return np.concatenate([np.full((1, slopes.shape[1]), self.intercept_), slopes], dtype=np.float64)

    @property
    def _model(self) -> gd.Solution:
        """It takes columns by position, since scikit-learn checks their names."""
        theta = self._theta if self.coef_.ndim > 1 and not issparse(self.coef_) else self._theta[:, 0]
        fitted = self.__dict__.get("solution_")
        if fitted is not None and fitted.theta.shape == theta.shape and (fitted.theta == theta).all():
            return fitted if fitted.feature_names is None else replace(fitted, feature_names=None)
        return model_with(theta, float32_target=fitted is not None and fitted._float32_target)

    def _fitted_values(self, X: Any) -> Any:
        """A NumPy array for host input, and an array on X's device otherwise."""
        X = self._known_features(X)
        result = self._model.predict(X)
        result = result if inputs.is_on_device(X) else np.asarray(result)
        # A NaN or an infinity in X always reaches its row's prediction.
        if not _is_finite(result):
            gd.cost(X, np.zeros(X.shape[0]), np.zeros(X.shape[1]))  # which says where it is
        return result

    def _known_features(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        features = inputs.features(X, self)
        if not (self._is_nameless(X) and features.shape[1:] == (getattr(self, "n_features_in_", None),)):
            validate_data(self, _named(X, features), reset=False, skip_check_array=True)
        return features

    def _is_nameless(self, X: Any) -> bool:
        """Letting scikit-learn look for column names takes as long as a small fit."""
        return (type(X) is np.ndarray or issparse(X)) and "feature_names_in_" not in self.__dict__

    def _read(self, X: Any, y: Any, sample_weight: Any, *, continuing: bool = False) -> Data:
        """Checks the options and the shapes, and changes nothing."""
        check_options(self)
        features = self._known_features(X) if continuing else inputs.features(X, self)
        weights = inputs.weights(sample_weight, features.shape[0])
        return Data(inputs.dense_if_tiny(features), inputs.targets(y, self), weights)

    def _read_more(self, X: Any, y: Any, sample_weight: Any, continuing: bool) -> Data:
        """For `partial_fit`. A fit without an intercept keeps no means."""
        if continuing:
            earlier = self._unsolved[1] if "_unsolved" in self.__dict__ else self.solution_.fit_intercept
            if self.fit_intercept != earlier:
                raise ValueError(
                    "fit_intercept has changed since the earlier rows were fitted; call fit again"
                )
        return self._read(X, y, sample_weight, continuing=continuing)

    def _options(self, data: Data) -> dict[str, Any]:
        """Those that `solve` and the paths share."""
        return {"backend": self.backend, "fit_intercept": self.fit_intercept, "sample_weight": data.weights}

    def _solve(self, data: Data, solver: Any, penalty: Penalty, **options: Any) -> gd.Solution:
        options |= self._options(data) | _divided(penalty, self._scale_of(data))
        with without_convergence_warning():
            return gd.solve(data.X, data.y, solver, **options)

    def _optimum(self, data: Data, penalty: Penalty, into: gd.Accumulator | None = None) -> gd.Solution:
        # A summary takes the normal equation's matrices in any case.
        solution = self._solve(data, "auto" if into is None else "normal", penalty, into=into)
        if solution.converged is False:
            message = (
                f"{type(self).__name__} has not reached its optimum, since the problem is large and "
                "ill-conditioned; a stronger penalty, or fewer nearly dependent columns, would help"
            )
            warnings.warn(message, StillImprovingWarning, stacklevel=3)
        return solution

    def _adopt(self, X: Any, data: Data, solution: gd.Solution, *, continuing: bool = False) -> None:
        """Sets the fitted attributes, once nothing can fail."""
        if not continuing:
            self._start_afresh(X, data)
        self.__dict__.pop("_unsolved", None)
        self.coef_, self.intercept_ = self._attributes(full_theta(solution), flat=data.y.ndim == 1)
        self.solution_ = solution

    def _accumulate(self, X: Any, data: Data, penalty: Penalty, continuing: bool) -> None:
        """A chunk costs far less than the n × n solve, so that waits until its result is read."""
        if continuing and self._rows is None:
            raise ValueError(
                "partial_fit needs a summary of the earlier rows, which is not kept after a stated "
                "learning_rate, nor by fit for very wide or sparse data; give every chunk to partial_fit"
                + ", or state a learning_rate"
                * hasattr(self, "learning_rate")
            )
        self._rows = ((continuing and self._rows) or gd.Accumulator(self.backend)).update(*data)
        if not continuing:
            self._start_afresh(X, data)
        self._unsolved = penalty, self.fit_intercept, data.y.ndim == 1
        for name in _SOLVED:
            self.__dict__.pop(name, None)

    def _solve_now(self) -> None:
        if (unsolved := self.__dict__.get("_unsolved")) is None or (rows := self._rows) is None:
            return
        penalty, fit_intercept, flat = unsolved
        scale = self._weight_scale(rows.weight, rows.rows)
        solution = rows.solve(fit_intercept=fit_intercept, **_divided(penalty, scale))
        for name, value in zip(
            _SOLVED, (*self._attributes(full_theta(solution), flat=flat), solution), strict=True
        ):
            self.__dict__.setdefault(name, value)
        self.__dict__.pop("_unsolved", None)

    def _scale_of(self, data: Data) -> float:
        return self._weight_scale(data.total_weight, data.rows or 1)

    def _weight_scale(self, weight: float, rows: int) -> float:
        """The estimator's objective over gdaccel's J."""
        return 1.0

    def _start_afresh(self, X: Any, data: Data) -> None:
        if self._is_nameless(X):
            self.n_features_in_ = X.shape[1]
        else:
            validate_data(self, _named(X, data.X), skip_check_array=True)

    def _attributes(self, theta: Floats, *, flat: bool) -> tuple[Floats, Any]:
        has_intercept = self.fit_intercept or theta[0].any()
        intercept = 0.0 if not has_intercept else theta[0, 0] if flat else theta[0].copy()
        is_vector = flat or (self._drops_lone_target and theta.shape[1] == 1)
        return (theta[1:, 0] if is_vector else theta[1:].T).copy(), intercept


class Regressor(RegressorMixin, LinearModel):
    def predict(self, X: Any) -> Any:
        """A NumPy array for host input, and an array on X's device otherwise."""
        return self._fitted_values(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        X = self._known_features(X)
        return self._model.score(X, inputs.targets(y, self), inputs.weights(sample_weight, X.shape[0]))


def model_with(theta: Floats, *, fit_intercept: bool = True, float32_target: bool = False) -> gd.Solution:
    """One that can only predict and score."""
    unknown: dict[str, Any] = dict.fromkeys(("loss", "converged", "rank", "history", "feature_names", "l2"))
    return gd.Solution(
        theta=theta, fit_intercept=fit_intercept, backend="numpy", _float32_target=float32_target, **unknown
    )


def full_theta(solution: gd.Solution) -> Floats:
    """(n + 1, k)"""
    slopes = solution.coef.reshape(len(solution.coef), -1)
    return np.concatenate([np.reshape(solution.intercept, (1, -1)), slopes])


def bounds_for(positive: bool) -> tuple[float, None] | None:
    return (0.0, None) if positive else None


def elastic_net(alpha: float, l1_ratio: float) -> Penalty:
    return {"l1": float(alpha * l1_ratio), "l2": float(alpha * (1 - l1_ratio))}


def _divided(penalty: Penalty, scale: float) -> Penalty:
    return {name: value if name == "bounds" else value / scale for name, value in penalty.items()}


def _named(X: Any, features: Any) -> Any:
    return X if hasattr(X, "columns") else features


def _is_finite(values: Any) -> bool:
    if hasattr(values, "__array_namespace__"):
        return bool(values.__array_namespace__().isfinite(values).all())
    # CuPy computes on its current device, which need not be the array's.
    with values.device if hasattr(values.device, "__enter__") else nullcontext():
        return bool((abs(values) < np.inf).all())
