"""What the descent estimators share: scikit-learn's rates, warm starts and `partial_fit`."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from gdaccel.api.accumulator import Accumulator
from gdaccel.api.arguments import host_floats, pose
from gdaccel.api.solve import run_descent
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_choice, require_count, require_flag, require_number
from gdaccel.estimators.base import LinearModel
from gdaccel.estimators.recollection import Recollection, extended
from gdaccel.solvers.descent import Descent, Start
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.schedules import InverseScaling, InverseTime

# scikit-learn's defaults, for a schedule that is named without them.
_ETA0, _POWER_T = 0.01, 0.25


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

    # Where the last run ended, with its seed; and, under the automatic rate, the rows seen so far.
    _end: tuple[Start, int]
    _rows: Accumulator | Recollection | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, coef_init: Any = None, intercept_init: Any = None
    ) -> Self:
        require_count("max_iter", self.max_iter, 1)
        require_flag("warm_start", self.warm_start)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        data = self._read(X, y, sample_weight, continuing=warm)
        problem, scale = self._pose(self._open(data))
        theta = self._last_theta(problem) if warm else np.zeros(problem.shape)
        if coef_init is not None:
            theta[1:] = _initial(coef_init, "coef_init", theta[1:].T).T
        if intercept_init is not None:
            theta[0] = _initial(intercept_init, "intercept_init", theta[0])
        theta[0] *= self.fit_intercept
        self._run(X, data, problem, scale, (Start(theta), self._seed()), whole=True)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch over these rows, continuing the schedule.

        The automatic rate would forget earlier rows within an epoch. So under it, once the rows change
        from one call to the next, the result is the exact optimum of all the rows seen.
        """
        continuing = hasattr(self, "_end")
        data = self._read_more(X, y, sample_weight, continuing)
        problem, scale = self._pose(self._open(data))
        if not continuing:
            self._run(X, data, problem, scale, (Start(np.zeros(problem.shape)), self._seed()))
            return self
        (start, seed), rows = self._end, self._rows
        with np.errstate(all="ignore"):
            stated = self._rate(scale) != "auto"
            repeated = not stated and isinstance(rows, Recollection) and rows.matches(problem)
        if stated or repeated:
            self._run(
                X,
                data,
                problem,
                scale,
                (start._replace(theta=self._last_theta(problem)), seed),
                continuing=True,
            )
        elif rows is None:
            raise ValueError(
                'partial_fit with learning_rate="auto" needs the n × n covariance of earlier rows, which '
                "is not kept for a stated rate or for thousands of features; state a learning_rate"
            )
        else:
            self._rows = rows = extended(rows, data, self.backend)
            self._solve_later(rows, self._l2(), data)
            self.n_iter_, self.t_ = 1, self.t_ + data[0].shape[0]
        return self

    def _solver(self, **settings: Any) -> Descent:
        raise NotImplementedError

    def _stopping(self, scale: float) -> tuple[Any, Callable[[int, Floats, Any], bool] | None]:
        """The solver's `tol`, and a callback."""
        return self.tol, None

    def _l2(self) -> float:
        require_number("alpha", self.alpha, allow_zero=True)
        return self.alpha

    def _pose(self, source: Source) -> tuple[Problem, float]:
        scale, rows = 1.0, source.size or 1
        if source.schema.weighted:
            weight = source.fold(
                lambda backend, rows, total: total + backend.to_host(rows.w).sum(dtype=float), 0.0
            )
            # Bad weights are left for the solver, which says where they are.
            scale = self._weight_scale(weight, rows) if 0 < weight < np.inf else 1.0
        return pose(source, self.fit_intercept, self._l2() / scale), scale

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
            return InverseTime(scale / self.alpha, self.alpha**-0.75)
        eta0, power = _ETA0 if eta0 is None else eta0, _POWER_T if power is None else power
        require_number("eta0", eta0)
        require_number("power_t", power, allow_zero=True)
        return scale * eta0 if name == "constant" else InverseScaling(scale * eta0, power)

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            require_count("random_state", self.random_state or 0, 0)
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _last_theta(self, problem: Problem) -> Floats:
        if (theta := self._theta).shape != problem.shape:
            raise ValueError(
                f"y has {problem.shape[1]} columns, but the model was fitted to {theta.shape[1]}"
            )
        theta[0] *= self.fit_intercept
        return theta

    def _run(
        self,
        X: Any,
        data: Any,
        problem: Problem,
        scale: float,
        origin: tuple[Start, int],
        *,
        whole: bool = False,
        continuing: bool = False,
    ) -> None:
        """A whole fit, or one epoch."""
        require_flag("shuffle", self.shuffle)
        (start, seed), rate, rows = origin, self._rate(scale), data[0].shape[0]
        tol, callback = self._stopping(scale) if whole else (None, None)
        solver = self._solver(
            learning_rate=rate, max_epochs=self.max_iter if whole else 1, tol=tol, seed=seed
        )
        start = start._replace(delays=list(start.delays or ()))
        solution = run_descent(solver, problem, start, callback, progress=bool(self.verbose))
        self._adopt(X, data, solution._full_theta, continuing=continuing)
        updates = start.updates + solution.epochs * -(-rows // solver.rows_per_update(rows))
        self._end = start._replace(epochs=start.epochs + solution.epochs, updates=updates), seed
        self._rows = Recollection.of(problem) if rate == "auto" and problem.can_factor else None
        self.solution_ = solution
        self.n_iter_ = solution.epochs
        self.t_ = (self.t_ if continuing else 1.0) + solution.epochs * rows


def _initial(value: Any, argument: str, like: Floats) -> Floats:
    values = host_floats(value, argument)
    if values.squeeze().shape != like.squeeze().shape:
        raise ValueError(f"{argument} must have shape {like.squeeze().shape}, not {values.shape}")
    return values.reshape(like.shape)
