"""Batch descent with `l1` or bounds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import count

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.loop import Descent, Run
from gdaccel.solvers.descent.schedules import Schedule, rates_for
from gdaccel.solvers.descent.stopping import PERFECT_FIT, StopTest
from gdaccel.solvers.direct.normal import NormalEquation
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import Point, Problem
from gdaccel.solvers.solver import Controls, Fit

# A loss tracked from the Gram matrix is measured afresh once it has fallen to this share.
_CANCELLED = 1e-6


def proximal_fit(solver: Descent, problem: Problem, controls: Controls, *, precomputes: bool) -> Fit:
    """With the settings of `solver`."""
    settings = {each.name: getattr(solver, each.name) for each in fields(Descent)}
    proximal = ProximalGD(**settings, problem=problem, precomputes=precomputes, share=solver.excess_allowed)
    return proximal.solve(problem, controls)


@dataclass(frozen=True, kw_only=True)
class ProximalGD(Descent):
    """A stated rate gives θ ← prox(θ − rate · ∇J). "auto" takes a proximal Newton step, which is exact."""

    problem: Problem = field(repr=False)
    precomputes: bool
    share: float  # of the least J, by which tol="auto" lets J exceed it

    def rows_per_update(self, rows: int) -> int:
        return rows

    def stop_test(self, run: Run) -> StopTest | None:
        penalty, tol = run.problem.penalty, self.tol
        if tol is None:
            return None

        def test(run: Point) -> NDArray[np.bool_]:
            beta = run.theta[:, 1:]
            if isinstance(tol, str):
                is_met = run.loss <= self._allowed_loss
            else:
                # The smallest subgradient stands in for ∇J.
                gradient = run.gradient_at(0.0)
                gradient[:, 1:] = np.maximum(penalty.violation(beta, gradient[:, 1:]), 0)
                is_met = np.linalg.norm(gradient, axis=1) < tol
            return np.asarray(is_met.all(axis=1) & (penalty.projected(beta) == beta).all(axis=(1, 2)))

        return test

    def iterate(self, run: Run) -> Iterator[Point]:
        if self.stated_rate is not None:
            yield from self._steps(run.problem, run.first, self.stated_rate)
        optimum = run.problem.evaluate(self._optimum.theta, run.problem.origin)
        while True:
            yield optimum._replace(loss=self._optimum.loss).as_run()

    @cached_property
    def _optimum(self) -> Fit:
        return NormalEquation().solve(self.problem, Controls())

    @cached_property
    def _allowed_loss(self) -> Floats:
        moments, targets = self._optimum.moments, slice(self.problem.features, None)
        assert moments is not None
        floor = PERFECT_FIT * moments.variance[targets] + 4 * moments.noise[targets] ** 2
        return self._optimum.loss * (1 + self.share) + floor

    def _steps(self, problem: Problem, point: Point, rate: float | Schedule) -> Iterator[Point]:
        """`anchor` is the last point that was measured on the rows."""
        penalty, anchor, highest = problem.penalty, point, point.loss
        hessian, negligible = problem.hessian() if self.precomputes else None, EPS**2 * point.loss
        for update in count(self.first_update):
            step_rate = float(rates_for(rate, update, 1)[0])
            theta = point.theta - step_rate * point.gradient
            theta[1:] = penalty.proximal(theta[1:], step_rate)
            if hessian is not None:
                step = theta - anchor.theta
                gradient = anchor.gradient + hessian @ step + problem.decay * step
                # The trapezoid rule is exact for J's quadratic part.
                change = (step * (anchor.gradient + gradient)).sum(axis=0) / 2
                loss = (
                    anchor.loss + change + penalty.l1 * (abs(theta[1:]) - abs(anchor.theta[1:])).sum(axis=0)
                )
                point = anchor._replace(theta=theta, loss=np.maximum(loss, 0), gradient=gradient)
                highest = np.maximum(highest, loss)
            if hessian is None or ((point.loss < _CANCELLED * highest) & (highest > negligible)).any():
                point = anchor = problem.evaluate(theta, point.shift)
                highest = point.loss
            yield point.as_run()
