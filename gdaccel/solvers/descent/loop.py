"""The one loop behind every descent solver: it counts, records, stops and reports divergence."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_count, require_number
from gdaccel.solvers.descent.choice import choose_preconditioner
from gdaccel.solvers.descent.divergence import DivergenceWatch
from gdaccel.solvers.descent.occupied import on_occupied_columns
from gdaccel.solvers.descent.preconditioner import Preconditioner
from gdaccel.solvers.descent.recorder import Recorder
from gdaccel.solvers.descent.schedules import Schedule
from gdaccel.solvers.descent.stopping import StopTest, gradient_below, near_optimum
from gdaccel.solvers.descent.trace import Trace
from gdaccel.solvers.problem import Point, Problem
from gdaccel.solvers.solver import Controls, Fit, Solver

# With fewer, reading y alone saves little.
_FEWEST_SPARED_FEATURES = 16


@dataclass(frozen=True, eq=False)
class Run:
    """What a solver's steps and its stop test are given."""

    problem: Problem
    first: Point
    automatic: bool  # whether the rate is
    report: Callable[[float], None]  # takes the epochs done, with a fraction for the one under way
    watched: bool  # whether a callback waits for each epoch
    trace: Trace | None  # takes θ after each update

    @cached_property
    def preconditioner(self) -> Preconditioner:
        return choose_preconditioner(self.problem, automatic=self.automatic)


@dataclass(frozen=True, kw_only=True)
class Descent(Solver):
    """The settings that all descent solvers share."""

    learning_rate: float | Schedule | Literal["auto"] = "auto"
    max_epochs: int
    tol: float | Literal["auto"] | None = "auto"
    seed: int = 0
    # The counts so far of a run that this one continues, for its row orders and its schedule.
    first_epoch: int = 0
    first_update: int = 0

    # With tol="auto", how far J may stay above its minimum, as a share of it.
    excess_allowed: ClassVar[float]

    def __post_init__(self) -> None:
        if not (callable(self.learning_rate) or _is_auto(self.learning_rate)):
            require_number("learning_rate", self.learning_rate, alternatives=', a schedule or "auto"')
        if not (self.tol is None or _is_auto(self.tol)):
            require_number("tol", self.tol, alternatives=', "auto" or None')
        for name in ("max_epochs", "seed", "first_epoch", "first_update"):
            require_count(name, getattr(self, name), 0)

    @property
    def stated_rate(self) -> float | Schedule | None:
        return None if isinstance(self.learning_rate, str) else self.learning_rate

    @abstractmethod
    def rows_per_update(self, rows: int) -> int: ...

    @abstractmethod
    def iterate(self, run: Run) -> Iterator[Point]:
        """Stacks of one or more epochs' points, up to `max_epochs` at least."""

    @property
    def needs_random_access(self) -> bool:
        return False

    @property
    def records_updates(self) -> bool:
        return False

    @property
    def needs_true_gradient(self) -> bool:
        """Whether the stop test looks at the gradient, so that one carried from step to step will not do."""
        return not (self.tol is None or _is_auto(self.tol))

    def solve(self, problem: Problem, controls: Controls) -> Fit:
        source = problem.source.resident(random_access=self.needs_random_access)
        descend, problem = partial(_descend, self), replace(problem, source=source)
        if self.stated_rate is None:
            return on_occupied_columns(descend, problem, controls)
        return descend(problem, controls)

    def stop_test(self, run: Run) -> StopTest | None:
        if isinstance(self.tol, str):
            return near_optimum(run.preconditioner, run.first, self.excess_allowed, probes=True)
        return None if self.tol is None else gradient_below(self.tol)

    def finish(self, run: Run, history: History, is_done: StopTest) -> Fit:
        """The result of a run that met its stop test."""
        return Fit.ending(history, True)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _first_point(solver: Descent, problem: Problem, theta0: Floats | None) -> Point:
    """From zero, a preconditioner chooses where to go and checks X as it reads it, which spares a pass."""
    is_automatic = solver.stated_rate is None and _is_auto(solver.tol) and problem.penalty.is_smooth
    if theta0 is None and is_automatic and problem.features >= _FEWEST_SPARED_FEATURES:
        return problem.at_zero()
    return problem.checked(np.zeros(problem.shape) if theta0 is None else theta0, problem.origin)


def _descend(solver: Descent, problem: Problem, controls: Controls) -> Fit:
    theta0, callback, progress = controls
    first = _first_point(solver, problem, theta0)

    def report(epochs: float) -> None:
        if progress is not None:
            progress(epochs, solver.max_epochs)

    batch_size = solver.rows_per_update(problem.source.size or 1)
    trace = Trace(problem, batch_size) if solver.records_updates else None
    given = Run(problem, first, solver.stated_rate is None, report, callback is not None, trace)
    is_done = solver.stop_test(given)
    recorder = Recorder(first.theta, first.loss)
    watch = None
    if solver.stated_rate is not None:
        watch = DivergenceWatch(problem, first, solver.stated_rate, batch_size, solver.first_update)

    def recorded() -> History:
        return recorder.history() if trace is None else trace.between(recorder.history())

    converged = is_done is not None and bool(is_done(first.as_run())[0])
    stopped = False
    runs = solver.iterate(given)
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
            raise watch.error(recorded())
        report(recorder.epoch)
    history = recorded()
    if converged and is_done is not None:
        return solver.finish(given, history, is_done)
    if stopped:
        return Fit.ending(history, None if is_done is None else False)
    if watch is not None:
        watch.check_ending(history)
    return Fit.ending(history, None) if is_done is None else Fit.ending(history, False, _shortfall(solver))


def _shortfall(solver: Descent) -> str:
    advice = "" if solver.stated_rate is None else ', or use learning_rate="auto"'
    return (
        f"{type(solver).__name__} did not meet tol={solver.tol!r} in {solver.max_epochs:,} epochs. "
        f"Raise max_epochs{advice}; tol=None runs a fixed count without this warning."
    )
