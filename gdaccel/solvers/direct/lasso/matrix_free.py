"""For a support too large to factor quickly: gradient projection with conjugate gradients (Moré and Toraldo).

A proximal step frees and holds coefficients, and conjugate steps then minimise over the free ones. Each
step is one pass over the rows, and memory is O(n).
"""

from collections.abc import Callable

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.optimiser import Optimum, measure_anchor
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import moved

# Conjugate steps stop at this share of their first residual: the smaller if the support has not changed.
_SETTLED_SHARE, _CHANGING_SHARE = 1e-4, 0.1
_MOST_HALVINGS = 30
_GRADIENT_ROUNDING = 8 * EPS
# Along a flatter direction than this, the gradient's rounding would hide too large an error.
_LEAST_CURVATURE = 1e-7


class TooSlowError(Exception):
    """The passes allowed were not enough, or the free columns are too nearly dependent for them."""


class MatrixFree:
    """As `Optimiser`, for one target. `moments` needs no covariances."""

    def __init__(self, source: Source, moments: Moments, beta: Floats, most_passes: int) -> None:
        self.source, self.moments, self.beta, self.passes_left = source, moments, beta, most_passes
        self.spread, self.rate, self.least_curvature = float(moments.deviation[-1]), 1.0, 1.0

    def fit(self, penalty: Penalty, goal: float) -> Optimum:
        """The error is at most the violation over the least curvature."""
        moments, varied = self.moments, self.moments.varied[:, None]
        self.penalty, self.diagonal = penalty, moments.variance[:-1, None] + penalty.l2
        # A constant column is held as near zero as its bounds allow.
        self.inverse_diagonal, self.beta = (
            varied / (self.diagonal + ~varied),
            penalty.projected(self.beta * varied),
        )
        self.gradient, self.variance = self._measure(self.beta)
        previous = np.inf
        while True:
            violation, rounding = self._violation(), self._rounding()
            allowed = max(goal * self.least_curvature * self._length(self.beta), rounding)
            if self.passes_left < 0 or self.least_curvature < _LEAST_CURVATURE:
                raise TooSlowError
            # Correlated columns all feel the rounding of β, so the violation may stall a little higher.
            has_stalled = previous / 2 < violation <= rounding * len(self.beta) ** 0.5
            # The first steps are taken in any case, since they measure the curvature.
            if has_stalled or (violation <= allowed and previous < np.inf):
                break
            self._improve(allowed)
            previous = min(previous, violation)
        theta = moved(moments.through_the_mean(self.beta), -moments.mean[:-1])
        loss = self.variance / 2 + penalty.value(self.beta)
        return Optimum(theta, loss, self.gradient - penalty.gradient(self.beta))

    def _improve(self, allowed: float) -> None:
        penalty, start, gradient = self.penalty, self.beta, self.gradient
        was_free = penalty.is_free(start)

        def proximal(share: float) -> Floats:
            rate = share * self.rate * self.inverse_diagonal
            return penalty.proximal(start - rate * gradient, rate)

        self.rate = min(1.5 * self.rate * self._search(proximal), 1.0)
        start, is_free = self.beta, penalty.is_free(self.beta)
        low, high = penalty.interval(start > 0)
        slope = (self.gradient + penalty.l1 * np.sign(start)) * is_free
        share = _SETTLED_SHARE if (is_free == was_free).all() else _CHANGING_SHARE
        step, curvature = self._newton_step(slope, self.inverse_diagonal * is_free, share, allowed / 2)
        self._search(lambda share: np.minimum(np.maximum(start + share * step, low), high))
        # A step that was cut short may have run along an exact dependence, which it has now removed.
        if (self.beta == start + step).all():
            self.least_curvature = min(self.least_curvature, curvature)

    def _newton_step(
        self, residual: Floats, preconditioner: Floats, share: float, enough: float
    ) -> tuple[Floats, float]:
        """By conjugate gradients, which stop early if it grows too long; and the curvature along it."""
        step, direction = np.zeros_like(residual), -preconditioner * residual
        squares, reach = -_dot(residual, direction), self._length(self.beta) + self.spread
        goal, gained = max(share**2 * squares, enough**2), 0.0
        while squares > goal and self._length(step) < reach and self.passes_left >= 0:
            # The gradient is linear, so a difference over a long stride is the Hessian's product.
            stride = reach / self._length(direction)
            product = self._measure(self.beta + stride * direction)[0] - self.gradient
            length = squares / max(_dot(direction, product), EPS * stride * squares)
            step, residual = step + length * stride * direction, residual + length * product
            gained += length * stride * squares
            scaled, before = preconditioner * residual, squares
            squares = _dot(residual, scaled)
            direction = squares / before * direction - scaled
        return step, gained / self._length(step) ** 2 if gained else 1.0

    def _search(self, point_at: Callable[[float], Floats]) -> float:
        """Moves to the first point, halving the share, at which J has fallen enough. Returns the share."""
        share = 1.0
        for _ in range(_MOST_HALVINGS):
            beta = point_at(share)
            gradient, variance = self._measure(beta)
            step, lasso = beta - self.beta, self.penalty.l1 * (abs(beta) - abs(self.beta))
            linear, bend = (step * self.gradient + lasso).sum(), _dot(step, gradient - self.gradient)
            if 0.9 * linear + bend / 2 <= self._rounding() * self._length(step):
                self.beta, self.gradient, self.variance = beta, gradient, variance
                break
            share /= 2
        return share

    def _measure(self, beta: Floats) -> tuple[Floats, Floats]:
        """The gradient of J's smooth part, and the residuals' variance."""
        self.passes_left -= 1
        anchor = measure_anchor(self.source, self.moments, self.moments.through_the_mean(beta))[0]
        return anchor.gradient + self.penalty.gradient(beta), anchor.variance

    def _violation(self) -> float:
        violation = np.maximum(self.penalty.violation(self.beta, self.gradient), 0)
        return _dot(violation, self.inverse_diagonal * violation) ** 0.5

    def _length(self, beta: Floats) -> float:
        """In the units in which the Hessian's diagonal is 1."""
        return _dot(beta, self.diagonal * beta) ** 0.5

    def _rounding(self) -> float:
        """In the violation's norm."""
        return _GRADIENT_ROUNDING * (self._length(self.beta) + self.spread)


def _dot(a: Floats, b: Floats) -> np.float64:
    return np.einsum("ij,ij", a, b)
