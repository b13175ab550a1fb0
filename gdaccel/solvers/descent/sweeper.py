"""Hands an epoch's updates to the backend."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdaccel.core.order import RowOrder, Sampling, epoch_generator, listed_orders
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Rows, spans
from gdaccel.core.updates import Epochs, Updates
from gdaccel.solvers.descent.loop import Run
from gdaccel.solvers.moments.inverse_hessian import PenaltyGroup


class Position(NamedTuple):
    """What an epoch carries from one block of rows to the next."""

    theta: Floats
    rng: np.random.Generator
    updates: int
    rows: int = 0


# From how far the run has come and the number of rows about to be swept, to each batch's rate.
Rates = Callable[[Position, int], Floats]


class Sweeper:
    """Feeds one epoch to the backend in bounded slices."""

    def __init__(self, run: Run, sampling: Sampling, batch_size: int, seed: int, first_epoch: int) -> None:
        self.problem, self.report, self.sampling = run.problem, run.report, sampling
        self.seed, self.first_epoch = seed, first_epoch
        self.rows, self.batch_size = run.problem.source.size or 1, batch_size
        self.weight_scale = self.rows / run.first.weight

    def epoch(
        self,
        number: int,
        theta: Floats,
        rates: Rates,
        decay: Floats,
        *,
        updates: int = 0,
        group: PenaltyGroup | None = None,
    ) -> Position:
        problem, sampling, report = self.problem, self.sampling, self.report
        batch, total = self.batch_size, self.rows
        constant, weight_scale = float(problem.fit_intercept), self.weight_scale
        shift, basis = (None, None) if group is None else (problem.centre, group.whitening.basis)
        own_targets = group.targets if group and len(group.targets) < problem.shape[1] else None

        def sweep(backend: Backend, rows: Rows, state: Position) -> Position:
            if own_targets is not None:
                rows = rows._replace(Y=rows.Y[:][:, own_targets])
            order = RowOrder.draw(sampling, rows.size, state.rng)
            for span in spans(0, rows.size, max(1, backend.sweep_rows(rows) // batch) * batch):
                size = span.stop - span.start
                run = Updates(
                    order, span, batch, rates(state, size), decay, constant, weight_scale, shift, basis
                )
                theta = backend.sweep(rows, run, state.theta)
                state = Position(theta, state.rng, state.updates + len(run.rates), state.rows + size)
                report(number + state.rows / total)
            return state

        rng = epoch_generator(self.seed, self.first_epoch + number, total)
        return problem.source.fold(
            sweep, Position(theta, rng, updates), None if sampling == "cyclic" else rng
        )

    def short_epochs(self, number: int, theta: Floats, rates: Floats) -> Floats:
        """θ after each of len(rates) epochs, over rows that are all in one block."""
        problem, m, sampling = self.problem, self.rows, self.sampling
        orders = listed_orders(
            sampling, m, len(rates), epoch_generator(self.seed, self.first_epoch + number, m)
        )
        order, constant = RowOrder(sampling, m, listed=orders[0]), float(problem.fit_intercept)
        first = Updates(
            order, slice(0, m), self.batch_size, rates[0], problem.decay, constant, self.weight_scale
        )
        epochs = Epochs(first, orders, rates)
        return problem.source.fold(lambda backend, rows, at: backend.sweep_epochs(rows, epochs, at), theta)
