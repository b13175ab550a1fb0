"""The objective J on one source, and what has been measured of it so far.

J = (1 / 2W) Σ w (x·β + b − y)² + (l2 / 2) ‖β‖²,  W = Σ w
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.faults import check_sums
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.core.sums import Slope
from gdaccel.solvers.curvature import Curvature, factorise
from gdaccel.solvers.survey import Covariance, Spread, is_wide, measure_covariance, measure_spread

# Past these sizes, descent works without an n × n matrix or a copy of wide data.
_MOST_FACTORED_FEATURES = 4096
_MOST_FACTORED_WIDE_VALUES = 1 << 23


class Point(NamedTuple):
    """J and its gradient at θ = [prediction at x = shift, β]. A run of epochs adds a leading axis."""

    theta: Floats  # (n + 1, k)
    loss: Floats  # (k,)
    gradient: Floats  # (n + 1, k)
    shift: Floats  # (n,)

    def theta_at(self, shift: Floats | float) -> Floats:
        return moved(self.theta, shift - self.shift)

    def gradient_at(self, shift: Floats | float) -> Floats:
        gradient = self.gradient.copy()
        gradient[..., 1:, :] += (self.shift - shift)[:, None] * gradient[..., :1, :]
        return gradient

    def where(self, keep: NDArray[np.bool_], other: "Point") -> "Point":
        """This point for the targets to keep, and the other for the rest."""
        theta, loss, gradient = (
            np.where(keep, own, alternative) for own, alternative in zip(self[:3], other[:3], strict=True)
        )
        return Point(theta, loss, gradient, self.shift)

    def as_run(self) -> "Point":
        return Point(self.theta[None], self.loss[None], self.gradient[None], self.shift)


def moved(theta: Floats, distance: Floats) -> Floats:
    """The same fit, with its intercept taken this much further along x."""
    theta = theta.copy()
    theta[..., 0, :] += distance @ theta[..., 1:, :]
    return theta


class Problem:
    """Without an intercept, θ keeps its first row, at zero, and every mean counts as zero."""

    def __init__(self, source: Source, fit_intercept: bool, l2: Floats) -> None:
        self.source = source
        self.fit_intercept = fit_intercept
        self.l2, self.penalised = l2, any(l2.tolist())
        self.features = source.schema.features
        self.shape = (self.features + 1, source.schema.targets)
        self.origin = np.zeros(self.features)
        self.weight = 0.0  # Σ w, once a point has been evaluated

    def evaluate(self, theta: Floats, shift: Floats, *, doubled: bool = False) -> Point:
        """One pass. The loss may be infinite; see `checked`."""
        return self._point(self._slope(theta, shift, doubled), theta, shift)

    def evaluate_run(self, thetas: Floats, shift: Floats, *, loss_only: bool = False) -> Point:
        """One pass for a stack of θ. With `loss_only`, the gradients mean nothing."""
        (count, d, k), abreast = thetas.shape, thetas.swapaxes(0, 1).reshape(thetas.shape[1], -1)
        sums = self._slopes(abreast, shift, loss_only)
        products, low = (part.reshape(d, count, k).swapaxes(0, 1) for part in (sums.products, sums.low))
        return self._point(Slope(sums.tally, sums.squares.reshape(count, k), products, low), thetas, shift)

    def checked(self, theta: Floats, shift: Floats, *, loss_only: bool = False) -> Point:
        """`evaluate`, for a first pass over rows that may hold bad values."""
        slope = self._slopes(theta, shift, loss_only)
        check_sums(self.source, slope.tally, slope.squares, slope.products)
        return self._point(slope, theta, shift)

    @cached_property
    def decay(self) -> Floats:
        """The penalty's Hessian diagonal, shaped as θ."""
        decay = np.zeros(self.shape)
        decay[1:] = self.l2
        return decay

    @property
    def can_factor(self) -> bool:
        """Whether the exact curvature is cheap enough for descent to use."""
        if is_wide(self.source):
            return (self.source.size or 0) * self.features <= _MOST_FACTORED_WIDE_VALUES
        return self.features <= _MOST_FACTORED_FEATURES

    @cached_property
    def covariance(self) -> Covariance:
        return measure_covariance(self.source, self.fit_intercept)

    @cached_property
    def spread(self) -> Spread:
        return self.covariance.spread if self.can_factor else measure_spread(self.source, self.fit_intercept)

    @property
    def centre(self) -> Floats:
        return self.spread.mean[: self.features]

    @cached_property
    def curvature(self) -> Curvature:
        if not self.can_factor:
            return Curvature.diagonal(self.spread, self.l2)
        return factorise(self.source, self.covariance, self.l2, self.fit_intercept)[0]

    def hessian(self) -> Floats:
        """Of the unpenalised J, (n + 1, n + 1). Without an intercept, the first row and column are zero."""
        means = np.concatenate([[float(self.fit_intercept)], self.covariance.spread.mean[: self.features]])
        covariance = self.covariance.dense()  # first, since it refuses a matrix too large for memory
        hessian = np.outer(means, means)
        hessian[1:, 1:] += covariance
        return hessian

    def _slope(self, theta: Floats, shift: Floats, doubled: bool) -> Slope:
        if doubled:
            return self.source.sum(lambda backend, rows: backend.doubled_gradient(rows, shift, theta))
        return self.source.sum(lambda backend, rows: backend.gradient(rows, shift, theta))

    def _slopes(self, thetas: Floats, shift: Floats, loss_only: bool) -> Slope:
        return self.source.sum(
            lambda backend, rows: backend.gradients(rows, shift, thetas, loss_only=loss_only)
        )

    def _point(self, slope: Slope, theta: Floats, shift: Floats) -> Point:
        self.weight = float(slope.tally[0])
        gradient = (slope.products + slope.low) / self.weight
        loss = slope.squares / (2 * self.weight)
        if self.penalised:
            pull = self.l2 * theta[..., 1:, :]
            gradient[..., 1:, :] += pull
            loss += (pull * theta[..., 1:, :]).sum(axis=-2) / 2
        if not self.fit_intercept:
            gradient[..., 0, :] = 0
        return Point(theta, loss, gradient, shift)
