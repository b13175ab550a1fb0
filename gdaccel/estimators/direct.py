"""Ordinary least squares and ridge regression."""

from typing import Any, Self

from sklearn.base import MultiOutputMixin

import gdaccel as gd
from gdaccel.api.arguments import host_floats, is_sparse
from gdaccel.core.rows import Floats
from gdaccel.estimators.base import LinearModel, Penalty, Regressor, bounds_for
from gdaccel.estimators.inputs import Data


class _SumOfSquares(LinearModel):
    """Its objective is a sum over the rows, not a mean."""

    positive: bool

    def _penalty(self, data: Data) -> Penalty:
        return {"bounds": bounds_for(self.positive)}

    def _weight_scale(self, weight: float, rows: int) -> float:
        return weight


class _Direct(MultiOutputMixin, Regressor, _SumOfSquares):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._read(X, y, sample_weight)
        is_factored = not (self.positive or is_sparse(data.X)) and self._keeps_factor(data)
        rows = gd.Accumulator(self.backend) if is_factored or data.has_cheap_summary else None
        self._adopt(X, data, self._optimum(data, self._penalty(data), rows))
        self._rows = rows
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """The exact fit to these rows and those of earlier calls to `fit` and `partial_fit`."""
        continuing = hasattr(self, "_rows")
        data = self._read_more(X, y, sample_weight, continuing)
        self._accumulate(X, data, self._penalty(data), continuing)
        return self

    def _keeps_factor(self, data: Data) -> bool:
        """That of wide data is as large as X."""
        return bool(data.rows > data.X.shape[1])


class LinearRegression(_Direct):
    """Ordinary least squares. Dependent columns get the solution with the smallest ‖coef_‖.

    On large sparse data, where conjugate gradients run, that is the smallest in standardised units.

    Parameters
    ----------
    backend
        As for `gdaccel.solve`.
    copy_X, tol, n_jobs
        These change nothing: X is never written to, and gdaccel has its own rule for the rank.

    Attributes
    ----------
    coef_, intercept_, rank_, singular_, n_features_in_, feature_names_in_ : as in scikit-learn
    solution_ : the `gdaccel.Solution`, for its `summary`
    """

    _drops_lone_target = False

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
        if (rank := self.rank_) is None or self._rows is None:
            raise AttributeError("singular_ is not measured with positive=True, or for wide sparse data")
        values = self._rows.singular_values(self.solution_.fit_intercept)
        values[rank:] = 0
        return values

    def _keeps_factor(self, data: Data) -> bool:
        return True  # for `singular_`


class RidgeModel(_SumOfSquares):
    """What `Ridge` and `RidgeClassifier` share."""

    alpha: Any

    @property
    def solver_(self) -> str:
        return "sparse_cg" if self.solution_.epochs else "cholesky"

    @property
    def n_iter_(self) -> int:
        return max(self.solution_.epochs, 1)

    def _penalty(self, data: Data) -> Penalty:
        alpha, k = host_floats(self.alpha, "alpha"), data.targets
        if alpha.shape not in ((), (1,), (k,)) or alpha.min() < 0:
            raise ValueError(
                f"alpha must be a number ≥ 0, or one for each of the {k} targets, not {self.alpha!r}"
            )
        return super()._penalty(data) | {"l2": alpha.item() if alpha.size == 1 else alpha}


class Ridge(_Direct, RidgeModel):
    """Minimises Σ w (x·β + b − y)² + alpha ‖β‖², so `alpha` is Σ w times gdaccel's `l2`.

    Parameters
    ----------
    alpha
        A number ≥ 0, or one for each target.
    solver, tol, max_iter, random_state
        These change nothing: the result is the optimum.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, intercept_, n_features_in_, feature_names_in_ : as in scikit-learn
    solver_, n_iter_ : "cholesky" and 1; or "sparse_cg" and its steps, where conjugate gradients ran
    solution_ : the `gdaccel.Solution`
    """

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
