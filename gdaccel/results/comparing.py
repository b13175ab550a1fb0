"""`plot`: several fits in one figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gdaccel.core.errors import DivergenceError
from gdaccel.core.rows import Floats
from gdaccel.inputs.opening import open_source
from gdaccel.results.solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED_ROWS = 1000


def plot(fits: Mapping[Any, Solution | DivergenceError], X: Any = None, y: Any = None) -> "Figure":
    """`Solution.plot` for several fits of one problem, by label. Give a diverged run as its error."""
    from gdaccel.results.plots import plot_fits

    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('fits must be a dictionary from labels to fits, such as {"batch": fit}')
    solutions: dict[str, Any] = {str(label): getattr(fit, "solution", fit) for label, fit in fits.items()}
    for label, fit in solutions.items():
        if not isinstance(fit, Solution):
            raise TypeError(f"{label!r} must be a Solution or a DivergenceError, not {type(fit).__name__}")
    if len({fit._full_theta.shape for fit in solutions.values()}) > 1:
        raise ValueError("the fits have different numbers of features or targets, so they share no figure")
    return plot_fits(solutions, None if X is None else _points(next(iter(solutions.values())), X, y))


def _points(fit: Solution, X: Any, y: Any) -> tuple[Floats, Floats]:
    source = open_source(*fit._matched(X, y), None, "auto")
    fit._predictor.require_features(source.schema.features)
    if source.schema.features > 1:
        raise ValueError("the data can be drawn only for a fit with one feature; leave out X and y")
    sample = source.sample(_PLOTTED_ROWS)
    return np.asarray(sample.X, np.float64)[:, 0], np.asarray(sample.Y[:, 0], np.float64)
