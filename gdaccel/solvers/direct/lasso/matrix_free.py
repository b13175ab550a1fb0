"""For a support too large to factor quickly: gradient projection with conjugate gradients (Moré and Toraldo).

A proximal step frees and holds coefficients, and conjugate steps then minimise over the free ones. Each
step is one pass over the rows, and memory is O(n).
"""

from collections.abc import Callable

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.active_set import Minimum
from gdaccel.solvers.direct.lasso.optimiser import measure_anchor, standardised_size
from gdaccel.solvers.moments.measure import measure_variances
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import moved

# An estimate only has to show which other columns would join. It stops at this share of its first violation.
_ESTIMATE_SHARE = 0.03
_MOST_ESTIMATE_PASSES = 100
# Conjugate steps stop at this share of their first residual: the smaller if the support has not changed.
_SETTLED_SHARE, _CHANGING_SHARE = 1e-4, 0.1
_MOST_HALVINGS = 30
_GRADIENT_ROUNDING = 8 * EPS
# Along a flatter direction than this, the gradient's rounding would hide too large an error.
_LEAST_CURVATURE = 1e-7


class TooSlowError(Exception):
    """The passes allowed were not enough, or the free columns are too nearly dependent for them."""


class MatrixFree:
    """As `Optimiser`, with no matrix. Arrays are (n, k), and each target takes its own steps."""

    def __init__(self, source: Source, centred: bool, beta: Floats, most_passes: int) -> None:
        self.source, self.moments, self.most_passes = source, measure_variances(source, centred), most_passes
        self.beta, self.passes, self.rate = beta, 0, np.ones(beta.shape[1])
        self.spread = self.moments.deviation[len(beta) :]

    def estimate(self, penalty: Penalty) -> Minimum:
        n = len(self.beta)
        self.penalty, self.passes = penalty, 0
        # A constant column is held as near zero as its bounds allow.
        varied = self.moments.varied[:, None]
        self.inverse_diagonal = varied / (self.moments.variance[:n, None] + penalty.l2 + ~varied)
        self.beta = penalty.projected(self.beta * varied)
        self.gradient, self.variance = self._measure(self.beta)
        self.least_curvature = np.ones(len(penalty.l2))
        allowed = np.maximum(_ESTIMATE_SHARE * self._violation(), self._rounding())
        while (self._violation() > allowed).any() and self.passes < _MOST_ESTIMATE_PASSES:
            self._improve(allowed)
        zeros = 0 * self.variance
        return Minimum(self.beta, self.variance, zeros, zeros, zeros > 0)

    def refine(self, penalty: Penalty, found: Minimum, goal: float) -> tuple[Floats, Floats]:
        """Continues `estimate`. The error is at most the violation over the least curvature."""
        previous = np.full(len(self.spread), np.inf)
        while True:
            violation, rounding = self._violation(), self._rounding()
            allowed = np.maximum(goal * self.least_curvature * self._length(self.beta), rounding)
            # Correlated columns all feel the rounding of β, so the violation may stall a little higher.
            has_stalled = (violation > previous / 2) & (violation <= rounding * len(self.beta) ** 0.5)
            if self.passes > self.most_passes or (self.least_curvature < _LEAST_CURVATURE).any():
                raise TooSlowError
            if ((violation <= allowed) | has_stalled).all():
                break
            self._improve(allowed)
            previous = np.minimum(previous, violation)
        theta = moved(self.moments.through_the_mean(self.beta), -self.moments.mean[: len(self.beta)])
        return theta, self.variance / 2 + penalty.value(self.beta)

    def _improve(self, allowed: Floats) -> None:
        penalty, start, gradient = self.penalty, self.beta, self.gradient
        was_free = penalty.is_free(start)

        def proximal(share: Floats) -> Floats:
            rate = share * self.rate * self.inverse_diagonal
            return penalty.proximal(start - rate * gradient, rate)

        self.rate = np.minimum(1.5 * self.rate * self._search(proximal), 1.0)
        start, is_free = self.beta, penalty.is_free(self.beta)
        low, high = penalty.interval(start > 0)
        slope = (self.gradient + penalty.l1 * np.sign(start)) * is_free
        share = np.where((is_free == was_free).all(axis=0), _SETTLED_SHARE, _CHANGING_SHARE)
        step, curvature = self._newton_step(slope, self.inverse_diagonal * is_free, share, allowed / 2)
        self._search(lambda share: np.minimum(np.maximum(start + share * step, low), high))
        # A step that was cut short may have run along an exact dependence, which it has now removed.
        is_whole = (self.beta == start + step).all(axis=0)
        self.least_curvature = np.fmin(self.least_curvature, np.where(is_whole, curvature, 1))

    def _newton_step(
        self, residual: Floats, preconditioner: Floats, share: Floats, enough: Floats
    ) -> tuple[Floats, Floats]:
        """By conjugate gradients, which stop early if it grows too long; and the curvature along it."""
        step, direction = np.zeros_like(residual), -preconditioner * residual
        squares, reach = -_dot(residual, direction), self._length(self.beta) + self.spread
        goal, gained = np.maximum(share**2 * squares, enough**2), 0 * squares
        while (is_running := (squares > goal) & (self._length(step) < reach)).any():
            # The gradient is linear, so a difference over a long stride is the Hessian's product.
            stride = np.where(is_running, reach / self._length(direction), 0)
            product = self._measure(self.beta + stride * direction)[0] - self.gradient
            curvature = np.maximum(_dot(direction, product), EPS * stride * squares)
            length = np.where(is_running, squares / curvature, 0)
            step, residual = step + length * stride * direction, residual + length * product
            gained += length * stride * squares
            scaled, before = preconditioner * residual, squares
            squares = _dot(residual, scaled)
            direction = np.where(is_running, squares / before, 0) * direction - scaled
            if self.passes > self.most_passes:
                break
        return step, gained / self._length(step) ** 2

    def _search(self, point_at: Callable[[Floats], Floats]) -> Floats:
        """Moves to the first point, halving the share, at which J has fallen enough. Returns the share."""
        share = np.ones(self.beta.shape[1])
        for _ in range(_MOST_HALVINGS):
            beta = point_at(share)
            gradient, variance = self._measure(beta)
            step, lasso = beta - self.beta, self.penalty.l1 * (abs(beta) - abs(self.beta))
            linear, bend = (step * self.gradient + lasso).sum(axis=0), _dot(step, gradient - self.gradient)
            if (is_enough := 0.9 * linear + bend / 2 <= self._rounding() * self._length(step)).all():
                self.beta, self.gradient, self.variance = beta, gradient, variance
                break
            share = np.where(is_enough, share, share / 2)
        return share

    def _measure(self, beta: Floats) -> tuple[Floats, Floats]:
        """The gradient of J's smooth part, and the residuals' variance."""
        self.passes += 1
        anchor = measure_anchor(self.source, self.moments, self.moments.through_the_mean(beta), False)[0]
        return anchor.gradient + self.penalty.gradient(beta), anchor.variance

    def _violation(self) -> Floats:
        violation = np.maximum(self.penalty.violation(self.beta, self.gradient), 0)
        return np.sqrt(_dot(violation, self.inverse_diagonal * violation))

    def _length(self, beta: Floats) -> Floats:
        """In the units in which the Hessian's diagonal is 1."""
        return np.sqrt(standardised_size(self.moments, beta) ** 2 + self.penalty.l2 * _dot(beta, beta))

    def _rounding(self) -> Floats:
        """In the violation's norm."""
        return _GRADIENT_ROUNDING * (self._length(self.beta) + self.spread)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", a, b))
