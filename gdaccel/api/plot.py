"""`plot`: several fits in one figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gdaccel.core.errors import DivergenceError
from gdaccel.results.solution import Solution, plot_solutions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(fits: Mapping[Any, Solution | DivergenceError], X: Any = None, y: Any = None) -> "Figure":
    """`Solution.plot` for several fits of one problem, by label. Give a diverged run as its error."""
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('fits must be a dictionary from labels to fits, such as {"batch": fit}')
    solutions: dict[str, Any] = {str(label): getattr(fit, "solution", fit) for label, fit in fits.items()}
    for label, fit in solutions.items():
        if not isinstance(fit, Solution):
            raise TypeError(f"{label!r} must be a Solution or a DivergenceError, not {type(fit).__name__}")
    if len({fit._full_theta.shape for fit in solutions.values()}) > 1:
        raise ValueError("the fits have different numbers of features or targets, so they share no figure")
    return plot_solutions(solutions, X, y)
