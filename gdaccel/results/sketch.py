"""The little that a one-feature fit keeps of its data, so that it can be plotted later."""

from dataclasses import dataclass

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.survey import Covariance


@dataclass(frozen=True, eq=False)
class Sketch:
    """Weighted moments of x and the first target. They fix J's contours, and hold no row of the data."""

    mean: Floats  # of (x, y); zeros without an intercept
    covariance: Floats  # (2, 2)

    @classmethod
    def of(cls, covariance: Covariance) -> "Sketch":
        spread, cross = covariance.spread, covariance.cross[0, 0]
        return cls(spread.mean[:2], np.array([[spread.variance[0], cross], [cross, spread.variance[1]]]))

    def loss(self, intercept: Floats, slope: Floats, l2: float) -> Floats:
        (xx, xy), (_, yy) = self.covariance
        miss = intercept + slope * self.mean[0] - self.mean[1]
        return np.asarray((miss**2 + (xx + l2) * slope**2 - 2 * xy * slope + yy) / 2)

    def optimum(self, l2: float) -> Floats:
        """[intercept, slope]"""
        (xx, xy), _ = self.covariance
        slope = xy / (xx + l2) if xx + l2 else 0.0
        return np.array([self.mean[1] - slope * self.mean[0], slope])
