"""Names the parts of eliminated summaries. The last axis of every array counts the fits."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.batched import DOUBLED_ROUNDING, Eliminated, Elimination, triangle
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments.moments import rounding_noise


def elimination(precision: Floats, centred: bool) -> Elimination:
    """Skips a feature that adds no more than the rounding of columns stored with this precision."""
    n, floors = len(precision), np.zeros((2, len(precision) + 2))
    floors[:, 1:-1] = rounding_noise(precision, np.ones((2, 1)), np.array([[0.0], [1.0]]), n) ** 2
    return Elimination(floors, 0.0, centred)


def keeping_all(features: int, l2: float, centred: bool) -> Elimination:
    """Skips only a feature of which nothing at all is left."""
    return Elimination(np.zeros((2, features + 2)), l2, centred)


class Swept:
    """Each fit's regression of y, and of every skipped feature, on the kept features."""

    def __init__(self, parts: Eliminated) -> None:
        self.parts, self.features = parts, len(parts.kept)
        self.places = triangle(self.features).places
        self.weight, self.mean, self.rows = parts.means[0], parts.means[1:], parts.tally[0]
        self.kept: NDArray[np.bool_] = parts.kept > 0

    def take(self, fits: Integers) -> "Swept":
        return Swept(self.parts.take(fits))

    @cached_property
    def rank(self) -> Floats:
        return np.asarray(self.parts.kept.sum(axis=0))

    @cached_property
    def variance(self) -> Floats:
        """Of [x, y]."""
        return self.parts.squares * (1 / self.weight)

    @cached_property
    def deviation(self) -> Floats:
        return np.sqrt(self.variance)

    @cached_property
    def magnitude(self) -> Floats:
        return np.sqrt(self.mean * self.mean + self.variance)

    def noise(self, precision: Floats) -> Floats:
        """The root mean square of each feature's rounding."""
        return rounding_noise(precision[:, None], self.magnitude[:-1], self.deviation[:-1], self.features)

    @property
    def rounding(self) -> Floats:
        """The relative error to expect in the covariances. A mean's own rounding enters every product."""
        offsets = np.divide(
            self.magnitude, self.deviation, np.zeros(self.mean.shape), where=self.deviation > 0
        )
        offsets[:-1] *= self.parts.kept
        return np.asarray(DOUBLED_ROUNDING * (1 + offsets.max(axis=0)))

    @property
    def theta(self) -> Floats:
        """With zeros for the skipped features."""
        theta = self.parts.matrix[self.places[:-1, -1]]
        theta[1:][~self.kept] = 0
        return theta

    @property
    def unexplained(self) -> Floats:
        """Twice the loss."""
        return np.maximum(self.parts.matrix[-1], 0) / self.weight

    @cached_property
    def inverse_diagonal(self) -> Floats:
        """Of the inverse Hessian, shaped as θ, with zeros for the skipped features."""
        diagonal = self.parts.matrix[self.places.diagonal()[:-1]]
        diagonal *= -self.weight
        diagonal[1:] *= self.parts.kept
        return diagonal

    def condition(self, l2: float = 0.0) -> Floats:
        """A bound on the standardised Hessian's condition number: its trace times its inverse's."""
        return np.asarray(self.features * ((self.variance[:-1] + l2) * self.inverse_diagonal[1:]).sum(axis=0))

    def size(self, beta: Floats) -> Floats:
        """‖β‖ in standardised units."""
        return np.sqrt((beta * beta * self.variance[:-1]).sum(axis=0))
