"""`solve`, the entry to every solver."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gdaccel.api.arguments import host_floats, pose
from gdaccel.api.progress import ProgressBar
from gdaccel.core.errors import ConvergenceWarning, DivergenceError
from gdaccel.core.fit import Fit
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_flag
from gdaccel.results.layout import Layout
from gdaccel.results.opening import open_source
from gdaccel.results.sketch import Sketch
from gdaccel.results.solution import Solution
from gdaccel.solvers.batch import BatchGD
from gdaccel.solvers.descent import Descent, Start, descend
from gdaccel.solvers.normal import NormalEquation, solve_normal
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.stochastic import SGD, MiniBatchGD

SOLVERS: dict[str, NormalEquation | Descent] = {
    "normal": NormalEquation(),
    "batch": BatchGD(),
    "minibatch": MiniBatchGD(),
    "sgd": SGD(),
}


def solve(
    X: Any,
    y: Any = None,
    solver: str | NormalEquation | Descent = "normal",
    *,
    backend: str | Backend = "auto",
    fit_intercept: bool = True,
    l2: Any = 0.0,
    sample_weight: Any = None,
    theta0: Any = None,
    callback: Callable[[int, Floats, Any], Any] | None = None,
    progress: bool | None = None,
) -> Solution:
    """Minimises J = (1 / 2W) Σ w (x·β + b − y)² + (l2 / 2) ‖β‖², where W = Σ w.

    Parameters
    ----------
    X : (m, n) or (m,)
        An array of any library, a list or a frame. It is never changed.
    y : (m,) or (m, k)
    solver
        "normal", "batch", "minibatch" or "sgd"; or one of their classes, with settings.
    backend
        "numpy", "cupy", "jax", an object from `get_backend`, or "auto" for where X lives.
    l2
        The penalty on β, or one for each target. The intercept is never penalised.
    sample_weight : (m,)
        A weight of 2 counts as a repeated row, and 0 as a deleted one.
    theta0
        Where descent starts: zeros, an array shaped as θ, or "random".
    callback
        Called as `callback(epoch, theta, loss)` after each epoch. Descent stops if it returns true.
    progress
        Whether to show a bar; by default, on a terminal once descent has run for a while.

    Examples
    --------
    >>> fit = solve([0, 1, 2], [4, 7, 10])
    >>> fit.theta
    array([4., 3.])
    """
    solver = _choose(solver)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (epoch, theta, loss), not {callback!r}")
    if progress is not None:
        require_flag("progress", progress)
    problem = pose(open_source(X, y, sample_weight, backend), fit_intercept, l2)
    if isinstance(solver, NormalEquation):
        if theta0 is not None:
            raise ValueError("theta0 is for the descent solvers; the normal equation has no starting point")
        with np.errstate(all="ignore"):
            return present(problem, solve_normal(problem))
    return run_descent(
        solver, problem, Start(starting_theta(problem, theta0, solver.seed)), callback, progress
    )


def run_descent(
    solver: Descent,
    problem: Problem,
    start: Start,
    callback: Callable[[int, Floats, Any], Any] | None = None,
    progress: bool | None = None,
) -> Solution:
    layout, stopped = _layout(problem), False
    users_errors = np.geterr()

    def observe(epoch: int, theta: Floats, loss: Floats) -> bool:
        nonlocal stopped
        assert callback is not None
        with np.errstate(**users_errors):
            stopped = bool(callback(epoch, layout.to_user(theta), layout.per_target(loss)))
        return stopped

    try:
        with np.errstate(all="ignore"), ProgressBar(progress, solver.max_epochs) as bar:
            solution = present(problem, descend(solver, problem, start, callback and observe, bar))
    except DivergenceError as error:
        with np.errstate(all="ignore"):
            so_far = present(problem, Fit.ending(error.history, converged=False))
        raise DivergenceError(error.learning_rate, error.stable_rate, so_far.history, so_far) from None
    if solution.converged is False and not stopped:
        advice = "" if solver.stated_rate is None else ', or use learning_rate="auto"'
        warnings.warn(
            f"{type(solver).__name__} did not meet tol={solver.tol!r} in {solution.epochs:,} epochs. "
            f"Raise max_epochs{advice}; tol=None runs a fixed count without this warning.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return solution


def present(problem: Problem, fit: Fit) -> Solution:
    """A solver's result, in the shapes of the user's input."""
    layout = _layout(problem)
    return Solution(
        theta=layout.to_user(fit.theta),
        loss=layout.per_target(fit.loss),
        converged=fit.converged,
        rank=fit.rank,
        history=layout.history(fit.history),
        backend=problem.source.backend.name,
        feature_names=problem.source.schema.feature_names,
        fit_intercept=problem.fit_intercept,
        l2=layout.per_target(problem.l2),
        _target_names=problem.source.schema.target_names,
        _statistics=fit.statistics,
        _encoding=problem.source.schema.encoding,
        _sketch=Sketch.of(problem.covariance) if problem.features == 1 else None,
    )


def starting_theta(problem: Problem, theta0: Any, seed: int) -> Floats:
    if theta0 is None:
        return np.zeros(problem.shape)
    layout = _layout(problem)
    shape = layout.shape(problem.features, problem.shape[1])
    if isinstance(theta0, str):
        if theta0 != "random":
            raise ValueError(f'theta0 must be an array, "random" or None, not {theta0!r}')
        return layout.to_solver(np.random.default_rng(seed).standard_normal(shape))
    theta = host_floats(theta0, "theta0")
    if theta.shape != shape:
        order = " (the intercept first)" if problem.fit_intercept else ""
        raise ValueError(f"theta0 must have shape {shape}{order}, not {theta.shape}")
    return layout.to_solver(theta)


def _layout(problem: Problem) -> Layout:
    return Layout(problem.fit_intercept, problem.source.schema.flat_target)


def _choose(solver: Any) -> NormalEquation | Descent:
    if isinstance(solver, NormalEquation | Descent):
        return solver
    if not isinstance(solver, str):
        raise TypeError(f"solver must be a name, or an instance such as gd.BatchGD(), not {solver!r}")
    if solver not in SOLVERS:
        raise ValueError(f"unknown solver {solver!r}; choose from {', '.join(SOLVERS)}")
    return SOLVERS[solver]
