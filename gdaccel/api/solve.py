"""`solve`, the entry to every solver."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gdaccel.api.accumulator import Accumulator
from gdaccel.api.arguments import host_floats, problem_of
from gdaccel.api.progress import ProgressBar
from gdaccel.core.errors import ConvergenceWarning, DivergenceError, warns_of_convergence
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_flag
from gdaccel.inputs.opening import open_source
from gdaccel.results.building import solution_of
from gdaccel.results.shapes import UserShapes
from gdaccel.results.solution import Solution
from gdaccel.solvers.automatic import Automatic
from gdaccel.solvers.descent.batch import BatchGD
from gdaccel.solvers.descent.stochastic import SGD, MiniBatchGD
from gdaccel.solvers.direct.normal import NormalEquation
from gdaccel.solvers.direct.summarising import summary_after
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Callback, Controls, Fit, Solver

SOLVERS: dict[str, Solver] = {
    "auto": Automatic(),
    "normal": NormalEquation(),
    "batch": BatchGD(),
    "minibatch": MiniBatchGD(),
    "sgd": SGD(),
}


def solve(
    X: Any,
    y: Any = None,
    solver: str | Solver = "auto",
    *,
    backend: str | Backend = "auto",
    fit_intercept: bool = True,
    l2: Any = 0.0,
    l1: Any = 0.0,
    bounds: Any = None,
    sample_weight: Any = None,
    theta0: Any = None,
    callback: Callable[[int, Floats, Any], Any] | None = None,
    progress: bool | None = None,
    into: Accumulator | None = None,
) -> Solution:
    """Minimises J = (1 / 2W) Σ w (x·β + b − y)² + (l2 / 2) ‖β‖² + l1 ‖β‖₁, where W = Σ w.

    Parameters
    ----------
    X : (m, n) or (m,)
        An array of any library, a list, a frame, or a SciPy or CuPy sparse matrix. It is never changed.
    y : (m,) or (m, k)
    solver
        "normal", "batch", "minibatch" or "sgd"; or one of their classes, with settings.
        "auto" is "normal", or "batch" where n × n matrices do not fit or X is sparse and that is cheaper.
    backend
        "numpy", "cupy", "jax", an object from `get_backend`, or "auto" for where X lives.
    l2, l1
        The ridge and lasso penalties on β, or one for each target. The intercept is never penalised.
    bounds
        (lower, upper) limits on β, each None, a number or (n,). (0, None) keeps β non-negative.
    sample_weight : (m,)
        A weight of 2 counts as a repeated row, and 0 as a deleted one.
    theta0
        Where descent starts: zeros, an array shaped as θ, or "random".
    callback
        Called as `callback(epoch, theta, loss)` after each epoch. Descent stops if it returns true.
    progress
        Whether to show a bar; by default, on a terminal once descent has run for a while.
    into
        An `Accumulator` that gets these rows too, from the same read, so that more can be added later.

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
    if not (into is None or isinstance(into, Accumulator)):
        raise TypeError(f"into must be an Accumulator, not {type(into).__name__}")
    problem = problem_of(open_source(X, y, sample_weight, backend), fit_intercept, l2, l1, bounds)
    # A summary cannot be refined later, and must serve any penalty.
    least_l2 = min(problem.penalty.l2.tolist()) if into is None and problem.penalty.is_smooth else 0.0
    problem = replace(problem, least_l2=least_l2, allows_rough=into is None)
    shapes = UserShapes(problem.fit_intercept, problem.source.schema.flat_target)
    start = None if theta0 is None else _starting_theta(problem, shapes, theta0, getattr(solver, "seed", 0))
    watcher = None if callback is None else _in_user_shapes(callback, shapes)
    with np.errstate(all="ignore"), ProgressBar(progress) as bar:
        try:
            fit = solver.solve(problem, Controls(start, watcher, bar))
        except DivergenceError as error:
            so_far = solution_of(problem, Fit.ending(error.history, converged=False))
            raise DivergenceError(error.learning_rate, error.stable_rate, so_far.history, so_far) from None
        solution = solution_of(problem, fit)
        summary = None if into is None else summary_after(problem, fit)
    if fit.warning is not None and warns_of_convergence.get():
        warnings.warn(fit.warning, ConvergenceWarning, stacklevel=2)
    if into is not None and summary is not None:
        into._add(summary)
    return solution


def _in_user_shapes(callback: Callable[[int, Floats, Any], Any], shapes: UserShapes) -> Callback:
    users_errors = np.geterr()

    def call(epoch: int, theta: Floats, loss: Floats) -> bool:
        with np.errstate(**users_errors):
            return bool(callback(epoch, shapes.to_user(theta), shapes.per_target(loss)))

    return call


def _starting_theta(problem: Problem, shapes: UserShapes, theta0: Any, seed: int) -> Floats:
    shape = shapes.shape(problem.features, problem.shape[1])
    if isinstance(theta0, str):
        if theta0 != "random":
            raise ValueError(f'theta0 must be an array, "random" or None, not {theta0!r}')
        return shapes.to_solver(np.random.default_rng(seed).standard_normal(shape))
    theta = host_floats(theta0, "theta0")
    if theta.shape != shape:
        order = " (the intercept first)" if problem.fit_intercept else ""
        raise ValueError(f"theta0 must have shape {shape}{order}, not {theta.shape}")
    return shapes.to_solver(theta)


def _choose(solver: Any) -> Solver:
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str):
        raise TypeError(f"solver must be a name, or an instance such as gd.BatchGD(), not {solver!r}")
    if solver not in SOLVERS:
        raise ValueError(f"unknown solver {solver!r}; choose from {', '.join(SOLVERS)}")
    return SOLVERS[solver]
