"""Stand-ins for the inverse Hessian. Each steers descent, and bounds how far J is above its minimum."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments.inverse_hessian import exact_inverse, penalty_groups
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.problem import Point, Problem, dot

# A gradient's own rounding hides what a direction weaker than this share of its columns' spread could gain.
WEAKEST_SHOWN = 1e-11
_ROWS_PER_OUTLIER = 16
# The range of the scaled variances of wide data.
_SMALLEST, _LARGEST = 1e-14, 100.0


class Preconditioner(ABC):
    """Gradients and steps are those of θ = [prediction at `centre`, β], shaped (..., n + 1, k)."""

    def __init__(self, problem: Problem, moments: Moments) -> None:
        self.problem, self.moments, self.l2 = problem, moments, problem.penalty.l2
        self.centre = moments.mean[: problem.features]

    @abstractmethod
    def step(self, gradient: Floats) -> Floats:
        """About what to subtract from θ to reach the optimum."""

    @abstractmethod
    def excess(self, point: Point, step: Floats | None = None) -> Floats:
        """No less than J minus its minimum, for each target. `step` is this point's, if that is known."""

    def start(self, first: Point) -> Point:
        """The first point with the best intercept, less any part of β that only adds penalty."""
        theta = first.theta_at(self.centre)
        theta[0] -= first.gradient[0]
        theta[1:] -= self.idle_part(theta[1:])
        return self.problem.evaluate(theta, self.centre)

    def idle_part(self, beta: Floats) -> Floats:
        """A part of β that changes no prediction, adds to the penalty, and is beyond `step`'s reach."""
        return np.asarray(beta * (~self.moments.varied[:, None] & (self.l2 > 0)))

    def _idle_penalty(self, point: Point) -> Floats | float:
        if not self.problem.penalty.is_active or self._spans_everything:
            return 0.0
        idle = self.idle_part(point.theta[..., 1:, :])
        return self.l2 * dot(idle, idle) / 2

    @cached_property
    def _spans_everything(self) -> bool:
        return bool(self.moments.varied.all())


class Exact(Preconditioner):
    """From the Gram matrix of all the rows."""

    _spans_everything = False

    def __init__(self, problem: Problem) -> None:
        # On a card, float64 products may cost as much as dozens of passes.
        moments = problem.moments if problem.source.backend.on_cpu else problem.factorisation.moments
        super().__init__(problem, moments)
        self.inverse = exact_inverse(problem.factorisation, self.l2)

    def step(self, gradient: Floats) -> Floats:
        return self.inverse.newton_step(gradient)

    def excess(self, point: Point, step: Floats | None = None) -> Floats:
        gradient = point.gradient_at(self.centre)
        return dot(gradient, self.step(gradient) if step is None else step) / 2 + self._idle_penalty(point)

    def start(self, first: Point) -> Point:
        if first.theta.any() or self.moments.is_rough:
            return super().start(first)
        n, moments, theta = self.problem.features, self.moments, np.zeros_like(first.theta)
        theta[0] = moments.mean[n:]
        gradient = -np.concatenate([moments.mean_low[None, n:], moments.cross])
        return Point(theta, moments.variance[n:] / 2, gradient, self.centre, first.weight)

    def idle_part(self, beta: Floats) -> Floats:
        return self.inverse.idle_part(beta)


class Diagonal(Preconditioner):
    """From the variances alone, in O(n) memory.

    It cannot see how weak a direction is, so its bound assumes the worst: that J curves by only the penalty
    plus the columns' rounding. The rank rule drops whatever is weaker than that.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.variances)
        moments, n = self.moments, problem.features
        variance, varied = moments.variance[:n, None], moments.varied[:, None]
        # In wide data most of the Hessian's eigenvalues equal l2; unequal scales would spread them out.
        self.is_wide = moments.rows <= np.count_nonzero(varied)
        scales = _levelled(variance, moments.rows) if self.is_wide else variance
        # Steps that treat all columns alike have no part along a dependence.
        self.is_even = not varied.any() or np.ptp(scales[varied]) == 0
        self._gains = _reciprocals(scales + self.l2, varied)
        rounding = np.maximum(moments.noise[:n, None] ** 2, WEAKEST_SHOWN**2 * variance)
        self._worst_gains = _reciprocals(rounding + self.l2, varied)
        # The intercept meets β only through what rounding took from the means.
        self._leak = np.sqrt(dot(self._worst_gains[1:], moments.mean_low[:n, None] ** 2))

    def step(self, gradient: Floats) -> Floats:
        return self._gains * gradient

    def excess(self, point: Point, step: Floats | None = None) -> Floats:
        gradient = point.gradient_at(self.centre)
        length = np.sqrt(dot(gradient, self._worst_gains * gradient)) + self._leak * abs(gradient[..., 0, :])
        return np.asarray(length**2 / 2 + self._idle_penalty(point))

    def scales(self) -> Iterator[tuple[Integers, float, Floats]]:
        """Each penalty's targets, and the factors that standardise the features for it."""
        for targets, l2 in penalty_groups(self.l2):
            yield targets, l2, np.sqrt(self._gains[1:, targets[0]])


def _levelled(variance: Floats, rows: int) -> Floats:
    """One scale for all but the few columns that are far from it, such as a timestamp among indicators."""
    level = np.sort(variance, axis=0)[-1 - rows // _ROWS_PER_OUTLIER]
    return np.asarray(np.clip(level, variance / _LARGEST, variance / _SMALLEST))


def _reciprocals(curvatures: Floats, varied: np.ndarray) -> Floats:
    """Shaped as θ: 1 for the intercept, and 0 for constant columns."""
    result = np.zeros((len(curvatures) + 1, curvatures.shape[1]))
    result[0] = 1
    np.divide(1, curvatures, out=result[1:], where=varied)
    return result
