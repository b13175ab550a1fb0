"""The estimators that descend."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.exceptions import ConvergenceWarning as SklearnConvergenceWarning
from sklearn.exceptions import DataConversionWarning

import gdaccel as gd
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_count, require_number
from gdaccel.estimators.descending import Descending

# scikit-learn's defaults, for its stopping rule.
_TOL, _PATIENCE = 1e-3, 5


class StillImprovingWarning(gd.ConvergenceWarning, SklearnConvergenceWarning):
    """scikit-learn's stopping rule was not met. A filter for either library's warning catches this."""


class SGDRegressor(Descending):
    """Stochastic gradient descent on the mean of w (x·β + b − y)² / 2, plus alpha ‖β‖² / 2.

    Parameters
    ----------
    learning_rate, eta0, power_t
        "auto" needs no scaled features. "constant", "invscaling" and "optimal" are scikit-learn's, and
        giving `eta0` or `power_t` alone means "invscaling", as it does there.
    tol, n_iter_no_change
        "auto" stops within 5e-4 of the optimal objective, relatively. Giving either as a number means
        scikit-learn's rule, on the objective at each epoch's end.
    random_state
        None is the seed 0.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, intercept_, n_iter_, t_, n_features_in_, feature_names_in_ : as in scikit-learn
    solution_ : the last call's `gdaccel.Solution`, with its history
    """

    _supported: ClassVar = {
        "loss": ("squared_error",),
        "penalty": ("l2", None),
        "l1_ratio": (0.15, None),
        "epsilon": (0.1,),
        "early_stopping": (False,),
        "validation_fraction": (0.1,),
        "average": (False,),
    }

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: Any = "auto",
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: Any = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        warm_start: bool = False,
        average: bool = False,
        backend: Any = "auto",
    ) -> None:
        self.loss, self.penalty, self.alpha, self.l1_ratio = loss, penalty, alpha, l1_ratio
        self.fit_intercept, self.max_iter, self.tol, self.shuffle = fit_intercept, max_iter, tol, shuffle
        self.verbose, self.epsilon, self.random_state = verbose, epsilon, random_state
        self.learning_rate, self.eta0, self.power_t = learning_rate, eta0, power_t
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.n_iter_no_change, self.warm_start = n_iter_no_change, warm_start
        self.average, self.backend = average, backend

    def fit(  # type: ignore[override]
        self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None
    ) -> Self:
        return self._fit(X, y, sample_weight, coef_init, intercept_init)

    def _read(self, X: Any, y: Any, sample_weight: Any, *, continuing: bool = False) -> tuple[Any, Any, Any]:
        X, y, sample_weight = super()._read(X, y, sample_weight, continuing=continuing)
        if tuple(y.shape[1:]) == (1,):
            message = "A column-vector y was passed when a 1d array was expected; use y.ravel()"
            warnings.warn(message, DataConversionWarning, stacklevel=3)
            y = y[:, 0]
        if y.ndim != 1:
            raise ValueError(
                f"y should be a 1d array, not of shape {tuple(y.shape)}; GDRegressor takes several"
            )
        return X, y, sample_weight

    def _attributes(self, theta: Floats, *, flat: bool) -> tuple[Floats, Any]:
        return theta[1:, 0].copy(), theta[0].copy()

    def _solver(self, **settings: Any) -> gd.SGD:
        return gd.SGD(sampling="shuffle" if self.shuffle else "cyclic", **settings)

    def _l2(self) -> float:
        return super()._l2() * (self.penalty is not None)

    def _weight_scale(self, weight: float, rows: int) -> float:
        return weight / rows

    def _stopping(self, scale: float) -> tuple[Any, Callable[[int, Floats, Any], bool] | None]:
        if self.tol is None or (self.tol == "auto" and self.n_iter_no_change is None):
            return self.tol, None
        tol = _TOL if self.tol == "auto" else self.tol
        patience = _PATIENCE if self.n_iter_no_change is None else self.n_iter_no_change
        require_number("tol", tol, allow_zero=True, alternatives=', "auto" or None')
        require_count("n_iter_no_change", patience, 1)
        best, stalls = np.inf, 0

        def has_stalled(epoch: int, theta: Floats, loss: float) -> bool:
            nonlocal best, stalls
            best, stalls = min(best, loss), stalls + 1 if scale * (best - loss) < tol else 0
            if epoch == self.max_iter and stalls < patience:
                message = f"the objective was still falling after max_iter={epoch} epochs; raise max_iter"
                warnings.warn(message, StillImprovingWarning, stacklevel=1)
            return stalls >= patience

        return None, has_stalled


class GDRegressor(MultiOutputMixin, Descending):
    """Batch or mini-batch gradient descent on gdaccel's objective J, with `alpha` as its `l2`.

    Parameters
    ----------
    batch_size
        None for all the rows at once.
    learning_rate, eta0, power_t
        As for `SGDRegressor`. A number or a gdaccel schedule is accepted too.
    tol
        As for `gdaccel.BatchGD`: "auto"; a number, for ‖∇J‖ < tol; or None.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, intercept_ : shaped as `LinearRegression`'s
    n_iter_, t_, n_features_in_, feature_names_in_, solution_ : as `SGDRegressor`'s
    """

    def __init__(
        self,
        *,
        alpha: float = 0.0,
        batch_size: int | None = None,
        fit_intercept: bool = True,
        learning_rate: Any = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        max_iter: int = 1000,
        tol: Any = "auto",
        shuffle: bool = True,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        backend: Any = "auto",
    ) -> None:
        self.alpha, self.batch_size, self.fit_intercept = alpha, batch_size, fit_intercept
        self.learning_rate, self.eta0, self.power_t = learning_rate, eta0, power_t
        self.max_iter, self.tol, self.shuffle, self.random_state = max_iter, tol, shuffle, random_state
        self.warm_start, self.verbose, self.backend = warm_start, verbose, backend

    def _solver(self, **settings: Any) -> gd.BatchGD | gd.MiniBatchGD:
        if self.batch_size is None:
            return gd.BatchGD(**settings)
        return gd.MiniBatchGD(
            batch_size=self.batch_size, sampling="shuffle" if self.shuffle else "cyclic", **settings
        )
