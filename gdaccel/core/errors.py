"""The exceptions and warnings that users can catch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gdaccel.core.history import History
from gdaccel.core.pickling import public

warns_of_convergence = ContextVar("warns_of_convergence", default=True)


@public
class BackendUnavailableError(RuntimeError):
    """A backend that was asked for cannot run here."""


@public
class ConvergenceWarning(UserWarning):
    """Descent used all its epochs without meeting its tolerance."""


@contextmanager
def without_convergence_warning() -> Iterator[None]:
    """For a caller who warns in its own terms. Unlike a warnings filter, it leaves other threads alone."""
    token = warns_of_convergence.set(False)
    try:
        yield
    finally:
        warns_of_convergence.reset(token)


@public
class DivergenceError(ArithmeticError):
    """A stated learning rate made the loss grow without bound.

    Attributes
    ----------
    learning_rate : the largest rate that was used
    stable_rate : a rate at which the same run would be stable: half of the limit
    history : the epochs up to the last finite loss
    solution : those epochs as a `Solution`, for its `plot`
    """

    def __init__(
        self, learning_rate: float, stable_rate: float, history: History, solution: Any = None
    ) -> None:
        super().__init__(learning_rate, stable_rate, history, solution)
        self.learning_rate = learning_rate
        self.stable_rate = stable_rate
        self.history = history
        self.solution = solution

    def __str__(self) -> str:
        return (
            f"descent diverged: learning_rate={self.learning_rate:g} is too large for this data. "
            f'A rate of {self.stable_rate:.3g} would be stable, and learning_rate="auto" always is.'
        )
