"""Batch gradient descent."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Literal

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.pickling import public
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_choice
from gdaccel.solvers.descent.conjugate import conjugate_steps
from gdaccel.solvers.descent.loop import Descent, Run
from gdaccel.solvers.descent.preconditioner import Diagonal
from gdaccel.solvers.descent.proximal import proximal_fit
from gdaccel.solvers.descent.schedules import Schedule, rates_for
from gdaccel.solvers.descent.smallest import smallest_fit
from gdaccel.solvers.descent.stopping import StopTest, near_optimum
from gdaccel.solvers.moments.measure import is_wide
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import Point, Problem
from gdaccel.solvers.solver import Controls, Fit

# A Gram pass costs about one gradient pass, plus another for each this many features.
_FEATURES_PER_PASS = 32
_LONGEST_RUN = 1024
_RUN_VALUES = 1 << 18
# A loss tracked from the Gram matrix is measured afresh once it has fallen to this share.
_CANCELLED = 1e-6


@public
@dataclass(frozen=True, kw_only=True)
class BatchGD(Descent):
    """Gradient descent on all the rows at once: θ ← θ − rate · ∇J.

    Parameters
    ----------
    learning_rate
        A number or a schedule gives the textbook algorithm on the data as it is. "auto" takes
        preconditioned conjugate directions, and searches each line exactly.
    max_epochs
        An epoch is one update.
    tol
        "auto" stops within 1e-8 of the optimal J, relatively; a number, at ‖∇J‖ < tol; None, never.
    precompute
        With a stated rate: whether to read X once and then step on its Gram matrix, or read X every step.
    seed
        For `theta0="random"`.
    """

    max_epochs: int = 10_000
    precompute: bool | Literal["auto"] = "auto"

    excess_allowed = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("precompute", self.precompute, ("auto", True, False))

    def rows_per_update(self, rows: int) -> int:
        return rows

    def solve(self, problem: Problem, controls: Controls) -> Fit:
        if problem.source.backend.autodiff and self.precompute not in ("auto", False):
            raise ValueError("precompute=True takes no gradient from jax.grad; drop it, or autodiff=True")
        if not problem.penalty.is_smooth:
            precomputes = self.stated_rate is not None and self._precomputes(problem)
            return proximal_fit(self, problem, controls, precomputes=precomputes)
        return super().solve(problem, controls)

    def stop_test(self, run: Run) -> StopTest | None:
        if run.automatic and self.tol == "auto":
            return near_optimum(run.preconditioner, run.first, self.excess_allowed, probes=False)
        return super().stop_test(run)

    def finish(self, run: Run, history: History, is_done: StopTest) -> Fit:
        is_default = run.automatic and self.tol == "auto" and not run.first.theta.any()
        if is_default and isinstance(run.preconditioner, Diagonal):
            return smallest_fit(run.preconditioner, history, is_done, self.max_epochs)
        return super().finish(run, history, is_done)

    def iterate(self, run: Run) -> Iterator[Point]:
        problem, first = run.problem, run.first
        if self.stated_rate is None:
            start = run.preconditioner.start(first)
            return map(
                Point.as_run, conjugate_steps(run.preconditioner, start, measured=self.needs_true_gradient)
            )
        if self._precomputes(problem):
            return _steps_on_gram(problem, first, self.stated_rate, self.first_update, self.max_epochs)
        return _steps_on_rows(problem, first, self.stated_rate, self.first_update)

    def _precomputes(self, problem: Problem) -> bool:
        if self.precompute != "auto":
            return bool(self.precompute)
        if problem.source.backend.autodiff or is_wide(problem.source) or not problem.can_factor:
            return False
        return self.tol == "auto" or self.max_epochs > 2 + problem.features / _FEATURES_PER_PASS


def _steps_on_rows(problem: Problem, point: Point, rate: float | Schedule, done: int) -> Iterator[Point]:
    for t in count(done):
        point = problem.evaluate(point.theta - rates_for(rate, t, 1) * point.gradient, point.shift)
        yield point.as_run()


def _steps_on_gram(
    problem: Problem, anchor: Point, rate: float | Schedule, done: int, epochs: int
) -> Iterator[Point]:
    """The same iterates in O(n²) a step. `anchor` is the last point that was measured on the rows."""
    hessian, decay = problem.hessian(), problem.decay

    def penalised(step: Floats) -> Floats:
        return hessian @ step + decay * step

    bend = penalised if problem.penalty.is_active else hessian.dot
    theta, loss, length, end = anchor.theta, anchor.loss, 32, done + epochs
    negligible = EPS**2 * loss
    while True:
        length = max(1, min(2 * length, _LONGEST_RUN, _RUN_VALUES // theta.size, end - done))
        rates = rates_for(rate, done, length)
        gradient = anchor.gradient + bend(theta - anchor.theta)
        listed = [gradient]
        for step_rate in rates.tolist():
            gradient = gradient - step_rate * bend(gradient)
            listed.append(gradient)
        gradients = np.array(listed)
        steps = rates[:, None, None] * gradients[:-1]
        thetas = theta - steps.cumsum(axis=0)
        # The trapezoid rule is exact for a quadratic, and a stable step always lowers this sum.
        losses = loss - (steps * (gradients[:-1] + gradients[1:])).sum(axis=1).cumsum(axis=0) / 2
        scale = np.maximum(anchor.loss, np.maximum.accumulate(losses))
        cancelled = np.flatnonzero(((losses < _CANCELLED * scale) & (scale > negligible)).any(axis=1))
        if len(cancelled):
            length = int(cancelled[0]) + 1
            anchor = problem.evaluate(thetas[length - 1], anchor.shift)
            losses[length - 1], gradients[length] = anchor.loss, anchor.gradient
        else:
            anchor = anchor._replace(loss=scale[-1])
        yield anchor._replace(
            theta=thetas[:length], loss=np.maximum(losses[:length], 0), gradient=gradients[1 : length + 1]
        )
        theta, loss, done = thetas[length - 1], losses[length - 1], done + length
