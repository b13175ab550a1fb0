"""The lasso and the elastic net."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

import gdaccel as gd
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_number
from gdaccel.estimators.base import Penalty, Regressor, bounds_for, elastic_net
from gdaccel.estimators.inputs import Data
from gdaccel.estimators.options import require_share


class L1Model(Regressor):
    """What the lasso and the elastic net share with their cross-validated forms."""

    positive: bool
    n_iter_: Any

    @property
    def dual_gap_(self) -> Any:
        """A bound on how far J is above its minimum, for each target. Computed when asked for."""
        gaps = _duality_gaps(self.solution_)
        return float(gaps[0]) if len(gaps) == 1 else gaps

    def _penalty(self, alpha: float, l1_ratio: float) -> Penalty:
        return elastic_net(alpha, l1_ratio) | {"bounds": bounds_for(self.positive)}

    def _adopt(self, X: Any, data: Data, solution: gd.Solution, *, continuing: bool = False) -> None:
        if solution._gradient is None:  # as after a fit with no l1 or bounds
            solution = replace(solution, _gradient=self._slopes_gradient(data, solution))
        super()._adopt(X, data, solution, continuing=continuing)
        steps = max(solution.epochs, 1)
        self.n_iter_ = steps if data.targets == 1 else [steps] * data.targets

    def _slopes_gradient(self, data: Data, solution: gd.Solution) -> Floats:
        """Of the unpenalised loss, at the best intercept."""
        options = {"backend": self.backend, "sample_weight": data.weights}
        gradient = gd.gradient(data.X, data.y, solution.theta, **options).reshape(-1, data.targets)
        if not solution.fit_intercept:
            return gradient
        # Residuals of 1 give the means, which would magnify the intercept's rounding.
        means = gd.gradient(data.X, np.zeros(data.X.shape[0]), np.eye(1, len(gradient))[0], **options)
        return gradient[1:] - means[1:, None] * gradient[0]


def _duality_gaps(fit: gd.Solution) -> Floats:
    """The dual point is the residuals, shrunk until it is feasible."""
    assert fit._gradient is not None
    beta = fit.coef.reshape(len(fit.coef), -1)
    gradient, lasso = fit._gradient + fit.l2 * beta, fit.l1 * abs(beta).sum(axis=0)
    if not np.all(fit.l1):
        # With no penalty there is no dual problem, and scikit-learn gives the squared gradient.
        is_held = (fit.bounds is not None) & (beta == 0) & (gradient > 0)
        squares = ((gradient * ~is_held) ** 2).sum(axis=0)
        return np.asarray(squares / (2 * fit.l2 if np.all(fit.l2) else 1))
    steepest = (abs(gradient) if fit.bounds is None else -gradient).max(axis=0)
    share = fit.l1 / np.maximum(steepest, fit.l1)
    return np.maximum(
        (1 - share) ** 2 * (fit.loss - lasso) + lasso + share * (gradient * beta).sum(axis=0), 0
    )


class ElasticNet(MultiOutputMixin, L1Model):
    """Minimises gdaccel's J with l1 = alpha · l1_ratio and l2 = alpha · (1 − l1_ratio).

    Parameters
    ----------
    precompute, max_iter, copy_X, tol, warm_start, random_state, selection
        These change nothing: the result is the optimum, with exact zeros.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, sparse_coef_, intercept_, n_features_in_, feature_names_in_ : as in scikit-learn
    n_iter_ : 1, for each target
    dual_gap_ : the duality gap; with alpha=0, the squared norm of the gradient
    solution_ : the `gdaccel.Solution`
    """

    __metadata_request__fit = {"check_input": UNUSED}  # noqa: RUF012

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int | None = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: Any = "auto",
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept, self.positive = (
            alpha,
            l1_ratio,
            fit_intercept,
            positive,
        )
        self.precompute, self.max_iter, self.copy_X, self.tol = precompute, max_iter, copy_X, tol
        self.warm_start, self.random_state, self.selection = warm_start, random_state, selection
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """The input is checked whatever `check_input` is, since that takes no extra pass."""
        require_number("alpha", self.alpha, allow_zero=True)
        require_share("l1_ratio", self.l1_ratio)
        data = self._read(X, y, sample_weight)
        self._adopt(X, data, self._optimum(data, self._penalty(self.alpha, self.l1_ratio)))
        return self

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.coef_)


class Lasso(ElasticNet):
    """`ElasticNet` with l1_ratio=1, so `alpha` is gdaccel's `l1`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: Any = "auto",
    ) -> None:
        super().__init__(
            alpha, l1_ratio=1.0, fit_intercept=fit_intercept, precompute=precompute, copy_X=copy_X,
            max_iter=max_iter, tol=tol, warm_start=warm_start, positive=positive, random_state=random_state,
            selection=selection, backend=backend,
        )  # fmt: skip
