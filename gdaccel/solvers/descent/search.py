"""Exact line searches along conjugate directions, at one pass each."""

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Floats
from gdaccel.solvers.problem import Point, Problem, dot

# J and its gradient are carried from step to step, and measured afresh once J has fallen to this share.
_CANCELLED = 1e-2


class LineSearch:
    """J is quadratic, so a direction's product with the Hessian gives J and its gradient all along it."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.point = problem, point
        self.bend: Point | None = None  # the last direction, with its curvature
        self.rate = np.zeros_like(point.loss)  # how far the last step went along it
        self._measured = point.loss

    def aim(self, direction: Floats) -> Point:
        """Makes the direction conjugate to the last one, in place, and measures the curvature along it."""
        if (last := self.bend) is not None:
            direction -= _ratio(dot(direction, last.gradient), 2 * last.loss) * last.theta
        self.bend = self.problem.curvature(direction, self.point.shift)
        self.rate = _ratio(dot(self.point.gradient, direction), 2 * self.bend.loss)
        return self.bend

    @property
    def gain(self) -> Floats:
        """What the aimed step takes off J."""
        assert self.bend is not None
        return self.rate**2 * self.bend.loss

    def move(self, moving: NDArray[np.bool_] | bool = True) -> Point:
        """To the lowest J along the aimed direction."""
        point, bend, self.rate = self.point, self.bend, self.rate * moving
        assert bend is not None
        theta, gradient = bend.theta * -self.rate, bend.gradient * -self.rate
        theta += point.theta
        gradient += point.gradient
        self.point = Point(theta, point.loss - self.gain, gradient, point.shift, point.weight)
        if (self.point.loss < _CANCELLED * self._measured).any():
            # No step removes the intercept's rounding, which would otherwise come back at every measurement.
            theta, loss, gradient = self.measure()[:3]
            stuck = gradient[0] * (abs(gradient[0]) <= 4 * np.spacing(abs(theta[0])))
            gradient[0] -= stuck
            self._measured = np.maximum(loss - stuck**2 / 2, 0)
            self.point = self.point._replace(loss=self._measured)
        return self.point

    def measure(self) -> Point:
        self.point = self.problem.evaluate(self.point.theta, self.point.shift)
        self._measured = self.point.loss
        return self.point


def _ratio(a: Floats, b: Floats) -> Floats:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)
