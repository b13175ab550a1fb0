"""Batch descent with an automatic rate: preconditioned conjugate gradients."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.choice import exact_after
from gdaccel.solvers.descent.preconditioner import WEAKEST_SHOWN, Diagonal, Exact, Preconditioner
from gdaccel.solvers.descent.search import LineSearch
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import Point, dot

_LOSS_ROUNDING = 1e-13
# A bound under this share of J ends the search, for any tolerance that descent has.
_SETTLED = 1e-8
# A carried J is measured afresh before it ends the search, if the steps' rounding may be this share of it.
_MOST_DRIFT = 1e-11
_SHORT_JOURNEY = 1e-2  # as a share of the standardised ‖β‖
# A direction with less than this share of its columns' variance may prove to be rounding, as may
# one within this factor of the rounding's own.
_SUSPECT, _NEAR_ROUNDING = 1e-10, 1e4
# As in the rank rule, a direction of rounding's size is real if it explains this share of J.
_LEAST_SHARE = 0.03


def conjugate_steps(
    preconditioner: Preconditioner, start: Point, *, measured: bool = False
) -> Iterator[Point]:
    """Each epoch's point, with its `excess`. The loss never rises.

    Unless `measured`, the gradients are carried along, and go on falling below their rounding.
    """
    if isinstance(preconditioner, Exact):
        yield from _newton_steps(preconditioner, start)
    problem, patience, shown = preconditioner.problem, exact_after(preconditioner), start
    for epoch, point in enumerate(_searched_steps(preconditioner, start, measured), start=1):
        # A fresh measurement may come out higher, by rounding.
        shown = point._replace(loss=np.minimum(point.loss, shown.loss))
        yield shown
        if epoch >= patience and not _is_settled(point).all():
            break
    exact = Exact(problem)
    start = exact.start(problem.evaluate(shown.theta, shown.shift))
    for point in _newton_steps(exact, start):
        yield point._replace(loss=np.minimum(point.loss, shown.loss))


def _newton_steps(exact: Exact, point: Point) -> Iterator[Point]:
    """With the exact Hessian the best rate is 1, and one step is usually enough."""
    step, rate = exact.step(point.gradient), np.ones_like(point.loss)
    while True:
        trial = exact.problem.evaluate(point.theta - rate * step, point.shift)
        improved = trial.loss <= point.loss * (1 + _LOSS_ROUNDING)
        point, rate = trial.where(improved, point), np.where(improved, 1.0, rate / 2)
        step = exact.step(point.gradient)
        yield point._replace(excess=exact.excess(point, step))


def _searched_steps(preconditioner: Preconditioner, point: Point, measured: bool) -> Iterator[Point]:
    search = LineSearch(preconditioner.problem, point)
    guard = _Guard(preconditioner, point) if _may_be_singular(preconditioner) else None
    step = preconditioner.step(point.gradient)
    while True:
        if guard is None or guard.searching.any():
            search.aim(step)
            point = search.move(True if guard is None else guard.allows(search))
            point, step = _with_excess(preconditioner, search.measure() if measured else point)
        if guard is not None and _is_settled(shown := guard.shown(point)).all() and guard.has_drifted():
            search = LineSearch(preconditioner.problem, shown)
            point, step = _with_excess(preconditioner, search.measure())
            guard = _Guard(preconditioner, point)
        yield point if guard is None else guard.held


def _with_excess(preconditioner: Preconditioner, point: Point) -> tuple[Point, Floats]:
    step = preconditioner.step(point.gradient)
    return point._replace(excess=preconditioner.excess(point, step)), step


def _is_settled(point: Point) -> NDArray[np.bool_]:
    assert point.excess is not None
    return np.asarray(point.excess <= _SETTLED * point.loss)


def _may_be_singular(preconditioner: Preconditioner) -> bool:
    """Whether the penalty is too small to keep every direction clear of rounding."""
    variance = preconditioner.moments.variance[: preconditioner.problem.features]
    return isinstance(preconditioner, Diagonal) and preconditioner.l2.min() <= _SUSPECT * variance.max()


class _Guard:
    """Tells a weak direction from an exact dependence, along which steps would magnify rounding.

    Either draws the search into ever flatter directions. So those steps are held back until the gradient
    reaches a new low, which shows that the direction was real. If instead the curvature falls to the
    columns' rounding, the held point's gradient lies in directions that the rank rule drops: it is optimal.
    """

    def __init__(self, preconditioner: Preconditioner, point: Point) -> None:
        moments, n = preconditioner.moments, preconditioner.problem.features
        self._scales = np.stack([moments.variance[:n], moments.noise[:n] ** 2])
        self._lowest = preconditioner.excess(point)
        self.held = point._replace(excess=self._lowest)
        self.searching = np.ones(len(point.loss), dtype=bool)
        self._holding = ~self.searching
        self._travelled = np.zeros_like(point.loss)

    def allows(self, search: LineSearch) -> NDArray[np.bool_]:
        """Which targets may take the aimed step."""
        assert search.bend is not None
        direction, curvature = search.bend.theta[1:], 2 * search.bend.loss
        spread, rounding = np.einsum("sj,jk->sk", self._scales, direction * direction)
        explains = self.held.loss - (search.point.loss - search.gain) > _LEAST_SHARE * self.held.loss
        is_real = explains & (curvature > WEAKEST_SHOWN**2 * spread)
        self.searching &= is_real | (curvature > rounding)
        is_suspect = curvature < _SUSPECT * spread + _NEAR_ROUNDING * rounding
        self._holding = (self._holding | is_suspect) & ~is_real
        self._travelled += self.searching * abs(search.rate) * np.sqrt(spread)
        return self.searching

    def shown(self, point: Point) -> Point:
        assert point.excess is not None
        self._holding &= ~(point.excess < self._lowest)
        self._lowest = np.minimum(self._lowest, point.excess)
        released = self.searching & ~self._holding
        excess = np.where(released, point.excess, self.held.excess * self.searching)
        self.held = point.where(released, self.held)._replace(excess=excess)
        return self.held

    def has_drifted(self) -> bool:
        """Whether the steps' rounding shows in J, and is more than θ's own, which no new start removes."""
        size = np.sqrt(dot(self._scales[0][:, None], self.held.theta[1:] ** 2))
        shows = EPS * self._travelled > _MOST_DRIFT * np.sqrt(self.held.loss)
        return bool((shows & (self._travelled > _SHORT_JOURNEY * size)).any())
