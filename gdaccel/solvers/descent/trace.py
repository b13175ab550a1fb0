"""θ after the updates within each epoch, for `record="update"`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats, Integers, Rows, spans
from gdaccel.core.updates import Updates
from gdaccel.solvers.descent.recorder import capacity_for
from gdaccel.solvers.moments.factorisation import factorise
from gdaccel.solvers.problem import Problem, dot, moved

# Losses come from the rows while that takes fewer products than this, and from the Hessian otherwise.
_MOST_MEASURED_PRODUCTS = 1 << 26
_MEASURED_AT_ONCE = 256


class Spacing(NamedTuple):
    """An epoch keeps the updates whose number, counted from 1 across epochs, is a multiple of `stride`."""

    stride: int
    earlier: int  # the updates before this epoch


class Stop(NamedTuple):
    update: int
    rows: int  # swept in its epoch
    theta: Floats


def replayed(
    backend: Backend, rows: Rows, run: Updates, theta: Floats, spacing: Spacing, updates: int, swept: int
) -> tuple[Stop, ...]:
    """Takes the run apart from the descent itself, whose bits would depend on where it is cut.

    `updates` and `swept` count what the epoch has done before it.
    """
    stops, start, done = [], run.span.start, spacing.earlier + updates
    for count in range(spacing.stride - done % spacing.stride, len(run.rates) + 1, spacing.stride):
        stop = min(run.span.start + count * run.batch_size, run.span.stop)
        theta, start = backend.sweep(rows, run.part(slice(start, stop)), theta), stop
        stops.append(Stop(done + count, swept + stop - run.span.start, theta))
    return tuple(stops)


class Trace:
    """Keeps evenly spaced updates, within the history's limit."""

    def __init__(self, problem: Problem, batch_size: int) -> None:
        self.problem, self.rows = problem, problem.source.size or 1
        self._per_epoch, self._capacity = -(-self.rows // batch_size), capacity_for(problem.shape)
        self._stride = 1
        self._kept: dict[tuple[float, int], Floats] = {}  # θ, by its fractional epoch and its update

    def spacing(self, epoch: int) -> Spacing:
        while (epoch + 1) * self._per_epoch > self._stride * self._capacity:
            self._thin()
        return Spacing(self._stride, epoch * self._per_epoch)

    def add(
        self,
        epoch: int,
        stops: tuple[Stop, ...],
        to_theta: Callable[[Floats], Floats] = np.asarray,
        targets: Integers | None = None,
    ) -> None:
        for update, rows, theta in stops:
            if rows < self.rows and not update % self._stride:
                kept = self._kept.setdefault((epoch + rows / self.rows, update), np.empty(self.problem.shape))
                kept[:, slice(None) if targets is None else targets] = to_theta(theta)

    def between(self, history: History) -> History:
        """The epochs' history, with the updates between its entries."""
        self._kept = {key: theta for key, theta in self._kept.items() if key[0] < history.epochs[-1]}
        while self._kept and len(self._kept) + len(history.epochs) > self._capacity:
            self._thin()
        thetas = np.array(list(self._kept.values())).reshape(-1, *self.problem.shape)
        epochs = np.append(history.epochs, [epoch for epoch, _ in self._kept]).astype(np.float64)
        losses, order = np.concatenate([history.loss, *self._losses(thetas, history)]), np.argsort(epochs)
        return History(epochs[order], losses[order], np.concatenate([history.theta, thetas])[order])

    def _thin(self) -> None:
        self._stride *= 2
        self._kept = {key: theta for key, theta in self._kept.items() if not key[1] % self._stride}

    def _losses(self, thetas: Floats, history: History) -> list[Floats]:
        problem = self.problem
        if thetas.size * self.rows <= _MOST_MEASURED_PRODUCTS or not problem.can_factor:
            parts = spans(0, len(thetas), _MEASURED_AT_ONCE)
            return [problem.evaluate_run(thetas[part], problem.origin, loss_only=True).loss for part in parts]
        # J is quadratic, and nothing cancels around the lowest point known.
        centre = problem.moments.mean[: problem.features]
        best = np.take_along_axis(history.theta, history.loss.argmin(axis=0)[None, None], axis=0)[0]
        anchor = problem.evaluate(moved(best, centre), centre)
        steps = moved(thetas - best, centre)
        white = factorise(problem.source, problem.moments).unpenalised.to_white(steps[:, 1:])
        curvature = steps[:, 0] ** 2 + dot(white, white) + dot(steps, problem.decay * steps)
        return [np.maximum(anchor.loss + dot(steps, anchor.gradient) + curvature / 2, 0)]
