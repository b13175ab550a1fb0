"""A fit, as the plain data that inference needs."""

from typing import NamedTuple

from gdaccel.core.rows import Floats
from gdaccel.results.inference.statistics import Statistics
from gdaccel.results.prediction import Predictor
from gdaccel.results.shapes import UserShapes


class Estimate(NamedTuple):
    predictor: Predictor
    shapes: UserShapes
    names: tuple[str, ...]  # of the features
    loss: Floats  # J, with its penalty: (k,)
    penalty: Floats  # the penalty's part of J: (k,)
    is_penalised: bool
    converged: bool | None
    statistics: Statistics | None  # None for descent

    @property
    def theta(self) -> Floats:
        """(n + 1, k), with a first row of zeros when there is no intercept."""
        return self.predictor.theta

    @property
    def fit_intercept(self) -> bool:
        return self.shapes.fit_intercept
