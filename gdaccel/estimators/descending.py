"""What the descent estimators share: scikit-learn's rates, warm starts and `partial_fit`."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

import gdaccel as gd
from gdaccel.api.arguments import host_floats
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_choice, require_count, require_flag, require_number
from gdaccel.estimators.base import LinearModel

# scikit-learn's defaults, for a schedule that is named without them.
_ETA0, _POWER_T = 0.01, 0.25
# Up to either size, `fit` keeps a summary of its rows, for `partial_fit` at the automatic rate.
_MOST_SUMMARISED_FEATURES, _MOST_SUMMARISED_VALUES = 4096, 1 << 23


class Descending(LinearModel):
    alpha: float
    learning_rate: Any
    eta0: float | None
    power_t: float | None
    max_iter: int
    tol: Any
    shuffle: bool
    random_state: Any
    verbose: int
    warm_start: bool
    t_: float

    _end: tuple[int, int, int]  # the seed, and the epochs and updates so far

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, coef_init: Any = None, intercept_init: Any = None
    ) -> Self:
        require_count("max_iter", self.max_iter, 1)
        require_flag("warm_start", self.warm_start)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        data = self._read(X, y, sample_weight, continuing=warm)
        theta = self._last_theta(data) if warm else np.zeros(_theta_shape(data))
        if coef_init is not None:
            theta[1:] = _initial(coef_init, "coef_init", theta[1:].T).T
        if intercept_init is not None:
            theta[0] = _initial(intercept_init, "intercept_init", theta[0])
        self._run(X, data, theta, (self._seed(), 0, 0), whole=True)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """At a stated rate, one epoch over these rows, continuing the schedule.

        The automatic rate would forget earlier rows within an epoch, so under it the result is the exact
        optimum of all the rows seen.
        """
        continuing = hasattr(self, "_end")
        data = self._read_more(X, y, sample_weight, continuing)
        end = self._end if continuing else (self._seed(), 0, 0)
        if self._rate(1.0) != "auto":
            theta = self._last_theta(data) if continuing else np.zeros(_theta_shape(data))
            self._run(X, data, theta, end, continuing=continuing)
        elif continuing and self._rows is None:
            raise ValueError(
                'partial_fit with learning_rate="auto" needs the n × n covariance of earlier rows, which '
                "is not kept for a stated rate or for thousands of features; state a learning_rate"
            )
        else:
            self._solver()  # which checks its settings
            self._accumulate(X, data, self._l2(), continuing)
            self._end, self.n_iter_, self.t_ = end, 1, (self.t_ if continuing else 1.0) + data[0].shape[0]
        return self

    def _solver(self, **settings: Any) -> gd.BatchGD | gd.MiniBatchGD | gd.SGD:
        raise NotImplementedError

    def _stopping(self, scale: float) -> tuple[Any, Callable[[int, Floats, Any], bool] | None]:
        """The solver's `tol`, and a callback."""
        return self.tol, None

    def _l2(self) -> float:
        require_number("alpha", self.alpha, allow_zero=True)
        return self.alpha

    def _rate(self, scale: float) -> Any:
        name, eta0, power = self.learning_rate, self.eta0, self.power_t
        if not isinstance(name, str):
            if eta0 is not None or power is not None:
                raise ValueError('eta0 and power_t go with learning_rate="constant" or "invscaling"')
            if not callable(name):
                require_number("learning_rate", name)
            return (lambda t: scale * np.asarray(name(t))) if callable(name) else scale * name
        require_choice("learning_rate", name, ("auto", "constant", "invscaling", "optimal"))
        if name == "auto" and eta0 is None and power is None:
            return name
        if name == "optimal":
            require_number("alpha", self.alpha, alternatives=' for learning_rate="optimal"')
            return gd.InverseTime(scale / self.alpha, self.alpha**-0.75)
        eta0, power = _ETA0 if eta0 is None else eta0, _POWER_T if power is None else power
        require_number("eta0", eta0)
        require_number("power_t", power, allow_zero=True)
        return scale * eta0 if name == "constant" else gd.InverseScaling(scale * eta0, power)

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            require_count("random_state", self.random_state or 0, 0)
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _last_theta(self, data: tuple[Any, Any, Any]) -> Floats:
        if (theta := self._theta).shape != (shape := _theta_shape(data)):
            raise ValueError(f"y has {shape[1]} columns, but the model was fitted to {theta.shape[1]}")
        return theta

    def _run(
        self,
        X: Any,
        data: tuple[Any, Any, Any],
        theta: Floats,
        start: tuple[int, int, int],
        *,
        whole: bool = False,
        continuing: bool = False,
    ) -> None:
        """A whole fit, or one epoch."""
        require_flag("shuffle", self.shuffle)
        require_flag("fit_intercept", self.fit_intercept)
        (seed, epochs, updates), (m, n), scale = start, data[0].shape, self._scale_of(data)
        rate, (tol, callback) = self._rate(scale), self._stopping(scale) if whole else (None, None)
        solver = self._solver(
            learning_rate=rate, max_epochs=self.max_iter if whole else 1, tol=tol,
            seed=seed, first_epoch=epochs, first_update=updates,
        )  # fmt: skip
        is_summarised = rate == "auto" and (
            n <= _MOST_SUMMARISED_FEATURES or m * n <= _MOST_SUMMARISED_VALUES
        )
        rows, theta = gd.Accumulator(self.backend) if is_summarised else None, theta[1 - self.fit_intercept :]
        solution = self._solve(
            data, solver, l2=self._l2() / scale, theta0=theta[:, 0] if data[1].ndim == 1 else theta,
            callback=callback, progress=bool(self.verbose), into=rows,
        )  # fmt: skip
        self._adopt(X, data, solution, continuing=continuing)
        self._end = (
            seed,
            epochs + solution.epochs,
            updates + solution.epochs * -(-m // solver.rows_per_update(m)),
        )
        self._rows, self.n_iter_ = rows, solution.epochs
        self.t_ = (self.t_ if continuing else 1.0) + solution.epochs * m


def _theta_shape(data: tuple[Any, Any, Any]) -> tuple[int, int]:
    X, y, _ = data
    return X.shape[1] + 1, 1 if y.ndim == 1 else y.shape[1]


def _initial(value: Any, argument: str, like: Floats) -> Floats:
    values = host_floats(value, argument)
    if values.squeeze().shape != like.squeeze().shape:
        raise ValueError(f"{argument} must have shape {like.squeeze().shape}, not {values.shape}")
    return values.reshape(like.shape)
