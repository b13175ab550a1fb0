"""What every solver offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.pickling import Versioned
from gdaccel.core.rows import Floats
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.whitening import Factorisation
from gdaccel.solvers.problem import Problem

# Takes the epoch, θ and the loss, and stops the run by returning true.
Callback: TypeAlias = Callable[[int, Floats, Floats], Any]
# Takes the epochs done, with a fraction for the one under way, and the most that may run.
Progress: TypeAlias = Callable[[float, int], None]


class Controls(NamedTuple):
    """How the caller starts and watches a run."""

    theta0: Floats | None = None
    callback: Callback | None = None
    progress: Progress | None = None


class Fit(NamedTuple):
    """θ is (n + 1, k) in the user's units, with a first row of zeros when there is no intercept."""

    theta: Floats
    loss: Floats
    converged: bool | None
    history: History
    factorisation: Factorisation | None = None  # from a direct solver, for the rank and the standard errors
    warning: str | None = None  # why the run ended short of its tolerance
    moments: Moments | None = None  # from a direct solver that does not factor all the columns
    gradient: Floats | None = None  # from the lasso: of the unpenalised loss, for β

    @classmethod
    def direct(
        cls,
        theta: Floats,
        loss: Floats,
        factorisation: Factorisation | None = None,
        moments: Moments | None = None,
        gradient: Floats | None = None,
    ) -> "Fit":
        history = History(np.zeros(1, dtype=np.int64), loss[None], theta[None])
        return cls(theta, loss, True, history, factorisation, moments=moments, gradient=gradient)

    @classmethod
    def ending(cls, history: History, converged: bool | None, warning: str | None = None) -> "Fit":
        return cls(history.theta[-1].copy(), history.loss[-1].copy(), converged, history, warning=warning)


class Solver(Versioned, ABC):
    """A frozen set of settings, with the algorithm that uses them."""

    @abstractmethod
    def solve(self, problem: Problem, controls: Controls) -> Fit: ...
