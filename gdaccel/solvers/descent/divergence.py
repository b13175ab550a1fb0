"""Tells a diverging rate from a noisy or briefly large one, and finds a rate that would be stable."""

from functools import cached_property

import numpy as np
from scipy.linalg import eigvalsh

from gdaccel.core.errors import DivergenceError
from gdaccel.core.history import History
from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.schedules import Schedule, rates_for
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import Point, Problem

# Multiples of the reference loss. A decaying schedule can come back from anywhere finite.
_RUNAWAY = 1e10
_NOISY_ENDING = 100.0
_LARGEST_LOSS = 1e290
_RATES_SEARCHED = 1 << 20


class DivergenceWatch:
    def __init__(
        self, problem: Problem, first: Point, rate: float | Schedule, batch_size: int, first_update: int
    ) -> None:
        self.problem, self.first, self.rate = problem, first, rate
        self.batch_size, self.first_update = batch_size, first_update
        self.rows = problem.source.size or 1

    def count_sound(self, losses: Floats) -> int:
        """How many of these epochs come before the first that has clearly diverged."""
        sound = losses < _LARGEST_LOSS
        if not callable(self.rate) and not (losses <= _RUNAWAY * self.first.loss).all():
            sound &= losses <= _RUNAWAY * self._reference
        return len(losses) if sound.all() else int(np.argmin(sound.all(axis=1)))

    def check_ending(self, history: History) -> None:
        """Raises if a run that was too short to blow up was on its way."""
        last, exact = history.loss[-1], self.batch_size >= self.rows
        if exact and not callable(self.rate):
            # With a stable constant rate, batch descent never rises.
            lowest = history.loss.min(axis=0)
            rose = (last > lowest * (1 + 1e-6)).any() and (
                last > lowest * (1 + 1e-6) + EPS * self._reference
            ).any()
        else:
            rose = (last > self.first.loss).any() and (last > _NOISY_ENDING * self._reference).any()
        if rose and (error := self.error(history)).learning_rate > self._limit:
            raise error

    def error(self, history: History) -> DivergenceError:
        updates = (int(history.epochs[-1]) + 1) * -(-self.rows // self.batch_size)
        largest = rates_for(self.rate, self.first_update, min(updates, _RATES_SEARCHED)).max()
        return DivergenceError(float(largest), self._limit / 2, history)

    @cached_property
    def _reference(self) -> Floats:
        """The larger of the losses at the start and at θ = 0: a start at the optimum gives no scale."""
        if not self.first.theta.any():
            return self.first.loss
        return np.maximum(self.first.loss, self.problem.evaluate(0 * self.first.theta, self.first.shift).loss)

    @cached_property
    def _limit(self) -> float:
        """2 / the curvature that an update can meet: λmax for a full batch, the longest row's for a part."""
        problem = self.problem
        if self.batch_size < self.rows:
            shift = np.zeros(sum(problem.shape) - 1)
            moments = problem.source.sum(lambda backend, rows: backend.moments(rows, shift))
            longest = moments.longest * self.rows / self.first.weight
            return float(2 / (longest + problem.penalty.l2.max()))
        return 2 / (largest_eigenvalue(problem) + float(problem.penalty.l2.max()))


def largest_eigenvalue(problem: Problem) -> float:
    """Of the unpenalised Hessian; where that matrix is too large to form, its trace, which is no smaller."""
    n, moments = problem.features, problem.moments if problem.can_factor else problem.variances
    if not problem.can_factor:
        return float(problem.fit_intercept + (moments.variance[:n] + moments.mean[:n] ** 2).sum())
    if not moments.is_wide:
        return float(eigvalsh(problem.hessian(), subset_by_index=(n, n))[0])
    root = moments.feature_root
    rows = np.block([[float(problem.fit_intercept), moments.mean[:n]], [np.zeros((len(root), 1)), root]])
    return float(eigvalsh(rows @ rows.T)[-1])
