"""Hands an epoch's updates to the backend."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdaccel.core.order import RowOrder, Sampling, epoch_generator, listed_orders
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Integers, Rows
from gdaccel.core.updates import Epochs, Updates
from gdaccel.solvers.descent.loop import Run
from gdaccel.solvers.descent.trace import Stop, replayed
from gdaccel.solvers.problem import without_targets


class Position(NamedTuple):
    """What an epoch carries from one block of rows to the next."""

    theta: Floats
    rng: np.random.Generator
    updates: int
    rows: int = 0
    stops: tuple[Stop, ...] = ()


# From how far the run has come and the number of rows about to be swept, to each batch's rate.
Rates = Callable[[Position, int], Floats]


class Plan(NamedTuple):
    """An epoch's updates. `decay`, `shift`, `basis` and `deflation` are as in `Updates`."""

    rates: Rates
    decay: Floats
    shift: Floats | None = None
    basis: Floats | None = None
    deflation: Floats | None = None
    targets: Integers | None = None  # all of them by default
    # From the rows swept so far, to the most that the next slice may have.
    longest: Callable[[int], int] | None = None
    # A part of the gradient that all rows share, in place of their y. It is applied around each slice.
    pull: Callable[[Floats], Floats] | None = None
    # From the coordinates of the updates to θ, for the history.
    to_theta: Callable[[Floats], Floats] = np.asarray


class Sweeper:
    """Feeds one epoch to the backend in bounded slices."""

    def __init__(self, run: Run, sampling: Sampling, batch_size: int, seed: int, first_epoch: int) -> None:
        self.problem, self.report, self.trace, self.sampling = run.problem, run.report, run.trace, sampling
        self.seed, self.first_epoch = seed, first_epoch
        self.rows, self.batch_size = run.problem.source.size or 1, batch_size
        self.weight_scale = self.rows / run.first.weight

    def epoch(self, number: int, theta: Floats, plan: Plan, *, updates: int = 0) -> Position:
        problem, sampling, report = self.problem, self.sampling, self.report
        batch, total = self.batch_size, self.rows
        constant, weight_scale = float(problem.fit_intercept), self.weight_scale
        rates_of, decay, shift, basis, deflation, targets, longest, pull, _ = plan
        spacing = None if self.trace is None else self.trace.spacing(number)

        def advance(backend: Backend, rows: Rows, order: RowOrder, span: slice, state: Position) -> Position:
            theta, size = state.theta, span.stop - span.start
            rates, after = rates_of(state, size), 0.0
            run = Updates(order, span, batch, rates, decay, constant, weight_scale, shift, basis, deflation)
            if pull is not None:
                # Each update's share is as if it came after that update's rows, on average.
                shared = pull(theta) * (rates.mean() / 2)
                theta, after = theta - (len(rates) - 1) * shared, (len(rates) + 1) * shared
            stops = state.stops
            if spacing is not None:
                stops += replayed(backend, rows, run, theta, spacing, state.updates - updates, state.rows)
            theta = backend.sweep(rows, run, theta) - after
            return Position(theta, state.rng, state.updates + len(rates), state.rows + size, stops)

        def sweep(backend: Backend, rows: Rows, state: Position) -> Position:
            if pull is not None:
                rows = without_targets(rows, decay.shape[1])
            elif targets is not None and len(targets) < rows.Y.shape[1]:
                rows = rows._replace(Y=rows.Y[:][:, targets])
            order, done, most = RowOrder.draw(sampling, rows.size, state.rng), 0, backend.sweep_rows(rows)
            while done < rows.size:
                size = most if longest is None else min(most, longest(state.rows))
                span = slice(done, min(done + max(1, size // batch) * batch, rows.size))
                state, done = advance(backend, rows, order, span, state), span.stop
                report(number + state.rows / total)
            return state

        rng = epoch_generator(self.seed, self.first_epoch + number, total)
        end = problem.source.fold(sweep, Position(theta, rng, updates), None if sampling == "cyclic" else rng)
        if self.trace is not None:
            self.trace.add(number, end.stops, plan.to_theta, targets)
        return end

    def short_epochs(self, number: int, theta: Floats, rates: Floats) -> Floats:
        """θ after each of len(rates) epochs, over rows that are all in one block."""
        problem, m, sampling, trace = self.problem, self.rows, self.sampling, self.trace
        orders = listed_orders(
            sampling, m, len(rates), epoch_generator(self.seed, self.first_epoch + number, m)
        )
        order, constant = RowOrder(sampling, m, listed=orders[0]), float(problem.fit_intercept)
        first = Updates(
            order, slice(0, m), self.batch_size, rates[0], problem.decay, constant, self.weight_scale
        )
        epochs = Epochs(first, orders, rates)
        thetas = problem.source.fold(lambda backend, rows, at: backend.sweep_epochs(rows, epochs, at), theta)
        if trace is not None:
            spacings = [trace.spacing(number + index) for index in range(len(rates))]

            def replay(backend: Backend, rows: Rows, _: object) -> list[tuple[Stop, ...]]:
                runs = zip(epochs.each(), [theta, *thetas], spacings, strict=False)
                return [replayed(backend, rows, *each, 0, 0) for each in runs]

            nothing: list[tuple[Stop, ...]] = []
            for index, stops in enumerate(problem.source.fold(replay, nothing)):
                trace.add(number + index, stops)
        return thetas
