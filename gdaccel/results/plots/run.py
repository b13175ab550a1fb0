"""A fit, as the plain data that its plot needs."""

from typing import NamedTuple

from gdaccel.core.rows import Array, Floats
from gdaccel.results.plots.loss_surface import LossSurface
from gdaccel.solvers.penalty import Penalty


class Run(NamedTuple):
    """With several targets, `loss` is the sum of all, and the rest is of the first."""

    label: str
    epochs: Array
    path: Floats  # (epochs, n + 1), with a first column of zeros when there is no intercept
    loss: Floats  # (epochs,)
    fit_intercept: bool
    penalty: Penalty
    feature_names: tuple[str, ...] | None
    surface: LossSurface | None  # for one feature
    intervals: Floats | None  # the slopes' classical 95% limits: (n, 2)
    colour: str = ""  # chosen when it is drawn
