"""What all the estimators share: opening the data, the fitted attributes, `predict` and `score`."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

import gdaccel as gd
from gdaccel.core.pickling import Versioned
from gdaccel.core.rows import Floats
from gdaccel.estimators import inputs

_SOLVED = ("coef_", "intercept_", "solution_")


class LinearModel(Versioned, RegressorMixin, BaseEstimator):
    backend: Any
    fit_intercept: bool
    solution_: gd.Solution

    _rows: gd.Accumulator | None  # those so far, for `partial_fit`
    _unsolved: tuple[Any, bool, bool]  # the alpha, fit_intercept and flatness of y to solve them with

    # scikit-learn's options that gdaccel has only in part, with the values that it supports.
    _supported: ClassVar[dict[str, tuple[Any, ...]]] = {}

    def predict(self, X: Any) -> Any:
        """A NumPy array for host input, and an array on X's device otherwise."""
        X = self._known_features(X)
        result = self._model.predict(X)
        result = result if inputs.is_device_array(X) else np.asarray(result)
        # A NaN or an infinity in X always reaches its row's prediction.
        if not _is_finite(result):
            gd.cost(X, np.zeros(X.shape[0]), np.zeros(X.shape[1]))  # which says where it is
        return result

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        X = self._known_features(X)
        return self._model.score(X, inputs.targets(y, self), inputs.weights(sample_weight, X.shape[0]))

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
        slopes = np.atleast_2d(self.coef_).T
        return np.concatenate([np.full((1, slopes.shape[1]), self.intercept_), slopes], dtype=np.float64)

    @property
    def _model(self) -> gd.Solution:
        """It takes columns by position, since scikit-learn checks their names."""
        theta = self._theta if self.coef_.ndim > 1 else self._theta[:, 0]
        fitted = self.__dict__.get("solution_")
        if fitted is not None and fitted.theta.shape == theta.shape and (fitted.theta == theta).all():
            return fitted if fitted.feature_names is None else replace(fitted, feature_names=None)
        unknown: dict[str, Any] = dict.fromkeys(
            ("loss", "converged", "rank", "history", "feature_names", "l2")
        )
        return gd.Solution(theta=theta, fit_intercept=True, backend="numpy", **unknown)

    def _known_features(self, X: Any) -> Any:
        check_is_fitted(self)
        features = inputs.features(X, self)
        # Looking for column names takes as long as a small prediction.
        plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if not (plain and features.shape[1:] == (getattr(self, "n_features_in_", None),)):
            validate_data(self, _named(X, features), reset=False, skip_check_array=True)
        return features

    def _read(self, X: Any, y: Any, sample_weight: Any, *, continuing: bool = False) -> tuple[Any, Any, Any]:
        """Checks the options and the shapes, and changes nothing."""
        for name, values in self._supported.items():
            value = getattr(self, name)
            if not (np.isscalar(value) or value is None) or value not in values:
                raise ValueError(
                    f"gdaccel's {type(self).__name__} does not support {name}={value!r}; "
                    f"use {' or '.join(map(repr, values))}"
                )
        features = self._known_features(X) if continuing else inputs.features(X, self)
        return features, inputs.targets(y, self), inputs.weights(sample_weight, features.shape[0])

    def _read_more(self, X: Any, y: Any, sample_weight: Any, continuing: bool) -> tuple[Any, Any, Any]:
        """For `partial_fit`. A fit without an intercept keeps no means."""
        if continuing:
            earlier = self._unsolved[1] if "_unsolved" in self.__dict__ else self.solution_.fit_intercept
            if self.fit_intercept != earlier:
                raise ValueError(
                    "fit_intercept has changed since the earlier rows were fitted; call fit again"
                )
        return self._read(X, y, sample_weight, continuing=continuing)

    def _solve(self, data: tuple[Any, Any, Any], solver: Any, **options: Any) -> gd.Solution:
        X, y, weights = data
        return gd.solve(
            X,
            y,
            solver,
            backend=self.backend,
            fit_intercept=self.fit_intercept,
            sample_weight=weights,
            **options,
        )

    def _adopt(
        self, X: Any, data: tuple[Any, Any, Any], solution: gd.Solution, *, continuing: bool = False
    ) -> None:
        """Sets the fitted attributes, once nothing can fail."""
        if not continuing:
            self._start_afresh(X, data)
        self.__dict__.pop("_unsolved", None)
        self.coef_, self.intercept_ = self._attributes(_full_theta(solution), flat=data[1].ndim == 1)
        self.solution_ = solution

    def _accumulate(self, X: Any, data: tuple[Any, Any, Any], alpha: Any, continuing: bool) -> None:
        """A chunk costs far less than the n × n solve, so that waits until its result is read."""
        self._rows = ((continuing and self._rows) or gd.Accumulator(self.backend)).update(*data)
        if not continuing:
            self._start_afresh(X, data)
        self._unsolved = alpha, self.fit_intercept, data[1].ndim == 1
        for name in _SOLVED:
            self.__dict__.pop(name, None)

    def _solve_now(self) -> None:
        if (unsolved := self.__dict__.get("_unsolved")) is None or (rows := self._rows) is None:
            return
        alpha, fit_intercept, flat = unsolved
        solution = rows.solve(alpha / self._weight_scale(rows.weight, rows.rows), fit_intercept)
        for name, value in zip(
            _SOLVED, (*self._attributes(_full_theta(solution), flat=flat), solution), strict=True
        ):
            self.__dict__.setdefault(name, value)
        self.__dict__.pop("_unsolved", None)

    def _scale_of(self, data: tuple[Any, Any, Any]) -> float:
        return self._weight_scale(inputs.total_weight(data[2], data[0].shape[0]), data[0].shape[0] or 1)

    def _weight_scale(self, weight: float, rows: int) -> float:
        """The estimator's objective over gdaccel's J."""
        return 1.0

    def _start_afresh(self, X: Any, data: tuple[Any, Any, Any]) -> None:
        validate_data(self, _named(X, data[0]), skip_check_array=True)

    def _attributes(self, theta: Floats, *, flat: bool) -> tuple[Floats, Any]:
        has_intercept = self.fit_intercept or theta[0].any()
        intercept = 0.0 if not has_intercept else theta[0, 0] if flat else theta[0].copy()
        return (theta[1:, 0] if flat else theta[1:].T).copy(), intercept


def _full_theta(solution: gd.Solution) -> Floats:
    """(n + 1, k)"""
    slopes = solution.coef.reshape(len(solution.coef), -1)
    return np.concatenate([np.reshape(solution.intercept, (1, -1)), slopes])


def _named(X: Any, features: Any) -> Any:
    return X if hasattr(X, "columns") else features


def _is_finite(values: Any) -> bool:
    if hasattr(values, "__array_namespace__"):
        return bool(values.__array_namespace__().isfinite(values).all())
    # CuPy computes on its current device, which need not be the array's.
    with values.device if hasattr(values.device, "__enter__") else nullcontext():
        return bool((abs(values) < np.inf).all())
