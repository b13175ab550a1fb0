"""The estimators that descend."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.model_selection import ShuffleSplit
from sklearn.utils.validation import check_is_fitted

import gdaccel as gd
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_count
from gdaccel.estimators import inputs
from gdaccel.estimators.base import Penalty, elastic_net, full_theta, model_with
from gdaccel.estimators.descending import Descending, Outcome, Start
from gdaccel.estimators.inputs import Data
from gdaccel.estimators.options import require_share
from gdaccel.estimators.stalling import StallRule

# scikit-learn's defaults, for its stopping rule.
_TOL, _PATIENCE = 1e-3, 5
# Its adaptive rate is divided by this at each stall, until it is no more than the least.
_ADAPTIVE_DIVISOR, _LEAST_ADAPTIVE_RATE = 5, 1e-6


class SGDRegressor(Descending):
    """Stochastic gradient descent on the mean of w (x·β + b − y)² / 2, plus alpha ‖β‖² / 2.

    Parameters
    ----------
    learning_rate, eta0, power_t
        "auto" needs no scaled features. "constant", "invscaling", "optimal" and "adaptive" are
        scikit-learn's, and giving `eta0` or `power_t` alone means "invscaling", as it does there.
    tol, n_iter_no_change
        "auto" stops within 5e-4 of the optimal objective, relatively. Giving either as a number means
        scikit-learn's rule, on the objective at each epoch's end; so do `early_stopping` and "adaptive".
    penalty, average
        With an L1 penalty or averaging, the result is the exact optimum, found without SGD.
    random_state
        None is the seed 0.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    coef_, intercept_, n_iter_, t_, n_features_in_, feature_names_in_ : as in scikit-learn
    solution_ : the last call's `gdaccel.Solution`, with its history
    """

    _schedules = (*Descending._schedules, "adaptive")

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
        average: bool | int = False,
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

    def sparsify(self) -> Self:
        """Stores `coef_` as a sparse row."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = self._theta[1:, 0]
        return self

    def _read(self, X: Any, y: Any, sample_weight: Any, *, continuing: bool = False) -> Data:
        data = super()._read(X, y, sample_weight, continuing=continuing)
        if not isinstance(self.average, bool | np.bool_):
            require_count("average", self.average, 0)
        return data._replace(y=inputs.single_target(data.y, "GDRegressor takes several"))

    def _attributes(self, theta: Floats, *, flat: bool) -> tuple[Floats, Any]:
        return theta[1:, 0].copy(), theta[0].copy()

    def _solver(self, **settings: Any) -> gd.SGD:
        return gd.SGD(sampling="shuffle" if self.shuffle else "cyclic", **settings)

    def _penalty(self) -> Penalty:
        alpha = super()._penalty()["l2"]
        if self.penalty in (None, "l2"):
            return {"l2": alpha * (self.penalty is not None)}
        ratio: Any = 1.0 if self.penalty == "l1" else self.l1_ratio
        if ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio from 0 to 1, not None")
        require_share("l1_ratio", ratio)
        return elastic_net(alpha, ratio)

    def _weight_scale(self, weight: float, rows: int) -> float:
        return weight / rows

    def _lacks_iterates(self, wanted_by: str | None) -> bool:
        """gd.SGD has no averaging or L1 penalty. The optimum stands in, unless an option needs iterates."""
        if not (self.average or self._penalty().get("l1")):
            return False
        if wanted_by is not None:
            option = f"average={self.average!r}" if self.average else f"penalty={self.penalty!r}"
            raise ValueError(
                f"with {option}, gdaccel's SGDRegressor gives only the optimum, "
                f"so it does not support {wanted_by}"
            )
        return True

    def _chunk_rate(self, data: Data, *, has_summary: bool) -> Any:
        if self.early_stopping:
            raise ValueError("early_stopping=True is for fit; partial_fit holds no rows out")
        rate = self._rate(scale := self._scale_of(data))
        if rate != "auto":
            self._lacks_iterates("partial_fit at a stated learning_rate")
        elif not (has_summary or data.is_narrow):
            # Hashed features, say, have no summary that fits in memory.
            self._lacks_iterates("partial_fit on this many features")
            return self._rate(scale, "invscaling")
        return rate

    def _descend(self, data: Data, start: Start) -> Outcome:
        is_counted = self.tol is None and self._rate(1.0) != "auto"
        counted = "tol=None at a stated learning_rate" if is_counted else None
        if self._lacks_iterates("early_stopping" if self.early_stopping else counted):
            summary = self._new_summary(data) if self._rate(1.0) == "auto" else None
            return Outcome(self._optimum(data, self._penalty(), summary), 1, data.rows, summary)
        held_out = None
        if self.early_stopping:
            # Before the split, so that a bad value is reported with its own row.
            gd.cost(
                data.X, data.y, np.zeros(data.X.shape[1]), backend=self.backend, sample_weight=data.weights
            )
            splitter = ShuffleSplit(1, test_size=self.validation_fraction, random_state=start.seed)
            data, held_out = (data.take(np.sort(rows)) for rows in next(splitter.split(range(data.rows))))
        stalls = self.n_iter_no_change is not None or self.early_stopping or self.learning_rate == "adaptive"
        if self.tol is None or (self.tol == "auto" and not stalls):
            outcome = super()._descend(data, start)
        else:
            outcome = self._until_stalled(data, start, held_out)
        return outcome if held_out is None else outcome._replace(summary=None)

    def _until_stalled(self, data: Data, start: Start, held_out: Data | None) -> Outcome:
        scale = self._scale_of(data)

        def error_of(theta: Floats, loss: float) -> float:
            if held_out is None:
                return scale * loss
            return -model_with(theta, fit_intercept=self.fit_intercept).score(*held_out)

        rule = StallRule(
            error_of, _TOL if self.tol == "auto" else self.tol, self.n_iter_no_change or _PATIENCE
        )
        rate = self._rate(scale)
        summary = self._new_summary(data) if rate == "auto" else None
        while True:
            solution = self._run(data, start, rate, self.max_iter - start.epochs, callback=rule, into=summary)
            epochs = start.epochs + solution.epochs
            slows = self.learning_rate == "adaptive" and rate > scale * _LEAST_ADAPTIVE_RATE
            if not slows or epochs == self.max_iter:
                break
            start, rate, rule.stalls = (
                Start(full_theta(solution), start.seed, epochs),
                rate / _ADAPTIVE_DIVISOR,
                0,
            )
        if rate != "auto" and rule.is_met and solution.loss > solution.history.loss[0]:
            # A diverging run stalls too. With no callback to stop it, `solve` judges how it ends.
            self._run(data, start, rate, solution.epochs)
        return Outcome(solution, epochs, data.rows, summary, slows or not rule.is_met)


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
