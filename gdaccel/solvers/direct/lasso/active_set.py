"""A primal active-set method for one target, on a quadratic model of its loss.

Each coefficient is either held, at zero or at a bound, or free within an interval where the penalty is
smooth. A round frees those that most violate their optimality condition, and solves for the free ones,
holding any that would leave its interval. J falls in every round, so the method ends at the optimum.
"""

from typing import Any, NamedTuple

import numpy as np

from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.lasso.factor import Factor, ScaledHessian
from gdaccel.solvers.moments.factorisation import RowsNeededError
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.penalty import Penalty

_FEWEST_FREED = 16
# A gain within this share of the penalty's own slope is rounding, as is this share of the coefficients.
_PENALTY_ROUNDING = 64 * EPS
_COEFFICIENT_ROUNDING = 4 * EPS
# A tie that changing l1 by this share would break is not worth a closer look.
TIED = 1e-10


class Anchor(NamedTuple):
    """Where the model of the unpenalised loss is exact. Arrays may have a last axis of k."""

    beta: Floats
    gradient: Floats
    variance: Any  # of the residuals
    error: Any  # in the gradient, for a feature of unit variance

    @classmethod
    def at_zero(cls, moments: Moments) -> "Anchor":
        n, cross = moments.features, moments.cross
        return cls(
            np.zeros(cross.shape), -cross, moments.variance[n:], moments.rounding * moments.deviation[n:]
        )

    @classmethod
    def on_root(cls, moments: Moments, beta: Floats, target: int) -> "Anchor":
        """One target's, from an R factor's own residuals. A step from here has the accuracy of a QR."""
        residuals = moments.feature_root @ beta - moments.target_root[:, target]
        variance = residuals @ residuals
        return cls(beta, residuals @ moments.feature_root, variance, EPS * variance**0.5)

    def of_target(self, target: int) -> "Anchor":
        return Anchor(*(part[..., target] for part in self))


class Minimum(NamedTuple):
    """Sizes are in standardised units. Arrays may have a last axis of k."""

    beta: Floats
    gradient: Floats  # of the unpenalised loss
    variance: Any  # of the residuals
    distance: Any  # from the anchor
    condition: Any  # of the free coefficients' Hessian
    is_doubtful: Any  # whether a more accurate gradient might free another coefficient


class _Face(NamedTuple):
    """The interval in which each coefficient may move, and J's slope within it."""

    slope: Floats
    low: Floats
    high: Floats


