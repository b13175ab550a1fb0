"""Hands an epoch's updates to the backend."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdaccel.core.order import RowOrder, Sampling, epoch_generator, listed_orders
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Rows, spans
from gdaccel.core.updates import Epochs, Updates
from gdaccel.solvers.curvature import Whitening
from gdaccel.solvers.descent import Report
from gdaccel.solvers.problem import Problem


class Progress(NamedTuple):
    """What an epoch carries from one block of rows to the next."""

    theta: Floats
    rng: np.random.Generator
    updates: int
    rows: int = 0


# From how far the run has come and the number of rows about to be swept, to each batch's rate.
Rates = Callable[[Progress, int], Floats]


class Sweeper:
    """Feeds one epoch to the backend in bounded slices."""

    def __init__(
        self, problem: Problem, sampling: Sampling, batch_size: int, seed: int, report: Report
    ) -> None:
        self.problem, self.sampling, self.seed, self.report = problem, sampling, seed, report
        self.rows, self.batch_size = problem.source.size or 1, batch_size

    def epoch(
        self,
        number: int,
        theta: Floats,
        rates: Rates,
        decay: Floats,
        *,
        updates: int = 0,
        whitening: Whitening | None = None,
    ) -> Progress:
        problem, sampling, report = self.problem, self.sampling, self.report
        batch, total = self.batch_size, self.rows
        constant, weight_scale = float(problem.fit_intercept), total / problem.weight
        shift, basis = (None, None) if whitening is None else (problem.centre, whitening.basis)
        own_targets = whitening.targets if whitening and len(whitening.targets) < problem.shape[1] else None

        def sweep(backend: Backend, rows: Rows, state: Progress) -> Progress:
            if own_targets is not None:
                rows = rows._replace(Y=rows.Y[:][:, own_targets])
            order = RowOrder.draw(sampling, rows.size, state.rng)
            for span in spans(0, rows.size, max(1, backend.sweep_rows(rows) // batch) * batch):
                size = span.stop - span.start
                run = Updates(
                    order, span, batch, rates(state, size), decay, constant, weight_scale, shift, basis
                )
                theta = backend.sweep(rows, run, state.theta)
                state = Progress(theta, state.rng, state.updates + len(run.rates), state.rows + size)
                report(number + state.rows / total)
            return state

        rng = epoch_generator(self.seed, number, total)
        return problem.source.fold(
            sweep, Progress(theta, rng, updates), None if sampling == "cyclic" else rng
        )

    def short_epochs(self, number: int, theta: Floats, rates: Floats) -> Floats:
        """θ after each of len(rates) epochs, over rows that are all in one block."""
        problem, m, sampling = self.problem, self.rows, self.sampling
        orders = listed_orders(sampling, m, len(rates), epoch_generator(self.seed, number, m))
        order, constant = RowOrder(sampling, m, listed=orders[0]), float(problem.fit_intercept)
        first = Updates(
            order, slice(0, m), self.batch_size, rates[0], problem.decay, constant, m / problem.weight
        )
        epochs = Epochs(first, orders, rates)
        return problem.source.fold(lambda backend, rows, at: backend.sweep_epochs(rows, epochs, at), theta)
