"""Mini-batch and stochastic gradient descent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from gdaccel.core.order import LARGEST_LISTED, RowOrder, Sampling, epoch_generator, listed_orders
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Rows, spans
from gdaccel.core.settings import require_choice, require_count
from gdaccel.core.updates import Epochs, Updates
from gdaccel.solvers.conjugate import centred_start
from gdaccel.solvers.curvature import Whitening
from gdaccel.solvers.descent import Descent, Report, Start
from gdaccel.solvers.problem import Point, Problem
from gdaccel.solvers.schedules import Schedule, rates_for
from gdaccel.solvers.stopping import excess

# Epochs over few rows are swept together, about this many values at a time.
_SHORT_RUN_VALUES = 1 << 18
_FIRST_SHORT_RUN = 16
# Long epochs that nothing can stop have their losses measured together, in one pass.
_LONG_RUN = 8


class _Progress(NamedTuple):
    """What an epoch carries from one block of rows to the next."""

    theta: Floats
    rng: np.random.Generator
    updates: int
    rows: int = 0


# From how far the run has come and the number of rows about to be swept, to each batch's rate.
_Rates = Callable[[_Progress, int], Floats]


@dataclass(frozen=True, kw_only=True)
class _Stochastic(Descent):
    max_epochs: int = 1000
    sampling: Sampling = "shuffle"

    excess_allowed = 5e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("sampling", self.sampling, ("shuffle", "replacement", "cyclic"))

    def prepare(self, problem: Problem) -> None:
        problem.source = problem.source.resident(random_access=self.sampling != "cyclic")

    def iterate(self, problem: Problem, first: Point, start: Start, report: Report) -> Iterator[Point]:
        sweeper = _Sweeper(problem, self, lambda epochs: report(epochs - start.epochs))
        if self.stated_rate is None:
            return _whitened_epochs(sweeper, first, start)
        short = (
            sweeper.rows <= LARGEST_LISTED and problem.source.fold(lambda _, __, blocks: blocks + 1, 0) == 1
        )
        return (_short_runs if short else _long_runs)(sweeper, self.stated_rate, start)


@dataclass(frozen=True, kw_only=True)
class SGD(_Stochastic):
    """Stochastic gradient descent: one update for each row.

    Parameters
    ----------
    learning_rate
        A number or a schedule gives the textbook algorithm on the data as it is. "auto" whitens the
        features and lets the rate decay as 1/t.
    max_epochs
        An epoch visits as many rows as the data has.
    tol
        "auto" stops within 5e-4 of the optimal J, relatively; a number, at ‖∇J‖ < tol; None, never.
    sampling
        "shuffle" (each row once an epoch), "replacement" or "cyclic".
    seed
        For the row order and `theta0="random"`.
    """

    def rows_per_update(self, rows: int) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class MiniBatchGD(_Stochastic):
    """Gradient descent on `batch_size` rows at a time; the last batch may be short. Otherwise as `SGD`."""

    batch_size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("batch_size", self.batch_size, 1)

    def rows_per_update(self, rows: int) -> int:
        return int(min(self.batch_size, rows))


class _Sweeper:
    """Feeds one epoch to the backend in bounded slices."""

    def __init__(self, problem: Problem, solver: _Stochastic, report: Report) -> None:
        self.problem, self.solver, self.report = problem, solver, report
        self.rows = problem.source.size or 1
        self.batch_size = solver.rows_per_update(self.rows)

    def epoch(
        self,
        number: int,
        theta: Floats,
        rates: _Rates,
        decay: Floats,
        *,
        updates: int = 0,
        whitening: Whitening | None = None,
    ) -> _Progress:
        problem, sampling, batch, total, report = (
            self.problem,
            self.solver.sampling,
            self.batch_size,
            self.rows,
            self.report,
        )
        constant, weight_scale = float(problem.fit_intercept), total / problem.weight
        shift, basis = (None, None) if whitening is None else (problem.centre, whitening.basis)
        own_targets = whitening.targets if whitening and len(whitening.targets) < problem.shape[1] else None

        def sweep(backend: Backend, rows: Rows, state: _Progress) -> _Progress:
            if own_targets is not None:
                rows = rows._replace(Y=rows.Y[:][:, own_targets])
            order = RowOrder.draw(sampling, rows.size, state.rng)
            for span in spans(0, rows.size, max(1, backend.sweep_rows(rows) // batch) * batch):
                size = span.stop - span.start
                run = Updates(
                    order, span, batch, rates(state, size), decay, constant, weight_scale, shift, basis
                )
                theta = backend.sweep(rows, run, state.theta)
                state = _Progress(theta, state.rng, state.updates + len(run.rates), state.rows + size)
                report(number + state.rows / total)
            return state

        rng = epoch_generator(self.solver.seed, number, total)
        return problem.source.fold(
            sweep, _Progress(theta, rng, updates), None if sampling == "cyclic" else rng
        )

    def short_epochs(self, number: int, theta: Floats, rates: Floats) -> Floats:
        """θ after each of len(rates) epochs, over rows that are all in one block."""
        problem, m, sampling = self.problem, self.rows, self.solver.sampling
        orders = listed_orders(sampling, m, len(rates), epoch_generator(self.solver.seed, number, m))
        order, constant = RowOrder(sampling, m, listed=orders[0]), float(problem.fit_intercept)
        first = Updates(
            order, slice(0, m), self.batch_size, rates[0], problem.decay, constant, m / problem.weight
        )
        epochs = Epochs(first, orders, rates)
        return problem.source.fold(lambda backend, rows, at: backend.sweep_epochs(rows, epochs, at), theta)


def _short_runs(sweeper: _Sweeper, rate: float | Schedule, start: Start) -> Iterator[Point]:
    """An epoch is less work than the Python around it, so running past a stop wastes little."""
    problem, solver, batches = sweeper.problem, sweeper.solver, -(-sweeper.rows // sweeper.batch_size)
    width = sum(problem.shape)
    longest = max(1, _SHORT_RUN_VALUES // (width * max(sweeper.rows, batches * min(width, 32))))
    theta, done = start.theta, 0
    while True:
        wanted = max(_FIRST_SHORT_RUN, done) if solver.tol is not None or start.watched else longest
        length = min(wanted, longest, solver.max_epochs - done)
        rates = rates_for(rate, start.updates + done * batches, length * batches).reshape(length, batches)
        thetas = sweeper.short_epochs(start.epochs + done, theta, rates)
        theta, done = thetas[-1], done + length
        yield problem.evaluate_run(thetas, problem.origin)


def _long_runs(sweeper: _Sweeper, rate: float | Schedule, start: Start) -> Iterator[Point]:
    problem, solver, batch = sweeper.problem, sweeper.solver, sweeper.batch_size
    length = _LONG_RUN if solver.tol is None and not start.watched else 1
    theta, updates = start.theta, start.updates

    def rates(state: _Progress, rows: int) -> Floats:
        return rates_for(rate, state.updates, -(-rows // batch))

    for run in spans(start.epochs, start.epochs + solver.max_epochs, length):
        thetas: list[Floats] = []
        while len(thetas) < run.stop - run.start and np.isfinite(theta).all():
            theta, _, updates, _ = sweeper.epoch(
                run.start + len(thetas), theta, rates, problem.decay, updates=updates
            )
            thetas.append(theta)
        yield problem.evaluate_run(np.array(thetas), problem.origin, loss_only=solver.tol is None)


def _whitened_epochs(sweeper: _Sweeper, first: Point, start: Start) -> Iterator[Point]:
    """In whitened coordinates, a rate of 1 / (delay + rows seen) makes θ a running mean of the rows' pulls.

    Each row then counts equally, so over a shuffled epoch their noise cancels, and the error at the start
    shrinks by delay / (delay + m). The delay grows whenever an epoch gains much less than that.
    """
    problem, m = sweeper.problem, sweeper.rows
    centre, continuing = problem.centre, bool(start.delays)
    point = problem.evaluate(first.theta_at(centre), centre) if continuing else centred_start(problem, first)
    above = excess(problem, point)
    whitenings = [_with_diagonal_penalty(each) for each in problem.curvature.whitenings]
    # A typical whitened row's squared length is the rank, and a step must stay under its inverse.
    delays = [] if start.delays is None else start.delays
    # The margin allows for heavy tails; a longer one would leave more of the starting error.
    margin = min(m / 256, 2048) * problem.can_factor
    delays[:] = delays or [2.0 * (len(each.inverse) + 1) + margin for each in whitenings]
    for number in count(start.epochs):
        theta = point.theta.copy()
        for each, delay in zip(whitenings, delays, strict=True):
            own = theta[:, each.targets]
            phi = np.concatenate([own[:1], each.to_white(own[1:])])
            penalty = each.l2 * (each.basis**2 if each.basis.ndim == 1 else (each.basis**2).sum(axis=0))
            decay = np.append(0.0, penalty)[:, None] * np.ones(len(each.targets))
            rates = _running_mean_rates(delay, sweeper.batch_size, decaying=problem.can_factor)
            phi = sweeper.epoch(number, phi, rates, decay, whitening=each).theta
            theta[:, each.targets] = np.concatenate([phi[:1], each.from_white(phi[1:])])
        trial = problem.evaluate(theta, point.shift)
        trial_above = excess(problem, trial)
        # The excess is the sharper measure where it is exact: the loss itself carries rounding.
        improved = trial_above <= above if problem.can_factor else trial.loss <= point.loss
        for index, each in enumerate(whitenings):
            worst = each.targets[np.argmax((above / (point.loss + 1e-300))[each.targets])]
            if not problem.can_factor:
                delays[index] *= 1 if improved[each.targets].all() else 2
            elif not trial_above[worst] <= above[worst] * delays[index] / (delays[index] + m):
                delays[index] += min(m, 7 * delays[index])
        point, above = trial.where(improved, point), np.where(improved, trial_above, above)
        yield point.as_run()


def _running_mean_rates(delay: float, batch: int, *, decaying: bool) -> _Rates:
    def rates(state: _Progress, rows: int) -> Floats:
        # A batch's gradient is a mean, so its rate is that of one row times its size.
        if decaying:
            totals = np.arange(batch, rows + batch, batch, dtype=np.float64)
            totals += delay + state.rows
            result = np.divide(batch, totals, out=totals)
        else:
            result = np.full(-(-rows // batch), batch / (delay + batch * delay / (2 * state.theta.shape[0])))
        if short := rows % batch:
            result[-1] = short / (delay + state.rows + rows) if decaying else result[-1] * short / batch
        return result

    return rates


def _with_diagonal_penalty(whitening: Whitening) -> Whitening:
    """Rotated so that ‖β‖² has no cross terms in φ, which lets the penalty act as a plain decay."""
    if not whitening.l2 or whitening.basis.ndim == 1:
        return whitening
    rotation = np.linalg.eigh(whitening.basis.T @ whitening.basis)[1]
    return whitening._replace(basis=whitening.basis @ rotation, inverse=rotation.T @ whitening.inverse)