class ActiveSet:
    """It keeps its coefficients and its factor, so that the next minimum starts from the last."""

    def __init__(self, hessian: ScaledHessian, penalty: Penalty, beta: Floats) -> None:
        """Only the penalty's bounds are used."""
        self.hessian, (self.lower, self.upper) = hessian, hessian.bounds(penalty)
        self.x = x = np.minimum(np.maximum(beta * hessian.scale, self.lower), self.upper)
        inside = (x != 0) & (x > self.lower) & (x < self.upper)
        self.factor = Factor.starting(hessian, inside.nonzero()[0])

    def minimise(self, l1: float, anchor: Anchor) -> Minimum:
        """Raises RowsNeededError if the moments are a Gram matrix, and that is not accurate enough."""
        hessian, scale = self.hessian, self.hessian.scale
        self.penalty = Penalty(hessian.ridge, l1 / scale, self.lower, self.upper)
        self.anchor = Anchor(anchor.beta * scale, anchor.gradient / scale, anchor.variance, anchor.error)
        # Kept apart from x, since refinement's steps are smaller than x's rounding.
        self.moved = self.x - self.anchor.beta
        while True:
            is_doubtful, condition = self._run_rounds(), self.factor.condition()
            limit = hessian.largest_error * (
                len(self.factor.columns) ** 0.5 if hessian.moments.is_rough else 1
            )
            if self.factor.by_qr or condition * hessian.moments.rounding <= limit:
                distance = norm(self.moved * hessian.deviation)
                beta, gradient = self._snapped() / scale, self.gradient * scale
                return Minimum(beta, gradient, self._variance(), distance, condition, is_doubtful)
            self._switch_to_qr()

    def _run_rounds(self) -> bool:
        """Returns whether any held coefficient is too near its threshold to be sure of."""
        barred, is_stationary = np.zeros(len(self.x), dtype=bool), False
        room = max(_FEWEST_FREED, len(self.factor.columns) // 2)
        for _ in range(100 * (len(self.x) + 10)):
            free = self.factor.columns
            bend = self.hessian.covariance_times(self.moved)
            self.gradient = self.anchor.gradient + bend
            rising, falling = self.penalty.gains(self.x, self.gradient + self.penalty.gradient(self.x))
            violation, tolerance = np.maximum(rising, falling), self._tolerance()
            violation[free] = -np.inf
            candidates = ((violation > tolerance) & ~barred).nonzero()[0]
            if is_stationary and not len(candidates):
                return bool(((violation > -tolerance) & (tolerance > TIED * self.penalty.l1)).any())
            if len(candidates) > room:
                candidates = candidates[np.argpartition(violation[candidates], -room)[-room:]]
            face = self._face(bend, np.where(self.x == 0, rising > falling, self.x > 0))
            extended = self.factor.extended(candidates)
            freed = extended.columns[len(free) :]
            if is_stationary and not len(freed):
                worst = int(candidates[violation[candidates].argmax()])
                is_stationary = not self._exchange(worst, rising[worst] > falling[worst], face, tolerance)
                barred[worst] = is_stationary
                room = _FEWEST_FREED if barred.any() else 1
                continue
            before = self.moved[freed]
            self._solve_free(extended, face)
            useful = int(np.count_nonzero(self.moved[freed] != before))
            if is_stationary and not useful:  # only rounding can cause this
                barred[freed] = True
            room, is_stationary = max(_FEWEST_FREED, 2 * useful, room // 2), True
        raise np.linalg.LinAlgError("the active-set method did not converge")

    def _tolerance(self) -> Floats:
        """The rounding in each coefficient's gain."""
        hessian, penalty = self.hessian, self.penalty
        error = self.anchor.error + hessian.moments.rounding * norm(self.moved * hessian.deviation)
        return error * hessian.deviation + _PENALTY_ROUNDING * (penalty.l1 + abs(penalty.gradient(self.x)))

    def _variance(self) -> float:
        change = ((self.anchor.gradient + self.gradient) * self.moved).sum()
        return max(float(self.anchor.variance + change), 0.0)

    def _face(self, bend: Floats, is_positive: Any) -> _Face:
        """`bend` is the gradient's change since the anchor. The two terms that cancel are added first."""
        penalty = self.penalty
        balance = self.anchor.gradient + np.where(is_positive, penalty.l1, -penalty.l1)
        return _Face(balance + bend + penalty.gradient(self.x), *penalty.interval(is_positive))

    def _solve_free(self, factor: Factor, face: _Face) -> None:
        """Holding every stray at once is usually much quicker, but only one at a time is sure to lower J."""
        columns = factor.columns
        if not len(columns):
            return
        x, slope = self.x[columns], face.slope[columns]
        low, high = face.low[columns] - x, face.high[columns] - x
        step, left = _newton_within(factor, slope, low, high, all_at_once=True)
        if left is not factor and (step * (slope + factor.times(step) / 2)).sum() >= 0:
            step, left = _newton_within(factor, slope, low, high, all_at_once=False)
        self.factor = left
        self._move(columns, step, face)

    def _exchange(self, entering: int, rises: bool, face: _Face, tolerance: Floats) -> bool:
        """For a column that depends on the free ones: moves it, with no change in the fit, until one is held.

        Returns False if that gains no more than rounding.
        """
        hessian, factor = self.hessian, self.factor
        if hessian.moments.is_rough:
            raise RowsNeededError
        columns = np.append(factor.columns, entering)
        combination = factor.solve(hessian.block(factor.columns, columns[-1:])[:, 0])
        direction = np.append(-combination, 1.0) * (1 if rises else -1)
        gain = -(direction * face.slope[columns]).sum()
        stored = np.linalg.norm(direction * hessian.noise[columns]) * self._variance() ** 0.5
        if gain <= stored + np.linalg.norm(direction * tolerance[columns]):
            return False
        room = np.where(direction > 0, face.high[columns], face.low[columns]) - self.x[columns]
        lengths = np.where(abs(direction) > factor.resolution[columns], room / direction, np.inf)
        held = np.arange(len(columns)) == lengths.argmin()
        # The direction's curvature is unknown up to the resolution, and might end the descent sooner.
        if not lengths.min() * ((direction * factor.resolution[columns]) ** 2).sum() < 2 * gain:
            if factor.by_qr:
                return False
            self._switch_to_qr()
            return True
        self._move(columns, np.where(held, room, lengths.min() * direction), face)
        if not held[-1]:
            self.factor = factor.without(held[:-1]).extended(columns[-1:])
        return True

    def _move(self, columns: Integers, step: Floats, face: _Face) -> None:
        """A step to the end of an interval lands on it exactly."""
        x, low, high = self.x[columns], face.low[columns], face.high[columns]
        self.x[columns] = np.where(step <= low - x, low, np.where(step >= high - x, high, x + step))
        self.moved[columns] += step

    def _switch_to_qr(self) -> None:
        if not self.hessian.has_root:
            raise RowsNeededError
        self.factor = Factor(self.hessian, by_qr=True).extended(self.factor.columns)

    def _snapped(self) -> Floats:
        """x, with any free coefficient that is only rounding away from an end of its interval put there."""
        x, free = self.x.copy(), self.factor.columns
        low, high = (end[free] for end in self.penalty.interval(x > 0))
        nearest = np.where(x[free] - low < high - x[free], low, high)
        near = _PENALTY_ROUNDING * self.penalty.l1[free] + _COEFFICIENT_ROUNDING * norm(x)
        x[free] = np.where(abs(x[free] - nearest) <= near, nearest, x[free])
        return x


def norm(vector: Floats) -> float:
    """Unlike BLAS's, it wakes no threads."""
    return float(np.einsum("i,i", vector, vector)) ** 0.5


def _newton_within(
    whole: Factor, slope: Floats, low: Floats, high: Floats, *, all_at_once: bool
) -> tuple[Floats, Factor]:
    """A step within [low, high] that is optimal in the coefficients left free, and their factor."""
    step, live, factor, current = np.zeros(len(slope)), np.arange(len(slope)), whole, slope
    while True:
        start, newton = step[live], -factor.solve(current[live])
        goal = start + newton
        allowed = np.minimum(np.maximum(goal, low[live]), high[live])
        strays = allowed != goal
        if not strays.any():
            step[live] = goal
            return step, factor
        lengths = np.where(strays, (allowed - start) / newton, np.inf)
        shortest = max(lengths.min(), 0.0)
        if not (all_at_once and shortest):
            strays = lengths <= shortest
        if shortest:
            step[live] = np.where(strays, allowed, start + shortest * newton)
            current = slope + whole.times(step)
        factor, live = factor.without(strays), live[~strays]
