"""Mini-batch and stochastic gradient descent."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gdaccel.core.order import Sampling
from gdaccel.core.pickling import public
from gdaccel.core.settings import require_choice, require_count
from gdaccel.solvers.descent.coordinates import standardised, whitened
from gdaccel.solvers.descent.loop import Descent, Run
from gdaccel.solvers.descent.preconditioner import Diagonal, Exact
from gdaccel.solvers.descent.sketch import Sketched
from gdaccel.solvers.descent.sweeper import Sweeper
from gdaccel.solvers.descent.textbook import textbook_epochs
from gdaccel.solvers.descent.variance_reduced import variance_reduced_epochs
from gdaccel.solvers.descent.whitened import whitened_epochs
from gdaccel.solvers.problem import Point, Problem
from gdaccel.solvers.solver import Controls, Fit


@dataclass(frozen=True, kw_only=True)
class _Stochastic(Descent):
    max_epochs: int = 1000
    sampling: Sampling = "shuffle"
    record: Literal["epoch", "update"] = "epoch"

    excess_allowed = 5e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("sampling", self.sampling, ("shuffle", "replacement", "cyclic"))
        require_choice("record", self.record, ("epoch", "update"))

    @property
    def records_updates(self) -> bool:
        return self.record == "update"

    @property
    def needs_random_access(self) -> bool:
        return self.sampling != "cyclic"

    def solve(self, problem: Problem, controls: Controls) -> Fit:
        if not problem.penalty.is_smooth:
            raise ValueError(f'{type(self).__name__} takes no l1 or bounds; use solver="normal" or "batch"')
        return super().solve(problem, controls)

    def iterate(self, run: Run) -> Iterator[Point]:
        batch = self.rows_per_update(run.problem.source.size or 1)
        sweeper = Sweeper(run, self.sampling, batch, self.seed, self.first_epoch)
        if self.stated_rate is None:
            return map(Point.as_run, self._automatic_epochs(sweeper, run))
        return textbook_epochs(sweeper, self, self.stated_rate, run)

    def _automatic_epochs(self, sweeper: Sweeper, run: Run) -> Iterator[Point]:
        match preconditioner := run.preconditioner:
            case Exact():
                return whitened_epochs(sweeper, preconditioner, run.first)
            case Sketched():
                groups = whitened(preconditioner, sweeper.batch_size)
            case Diagonal():
                groups = standardised(preconditioner)
        return variance_reduced_epochs(
            sweeper, preconditioner, groups, run.first, measured=self.needs_true_gradient
        )


@public
@dataclass(frozen=True, kw_only=True)
class SGD(_Stochastic):
    """Stochastic gradient descent: one update for each row.

    Parameters
    ----------
    learning_rate
        A number or a schedule gives the textbook algorithm on the data as it is. "auto" preconditions
        the features and lets the rate decay over each epoch.
    max_epochs
        An epoch visits as many rows as the data has.
    tol
        "auto" stops within 5e-4 of the optimal J, relatively; a number, at ‖∇J‖ < tol; None, never.
    sampling
        "shuffle" (each row once an epoch), "replacement" or "cyclic".
    record
        "epoch" or "update": after which of them the history keeps θ and J.
    seed
        For the row order and `theta0="random"`.
    """

    def rows_per_update(self, rows: int) -> int:
        return 1


@public
@dataclass(frozen=True, kw_only=True)
class MiniBatchGD(_Stochastic):
    """Gradient descent on `batch_size` rows at a time; the last batch may be short. Otherwise as `SGD`."""

    batch_size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("batch_size", self.batch_size, 1)

    def rows_per_update(self, rows: int) -> int:
        return int(min(self.batch_size, rows))
