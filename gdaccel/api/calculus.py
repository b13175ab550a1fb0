"""The objective's value, gradient and Hessian, and checks on them.

A θ with one entry for each column takes X as it is; one more entry means an intercept first.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from gdaccel.api.arguments import host_floats, problem_of
from gdaccel.backends import get_backend
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats, Rows
from gdaccel.inputs.opening import open_source
from gdaccel.results.shapes import UserShapes
from gdaccel.solvers.problem import Point, Problem

# Both gradients are computed in float64, whatever the data's dtype.
_GRADIENT_TOLERANCE = 1e-10
_BLOCK_VALUES = 1 << 20


@public
@dataclass(frozen=True, eq=False)
class Convexity(Versioned):
    """J is always convex. It is strictly so, with one minimiser, when the Hessian has full rank."""

    strictly_convex: bool
    eigenvalues: Floats  # of the Hessian, ascending
    max_learning_rate: float  # 2 / λmax: batch descent diverges above it


@public
@dataclass(frozen=True, eq=False)
class GradientCheck(Versioned):
    """`relative_error` is measured against the size of the terms summed, ‖|X|ᵀ(|X||θ| + |y|)‖ / m."""

    analytic: Floats
    autodiff: Floats
    relative_error: float
    ok: bool


def cost(
    X: Any, y: Any, theta: Any, *, backend: str | Backend = "auto", sample_weight: Any = None, l2: Any = 0.0
) -> Any:
    """‖Xθ − y‖² / 2m, or J in general; one for each target if y is 2-D.

    >>> cost([1, 2], [1, 4], [1.0])
    1.0
    """
    _, shapes, point = _evaluate(open_source(X, y, sample_weight, backend), theta, l2, loss_only=True)
    return shapes.per_target(point.loss)


def gradient(
    X: Any, y: Any, theta: Any, *, backend: str | Backend = "auto", sample_weight: Any = None, l2: Any = 0.0
) -> Floats:
    """(1/m) Xᵀ(Xθ − y), or ∇J in general, in one pass over X.

    >>> gradient([1, 2], [1, 4], [1.0])
    array([-2.])
    """
    _, shapes, point = _evaluate(open_source(X, y, sample_weight, backend), theta, l2)
    return shapes.to_user(point.gradient)


def hessian(
    X: Any,
    *,
    fit_intercept: bool = False,
    backend: str | Backend = "auto",
    sample_weight: Any = None,
    l2: float = 0.0,
) -> Floats:
    """(1/m) XᵀX, or J's Hessian in general; an intercept's row and column come first."""
    return _hessian(_without_target(X, sample_weight, backend, fit_intercept, l2))


def convexity(
    X: Any,
    *,
    fit_intercept: bool = True,
    backend: str | Backend = "auto",
    sample_weight: Any = None,
    l2: float = 0.0,
) -> Convexity:
    """The curvature of the problem that `solve` would solve. Rank is judged as `solve` judges it."""
    problem = _without_target(X, sample_weight, backend, fit_intercept, l2)
    eigenvalues = np.maximum(eigvalsh(_hessian(problem)), 0)
    with np.errstate(all="ignore"):
        strict = problem.penalty.is_active or problem.factorisation.rank == problem.features
        return Convexity(bool(strict), eigenvalues, float(2 / eigenvalues[-1]))


def check_gradient(
    X: Any, y: Any, theta: Any, *, backend: str | Backend = "auto", sample_weight: Any = None, l2: Any = 0.0
) -> GradientCheck:
    """Compares `jax.grad` of the cost with the analytic gradient that this backend computes."""
    differentiator: Any = get_backend("jax", autodiff=True)
    if getattr(backend, "autodiff", False):
        backend = get_backend("jax", device=getattr(backend, "device", None))
    problem, shapes, point = _evaluate(open_source(X, y, sample_weight, backend), theta, l2)
    at, origin, host = point.theta, problem.origin, get_backend("numpy")
    weight, penalties = point.weight, problem.penalty.l2

    def compare(own: Backend, rows: Rows) -> _Comparison:
        total = _Comparison(np.zeros_like(at), np.zeros_like(at))
        for block in rows.blocks(max(1, _BLOCK_VALUES // rows.width)):
            block = block.map(own.to_host).map(np.asarray)
            magnitudes = Rows(abs(block.X.astype(np.float64)), -abs(block.Y.astype(np.float64)), block.w)
            differentiated = differentiator.gradient(block, origin, at).products
            total = total.merge(
                _Comparison(differentiated, host.gradient(magnitudes, origin, abs(at)).products)
            )
        return total

    sums = problem.source.sum(compare)
    pull = differentiator.penalty_gradient(at, penalties)
    analytic, autodiff = shapes.to_user(point.gradient), shapes.to_user(sums.gradient / weight + pull)
    size = np.linalg.norm(shapes.to_user(sums.magnitude / weight + abs(pull)))
    error = float(np.linalg.norm(analytic - autodiff) / (size or 1))
    return GradientCheck(analytic, autodiff, error, error <= _GRADIENT_TOLERANCE)


class _Comparison(NamedTuple):
    gradient: Floats
    magnitude: Floats

    def merge(self, other: "_Comparison") -> "_Comparison":
        return _Comparison(self.gradient + other.gradient, self.magnitude + other.magnitude)


def _evaluate(
    source: Source, theta: Any, l2: Any, *, loss_only: bool = False
) -> tuple[Problem, UserShapes, Point]:
    theta, schema = host_floats(theta, "theta"), source.schema
    n, k = schema.features, schema.targets
    trailing = [(), (1,)] if k == 1 else [(k,)]
    if theta.ndim == 0 or len(theta) not in (n, n + 1) or theta.shape[1:] not in trailing:
        without, with_intercept = (UserShapes(flag, schema.flat_target).shape(n, k) for flag in (False, True))
        raise ValueError(
            f"theta must have shape {without}, or {with_intercept} with an intercept first, not {theta.shape}"
        )
    shapes = UserShapes(len(theta) > n, theta.ndim == 1)
    problem = problem_of(source, shapes.fit_intercept, l2)
    with np.errstate(all="ignore"):
        return problem, shapes, problem.checked(shapes.to_solver(theta), problem.origin, loss_only=loss_only)


def _without_target(
    X: Any, sample_weight: Any, backend: str | Backend, fit_intercept: bool, l2: float
) -> Problem:
    return problem_of(open_source(X, None, sample_weight, backend, needs_target=False), fit_intercept, l2)


def _hessian(problem: Problem) -> Floats:
    with np.errstate(all="ignore"):
        matrix = problem.hessian()
    matrix[np.diag_indices_from(matrix)] += problem.decay[:, 0]
    return matrix if problem.fit_intercept else matrix[1:, 1:].copy()
