"""SGD and mini-batch descent at a stated rate, in runs of epochs that share a pass for their losses."""

from collections.abc import Iterator

import numpy as np

from gdaccel.core.order import LARGEST_LISTED
from gdaccel.core.rows import Floats, spans
from gdaccel.solvers.descent.loop import Descent, Run
from gdaccel.solvers.descent.schedules import Schedule, rates_for
from gdaccel.solvers.descent.sweeper import Plan, Position, Sweeper
from gdaccel.solvers.problem import Point

# Epochs over few rows are swept together, about this many values at a time.
_SHORT_RUN_VALUES = 1 << 18
_FIRST_SHORT_RUN = 16
# Long epochs that nothing can stop have their losses measured together, in one pass.
_LONG_RUN = 8


def textbook_epochs(sweeper: Sweeper, solver: Descent, rate: float | Schedule, run: Run) -> Iterator[Point]:
    source = sweeper.problem.source
    is_short = sweeper.rows <= LARGEST_LISTED and source.fold(lambda _, __, blocks: blocks + 1, 0) == 1
    return (_short_runs if is_short else _long_runs)(sweeper, solver, rate, run)


def _short_runs(sweeper: Sweeper, solver: Descent, rate: float | Schedule, run: Run) -> Iterator[Point]:
    """An epoch is less work than the Python around it, so running past a stop wastes little."""
    problem, batches = sweeper.problem, -(-sweeper.rows // sweeper.batch_size)
    width = sum(problem.shape)
    longest = max(1, _SHORT_RUN_VALUES // (width * max(sweeper.rows, batches * min(width, 32))))
    theta, done = run.first.theta, 0
    while True:
        wanted = max(_FIRST_SHORT_RUN, done) if solver.tol is not None or run.watched else longest
        length = min(wanted, longest, solver.max_epochs - done)
        rates = rates_for(rate, solver.first_update + done * batches, length * batches).reshape(
            length, batches
        )
        thetas = sweeper.short_epochs(done, theta, rates)
        theta, done = thetas[-1], done + length
        yield problem.evaluate_run(thetas, problem.origin)


def _long_runs(sweeper: Sweeper, solver: Descent, rate: float | Schedule, run: Run) -> Iterator[Point]:
    problem, batch = sweeper.problem, sweeper.batch_size
    length = _LONG_RUN if solver.tol is None and not run.watched else 1
    theta, updates = run.first.theta, solver.first_update

    def rates(state: Position, rows: int) -> Floats:
        return rates_for(rate, state.updates, -(-rows // batch))

    for span in spans(0, solver.max_epochs, length):
        thetas: list[Floats] = []
        while len(thetas) < span.stop - span.start and np.isfinite(theta).all():
            end = sweeper.epoch(span.start + len(thetas), theta, Plan(rates, problem.decay), updates=updates)
            theta, updates = end.theta, end.updates
            thetas.append(theta)
        yield problem.evaluate_run(np.array(thetas), problem.origin, loss_only=solver.tol is None)
