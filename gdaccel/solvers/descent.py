"""The one loop behind every descent solver: it counts, records, stops and reports divergence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from gdaccel.core.fit import Fit
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_count, require_number
from gdaccel.solvers.divergence import DivergenceWatch
from gdaccel.solvers.problem import Point, Problem
from gdaccel.solvers.recorder import Recorder
from gdaccel.solvers.schedules import Schedule
from gdaccel.solvers.stopping import StopTest, gradient_below, near_optimum

Callback: TypeAlias = Callable[[int, Floats, Floats], Any]
# Takes the epochs done, with a fraction for the one under way.
Report: TypeAlias = Callable[[float], None]


class Start(NamedTuple):
    """Where a run begins. The counts let it continue an earlier one's schedule and row orders."""

    theta: Floats
    epochs: int = 0
    updates: int = 0
    # The state of the automatic stochastic rate. A run fills an empty list, and keeps it up to date.
    delays: list[float] | None = None
    watched: bool = False  # whether a callback waits for each epoch


@dataclass(frozen=True, kw_only=True)
class Descent(ABC):
    """The settings that all descent solvers share."""

    learning_rate: float | Schedule | Literal["auto"] = "auto"
    max_epochs: int
    tol: float | Literal["auto"] | None = "auto"
    seed: int = 0

    # With tol="auto", how far J may stay above its minimum, as a share of it.
    excess_allowed: ClassVar[float]

    def __post_init__(self) -> None:
        if not (callable(self.learning_rate) or _is_auto(self.learning_rate)):
            require_number("learning_rate", self.learning_rate, alternatives=', a schedule or "auto"')
        if not (self.tol is None or _is_auto(self.tol)):
            require_number("tol", self.tol, alternatives=', "auto" or None')
        require_count("max_epochs", self.max_epochs, 0)
        require_count("seed", self.seed, 0)

    @property
    def stated_rate(self) -> float | Schedule | None:
        return None if isinstance(self.learning_rate, str) else self.learning_rate

    @abstractmethod
    def rows_per_update(self, rows: int) -> int: ...

    @abstractmethod
    def prepare(self, problem: Problem) -> None:
        """Arranges the rows for the passes to come."""

    @abstractmethod
    def iterate(self, problem: Problem, first: Point, start: Start, report: Report) -> Iterator[Point]:
        """Runs of one or more epochs, up to `max_epochs` at least."""

    def stop_test(self, problem: Problem, first: Point) -> StopTest | None:
        if isinstance(self.tol, str):
            return near_optimum(problem, first, self.excess_allowed)
        return None if self.tol is None else gradient_below(self.tol)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def descend(
    solver: Descent, problem: Problem, start: Start, callback: Callback | None, report: Report
) -> Fit:
    solver.prepare(problem)
    first = problem.checked(start.theta, problem.origin)
    is_done = solver.stop_test(problem, first)
    recorder = Recorder(first.theta, first.loss)
    watch = None
    if solver.stated_rate is not None:
        batch_size = solver.rows_per_update(problem.source.size or 1)
        watch = DivergenceWatch(problem, first, solver.stated_rate, batch_size, start.updates)
    converged = is_done is not None and bool(is_done(first.as_run())[0])
    stopped = False
    start = start._replace(watched=callback is not None)
    runs = solver.iterate(problem, first, start, report)
    while not (converged or stopped) and recorder.epoch < solver.max_epochs:
        run = next(runs)
        thetas, count = run.theta_at(0.0), min(len(run.loss), solver.max_epochs - recorder.epoch)
        sound = count if watch is None else watch.count_sound(run.loss[:count])
        if is_done is not None and (met := np.flatnonzero(is_done(run)[:sound])).size:
            count = sound = int(met[0]) + 1
            converged = True
        for index in range(sound if callback else 0):
            assert callback is not None
            if callback(recorder.epoch + index + 1, thetas[index].copy(), run.loss[index].copy()):
                converged, stopped = converged and index + 1 == sound, True
                count = sound = index + 1
                break
        recorder.add(thetas[:sound], run.loss[:sound])
        if sound < count:
            assert watch is not None
            raise watch.error(recorder.history())
        report(recorder.epoch)
    history = recorder.history()
    if watch is not None and not (converged or stopped):
        watch.check_ending(history)
    return Fit.ending(history, None if is_done is None else converged)
