"""What the descent estimators share: scikit-learn's rates, warm starts and `partial_fit`."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

import gdaccel as gd
from gdaccel.api.arguments import host_floats
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_choice, require_count, require_number
from gdaccel.estimators.base import Penalty, Regressor, StillImprovingWarning
from gdaccel.estimators.inputs import Data

# scikit-learn's defaults, for a schedule that is named without them.
_ETA0, _POWER_T = 0.01, 0.25


class Start(NamedTuple):
    """Where a run of epochs begins."""

    theta: Floats  # (n + 1, k)
    seed: int
    epochs: int = 0
    updates: int = 0


class Outcome(NamedTuple):
    solution: gd.Solution
    epochs: int
    rows: int  # in each epoch
    summary: gd.Accumulator | None = None
    is_unfinished: bool = False


class Descending(Regressor):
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
    _drops_lone_target = False
    _schedules: tuple[str, ...] = ("auto", "constant", "invscaling", "optimal")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, coef_init: Any = None, intercept_init: Any = None
    ) -> Self:
        require_count("max_iter", self.max_iter, 1)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        data = self._read(X, y, sample_weight, continuing=warm)
        theta = self._last_theta(data) if warm else np.zeros(_theta_shape(data))
        if coef_init is not None:
            theta[1:] = _initial(coef_init, "coef_init", theta[1:].T).T
        if intercept_init is not None:
            theta[0] = _initial(intercept_init, "intercept_init", theta[0])
        start = Start(theta, self._seed())
        outcome = self._descend(data, start)
        if outcome.is_unfinished:
            message = (
                f"{type(self).__name__} was still improving after max_iter={self.max_iter}; raise max_iter"
            )
            warnings.warn(message, StillImprovingWarning, stacklevel=3)
        self._record(X, data, start, outcome)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """At a stated rate, one epoch over these rows, continuing the schedule.

        The automatic rate would forget earlier rows within an epoch, so under it the result is the exact
        optimum of all the rows seen.
        """
        continuing = hasattr(self, "_end")
        data = self._read_more(X, y, sample_weight, continuing)
        end = self._end if continuing else (self._seed(), 0, 0)
        rate = self._chunk_rate(data, has_summary=continuing and self._rows is not None)
        if rate == "auto":
            self._solver()  # which checks its settings
            self._accumulate(X, data, self._penalty(), continuing)
            self._end, self.n_iter_, self.t_ = end, 1, (self.t_ if continuing else 1.0) + data.rows
        else:
            start = Start(self._last_theta(data) if continuing else np.zeros(_theta_shape(data)), *end)
            outcome = Outcome(self._run(data, start, rate, 1), 1, data.rows)
            self._record(X, data, start, outcome, continuing=continuing)
        return self

    def _solver(self, **settings: Any) -> gd.BatchGD | gd.MiniBatchGD | gd.SGD:
        raise NotImplementedError

    def _penalty(self) -> Penalty:
        require_number("alpha", self.alpha, allow_zero=True)
        return {"l2": self.alpha}

    def _chunk_rate(self, data: Data, *, has_summary: bool) -> Any:
        return self._rate(self._scale_of(data))

    def _rate(self, scale: float, name: Any = None) -> Any:
        name, eta0, power = self.learning_rate if name is None else name, self.eta0, self.power_t
        if not isinstance(name, str):
            if eta0 is not None or power is not None:
                raise ValueError('eta0 and power_t go with learning_rate="constant" or "invscaling"')
            if not callable(name):
                require_number("learning_rate", name)
            return (lambda t: scale * np.asarray(name(t))) if callable(name) else scale * name
        require_choice("learning_rate", name, self._schedules)
        if name == "auto" and eta0 is None and power is None:
            return name
        if name == "optimal":
            require_number("alpha", self.alpha, alternatives=' for learning_rate="optimal"')
            return gd.InverseTime(scale / self.alpha, self.alpha**-0.75)
        eta0, power = _ETA0 if eta0 is None else eta0, _POWER_T if power is None else power
        require_number("eta0", eta0)
        require_number("power_t", power, allow_zero=True)
        return scale * eta0 if name in ("constant", "adaptive") else gd.InverseScaling(scale * eta0, power)

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            require_count("random_state", self.random_state or 0, 0)
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _last_theta(self, data: Data) -> Floats:
        if (theta := self._theta).shape != (shape := _theta_shape(data)):
            raise ValueError(f"y has {shape[1]} columns, but the model was fitted to {theta.shape[1]}")
        return theta

    def _descend(self, data: Data, start: Start) -> Outcome:
        """A whole fit."""
        rate = self._rate(self._scale_of(data))
        summary = self._new_summary(data) if rate == "auto" else None
        solution = self._run(data, start, rate, self.max_iter, self.tol, into=summary)
        return Outcome(solution, solution.epochs, data.rows, summary, solution.converged is False)

    def _new_summary(self, data: Data) -> gd.Accumulator | None:
        """For a later `partial_fit` at the automatic rate."""
        return gd.Accumulator(self.backend) if data.has_cheap_summary else None

    def _run(
        self, data: Data, start: Start, rate: Any, epochs: int, tol: Any = None, **options: Any
    ) -> gd.Solution:
        solver = self._solver(
            learning_rate=rate, max_epochs=epochs, tol=tol,
            seed=start.seed, first_epoch=start.epochs, first_update=start.updates,
        )  # fmt: skip
        theta = start.theta[1 - self.fit_intercept :]
        theta = theta[:, 0] if data.y.ndim == 1 else theta
        return self._solve(
            data, solver, self._penalty(), theta0=theta, progress=bool(self.verbose), **options
        )

    def _record(
        self, X: Any, data: Data, start: Start, outcome: Outcome, *, continuing: bool = False
    ) -> None:
        solution, epochs, rows, summary, _ = outcome
        updates = epochs * -(-rows // self._solver().rows_per_update(rows))
        self._adopt(X, data, solution, continuing=continuing)
        self._end, self._rows = (start.seed, start.epochs + epochs, start.updates + updates), summary
        self.n_iter_, self.t_ = epochs, (self.t_ if continuing else 1.0) + epochs * data.rows


def _theta_shape(data: Data) -> tuple[int, int]:
    return data.X.shape[1] + 1, data.targets


def _initial(value: Any, argument: str, like: Floats) -> Floats:
    values = host_floats(value, argument)
    if values.squeeze().shape != like.squeeze().shape:
        raise ValueError(f"{argument} must have shape {like.squeeze().shape}, not {values.shape}")
    return values.reshape(like.shape)
