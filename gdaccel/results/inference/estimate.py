"""A fit, as the plain data that inference needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gdaccel.backends.integers import LARGEST_EXACT
from gdaccel.core.encoding import Encoding
from gdaccel.core.rows import Floats
from gdaccel.results.inference.statistics import Statistics
from gdaccel.results.prediction import Predictor
from gdaccel.results.shapes import UserShapes
from gdaccel.solvers.moments.moments import EPS

# What solving leaves of an exact fit's residuals, as a share of y's deviation: after float64 products, and
# after float32 products and refinement.
_SOLVED, _ROUGHLY_SOLVED = 1e-14, 1e-10


@dataclass(frozen=True, eq=False)
class Estimate:
    predictor: Predictor
    shapes: UserShapes
    names: tuple[str, ...]  # of the features
    target_names: tuple[str, ...] | None
    encoding: Encoding | None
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

    @property
    def measured(self) -> Statistics:
        assert self.statistics is not None
        return self.statistics

    @cached_property
    def mean_square(self) -> Floats:
        """Of the residuals: (k,)."""
        return np.maximum(2 * (self.loss - self.penalty), 0)

    @cached_property
    def df_residual(self) -> int:
        """Zero where there is no factor to give errors."""
        if self.statistics is None or self.statistics.inverse_root is None:
            return 0
        return max(0, self.statistics.rows - self.statistics.inverse_root.shape[1] - self.fit_intercept)

    @cached_property
    def centred_theta(self) -> Floats:
        """The least-squares θ, with its intercept at x = mean. That is y's mean, so nothing cancels."""
        statistics, beta = self.measured, self.theta[1:]
        if statistics.true_mean is None or not self.fit_intercept:
            return self.predictor.theta_at(statistics.mean)
        return np.concatenate([[statistics.true_mean[len(beta) :] - statistics.mean_low @ beta], beta])

    @cached_property
    def residual_rounding(self) -> Floats:
        """The root mean square of residuals that are nothing but rounding: (k,)."""
        statistics, theta = self.measured, self.centred_theta
        is_single = self.predictor.float32_target
        solved, deviation = (
            _ROUGHLY_SOLVED if statistics.is_rough else _SOLVED,
            statistics.target_variance**0.5,
        )
        level = theta[0] * (is_single | (abs(theta[0]) <= LARGEST_EXACT))  # integers past it are exact
        stored = (2.0**-24 if is_single else EPS) * np.hypot(level, deviation)
        return np.asarray(statistics.noise @ abs(theta[1:]) / 2 + stored + solved * deviation)

    @cached_property
    def is_exact(self) -> NDArray[np.bool_]:
        return np.sqrt(self.mean_square) <= self.residual_rounding

    def require_same_data(self, mean_square: Floats, targets: slice = slice(None)) -> None:
        """The residuals on the given rows must be the fit's own, to rounding."""
        statistics, theta = self.measured, abs(self.theta[:, targets])
        own, given = np.sqrt(2 * self.loss[targets]), np.sqrt(mean_square + 2 * self.penalty[targets])
        rounding = 8 * statistics.noise @ theta[1:] + 1e-14 * theta[0]
        if np.any(abs(given - own) > rounding + 1e-6 * (own + statistics.target_variance[targets] ** 0.5)):
            raise ValueError(
                "this is not the data that the model was fitted to: its summary needs the same X and y, "
                "and the same sample_weight if the fit was weighted"
            )
