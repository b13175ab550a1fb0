"""The estimators that solve the normal equation."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin

import gdaccel as gd
from gdaccel.api.arguments import host_floats
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_flag
from gdaccel.estimators.base import LinearModel


class _Direct(MultiOutputMixin, LinearModel):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, rows = self._read(X, y, sample_weight), gd.Accumulator(self.backend)
        self._adopt(
            X, data, self._solve(data, "normal", l2=self._alpha(data[1]) / self._scale_of(data), into=rows)
        )
        self._rows = rows
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """The exact fit to these rows and those of earlier calls to `fit` and `partial_fit`."""
        continuing = hasattr(self, "_rows")
        data = self._read_more(X, y, sample_weight, continuing)
        self._accumulate(X, data, self._alpha(data[1]), continuing)
        return self

    def _weight_scale(self, weight: float, rows: int) -> float:
        return weight

    def _alpha(self, y: Any) -> Floats:
        require_flag("fit_intercept", self.fit_intercept)
        return np.zeros(())


class LinearRegression(_Direct):
    """Ordinary least squares. Dependent columns get the solution with the smallest ‖coef_‖.

    Parameters
    ----------
    backend
        As for `gdaccel.solve`.
    copy_X, n_jobs
        Any value is accepted: X is never changed, and scikit-learn's dense fit does not use `n_jobs`.

    Attributes
    ----------
    coef_, intercept_, rank_, singular_, n_features_in_, feature_names_in_ : as in scikit-learn
    solution_ : the `gdaccel.Solution`, for its `summary`
    """

    _supported: ClassVar = {"positive": (False,), "tol": (1e-6,)}

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        backend: Any = "auto",
    ) -> None:
        self.fit_intercept, self.copy_X, self.tol, self.n_jobs = fit_intercept, copy_X, tol, n_jobs
        self.positive, self.backend = positive, backend

    @property
    def rank_(self) -> int | None:
        return self.solution_.rank

    @property
    def singular_(self) -> Floats:
        """Of the centred, weighted X, with zeros beyond its rank. Computed when asked for."""
        rank, rows = self.rank_, self._rows
        assert rows is not None
        values = rows.singular_values(self.solution_.fit_intercept)
        values[rank:] = 0
        return values


class RidgeShapes(LinearModel):
    def _attributes(self, theta: Floats, *, flat: bool) -> tuple[Floats, Any]:
        """scikit-learn's ridge models drop the axis of a lone target from `coef_`."""
        coef, intercept = super()._attributes(theta, flat=flat)
        return coef.ravel() if theta.shape[1] == 1 else coef, intercept


class Ridge(_Direct, RidgeShapes):
    """Minimises Σ w (x·β + b − y)² + alpha ‖β‖², so `alpha` is Σ w times gdaccel's `l2`.

    Parameters
    ----------
    alpha
        A number ≥ 0, or one for each target.
    solver
        "auto", "cholesky" and "svd" all give the exact solution.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, intercept_, n_features_in_, feature_names_in_ : as in scikit-learn
    n_iter_, solver_ : 1 and "cholesky"
    solution_ : the `gdaccel.Solution`
    """

    _supported: ClassVar = {
        "positive": (False,),
        "solver": ("auto", "cholesky", "svd"),
        "max_iter": (None,),
        "tol": (1e-4,),
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        backend: Any = "auto",
    ) -> None:
        self.alpha, self.fit_intercept, self.copy_X, self.max_iter = alpha, fit_intercept, copy_X, max_iter
        self.tol, self.solver, self.positive = tol, solver, positive
        self.random_state, self.backend = random_state, backend

    def _alpha(self, y: Any) -> Floats:
        alpha, k = super()._alpha(y) + host_floats(self.alpha, "alpha"), 1 if y.ndim == 1 else y.shape[1]
        if alpha.shape not in ((), (1,), (k,)) or alpha.min() < 0:
            raise ValueError(
                f"alpha must be a number ≥ 0, or one for each of the {k} targets, not {self.alpha!r}"
            )
        return np.full(k, alpha)

    def _start_afresh(self, X: Any, data: tuple[Any, Any, Any]) -> None:
        super()._start_afresh(X, data)
        self.n_iter_, self.solver_ = 1, "cholesky"
